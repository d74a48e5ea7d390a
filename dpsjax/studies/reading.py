"""Reads a study file, and the tables that it names."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.settings import Settings, plain_errors
from dpsjax.studies.preparing import prepared, read_file
from dpsjax.studies.schema import DataSettings, FileSettings, RosterSettings
from evaluation import InputError, Roster

if TYPE_CHECKING:
    from dpsjax.schooling.model import SchoolingModel

Schema = TypeVar("Schema", bound=Settings)
COMMAND_OF_TABLE = {"methods": "study", "effect": "effect", "schooling": "fit"}
NOT_COLUMNS = ("path", "sheet", "benchmark", "truth", "roster", "kind", "encoding")


class Reader(Generic[Schema]):
    """`inputs` are all the files read so far, the study file first.

    `notes` say which of their rows were left out, and why.
    """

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
        self.path, self.inputs, self.notes = path, [path], list[str]()
        self.words = set(words_in(content))  # to which headers are matched

    def locate(self, name: str) -> Path:
        return self.path.parent / name

    def table(self, name: str, ids: Collection[str | None] = ()) -> pd.DataFrame:
        return self.data(DataSettings(path=name), ids)

    def data(
        self,
        settings: DataSettings,
        ids: Collection[str | None] = (),
        strata: Collection[str] = (),
        numbered: str | None = None,
    ) -> pd.DataFrame:
        """`numbered` names a new column that counts the file's rows."""
        path, notes = self.locate(settings.path), list[str]()
        table = read_file(path, settings, self.words, [x for x in ids if x], strata, notes)
        self.inputs += [path] * (path not in self.inputs)
        with self.naming(settings.path):
            if numbered:
                table = table.assign(**{numbered: range(1, len(table) + 1)})
            table = prepared(table, settings, notes)
        self.notes += [x for note in notes if (x := f"{path.name}: {note}") not in self.notes]
        return table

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
        reading = settings.model_dump(include=set(FileSettings.model_fields))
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
