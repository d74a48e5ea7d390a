"""Reads a study file, and the tables that it names."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.settings import Settings, plain_errors
from dpsjax.studies.schema import DataSettings
from evaluation import Expression, InputError, columns, read_table

if TYPE_CHECKING:
    from dpsjax.schooling.model import SchoolingModel

Schema = TypeVar("Schema", bound=Settings)
COMMAND_OF_TABLE = {"methods": "study", "effect": "effect", "schooling": "fit"}


class Reader(Generic[Schema]):
    """`inputs` are all the files read so far, the study file first."""

    def __init__(self, path: Path, schema: type[Schema]) -> None:
        try:
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
        telling = next((name for name in COMMAND_OF_TABLE if name in content), None)
        if telling and telling not in schema.model_fields:
            raise InputError(f"{path} is a file for `dpsjax {COMMAND_OF_TABLE[telling]}`.")
        with plain_errors(str(path)):
            self.file = schema(**content)
        self.path, self.inputs = path, [path]

    def locate(self, name: str) -> Path:
        return self.path.parent / name

    def table(self, name: str, ids: Collection[str | None] = ()) -> pd.DataFrame:
        path = self.locate(name)
        table = read_table(path, [name for name in ids if name])
        self.inputs += [path] * (path not in self.inputs)
        return table

    def data(self, settings: DataSettings, ids: Collection[str | None] = ()) -> pd.DataFrame:
        before_renaming = [old for old, new in settings.rename.items() if new in ids]
        table = self.table(settings.path, [*ids, *before_renaming])
        with self.naming(settings.path):
            return prepared(table, settings)

    def schooling_model(self, given: Mapping[str, Any]) -> "SchoolingModel":
        from dpsjax.schooling.model import SchoolingModel  # JAX, which many studies do not need

        if isinstance(given.get("pass_rates"), str):
            given = {**given, "pass_rates": self.table(given["pass_rates"])}
        with plain_errors(str(self.path), "schooling"):
            return SchoolingModel(**dict(SchoolingSettings(**given)))

    @contextmanager
    def naming(self, table: str | None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            source = self.locate(table) if table else "the table"
            raise InputError(f"{self.path} with {source}: {error}") from None


def prepared(frame: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    for name in settings.rename:
        columns.column(frame, name)
    frame = frame.rename(columns=settings.rename)
    for name, text in settings.derive.items():
        frame = frame.assign(**{name: Expression(text).on_table(frame)})
    if settings.where:
        frame = frame[Expression(settings.where).on_table(frame).fillna(0) != 0]
        if frame.empty:
            raise InputError(f'No row meets where = "{settings.where}".')
    return frame
