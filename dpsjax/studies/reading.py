"""Reads a study file, and the tables that it names."""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.settings import Settings, plain_errors
from dpsjax.studies.schema import DataSettings, RosterSettings
from evaluation import Expression, InputError, Roster, columns, read_table, value_labels
from evaluation.context import as_names

if TYPE_CHECKING:
    from dpsjax.schooling.model import SchoolingModel

Schema = TypeVar("Schema", bound=Settings)
COMMAND_OF_TABLE = {"methods": "study", "effect": "effect", "schooling": "fit"}
NOT_COLUMNS = ("path", "sheet", "benchmark", "truth", "roster")
FIXED_NAMES = ("age", "grade", "male", "pass_rate", "id", "treat", "treated", "untreated")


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
        self.words = set(words_in(content))  # to which headers are matched
        self.words |= set(FIXED_NAMES) - {word.casefold() for word in self.words}

    def locate(self, name: str) -> Path:
        return self.path.parent / name

    def table(self, name: str, ids: Collection[str | None] = (), **options: Any) -> pd.DataFrame:
        path = self.locate(name)
        table = read_table(path, names=self.words, ids=[x for x in ids if x], **options)
        self.inputs += [path] * (path not in self.inputs)
        return table

    def data(self, settings: DataSettings, ids: Collection[str | None] = ()) -> pd.DataFrame:
        before_renaming = [old for old, new in settings.rename.items() if new in ids]
        table = self.table(
            settings.path, [*ids, *before_renaming], sheet=settings.sheet, decimal=settings.decimal
        )
        with self.naming(settings.path):
            return prepared(table, settings)

    def schooling_model(self, given: Mapping[str, Any]) -> "SchoolingModel":
        from dpsjax.schooling.model import SchoolingModel  # JAX, which many studies do not need

        given = self.without_roster(given)
        if isinstance(given.get("pass_rates"), str):
            given = {**given, "pass_rates": self.table(given["pass_rates"])}
        with plain_errors(str(self.path), "schooling"):
            return SchoolingModel(**dict(SchoolingSettings(**given)))

    def without_roster(self, schooling: Mapping[str, Any]) -> dict[str, Any]:
        """The library's form of `[schooling]`, whose rows bring their own roster."""
        if settings := self._roster_settings(schooling):
            wage = {"from_roster": True, "earners_from_age": settings.earners_from_age}
            return {**schooling, "wage": wage}
        return dict(schooling)

    def roster(
        self,
        schooling: Mapping[str, Any],
        household: str | None,
        id: str | None,
        withheld: Collection[str] = (),
    ) -> Roster | None:
        settings = self._roster_settings(schooling)
        if settings is None:
            return None
        if household is None:
            raise InputError(f"{self.path}, columns.household: a roster needs this key.")
        reading = settings.model_dump(include={"rename", "sheet", "decimal"})
        frame = self.data(DataSettings(path=settings.roster, **reading), [household, id])
        with self.naming(settings.roster):
            return Roster(
                frame,
                household=household,
                **{name: schooling.get(name, name) for name in ("age", "male")},
                **settings.model_dump(include={"earnings", "industry", "province", "locality"}),
                hide_industries=settings.industry in withheld,
            )

    def _roster_settings(self, schooling: Mapping[str, Any]) -> RosterSettings | None:
        wage = schooling.get("wage")
        if not (isinstance(wage, dict) and wage.keys() & {"roster", "earnings"}):
            return None
        with plain_errors(str(self.path), "schooling", "wage"):
            return RosterSettings(**wage)

    @contextmanager
    def naming(self, table: str | None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            source = self.locate(table) if table else "the table"
            raise InputError(f"{self.path} with {source}: {error}") from None


def words_in(given: Any) -> Iterator[str]:
    """Whatever might name a column, in settings or their expressions."""
    if isinstance(given, str):
        yield from (given, *re.findall(r"\w+", re.sub(r"'[^']*'", "", given)))
    elif isinstance(given, dict):
        yield from given.get("rename", ()) if isinstance(given.get("rename"), dict) else ()
        yield from words_in([value for key, value in given.items() if key not in NOT_COLUMNS])
    elif isinstance(given, list | tuple):
        for each in given:
            yield from words_in(each)


def prepared(frame: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    for name in settings.rename:
        columns.column(frame, name)
    frame = value_labels.renamed(frame, settings.rename)
    for name, text in settings.derive.items():
        frame = frame.assign(**{name: Expression(text).on_table(frame)})
    return filtered(frame, as_names(settings.where or None))


def filtered(frame: pd.DataFrame, conditions: Iterable[str]) -> pd.DataFrame:
    """The rows that meet all of them."""
    for where in conditions:
        frame = frame[Expression(where).on_table(frame).fillna(0) != 0]
        if frame.empty:
            raise InputError(f'No row meets where = "{where}".')
    return frame
