"""From a study file to a `Problem`."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dpsjax.problem import Problem
from dpsjax.schooling.model import SchoolingModel
from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.settings import plain_errors
from dpsjax.studies.schema import DataSettings, FitFile
from evaluation import Expression, InputError, columns, read_table


@dataclass(frozen=True)
class Study:
    problem: Problem
    inputs: list[Path]  # every file that was read, the study file first
    simulated: bool


def load_problem(path: str | Path, data: pd.DataFrame | None = None) -> Problem:
    """`data` replaces the file's table; the file's `rename`, `derive` and `where` still apply."""
    return load_study(Path(path), data).problem


def load_study(path: Path, data: pd.DataFrame | None = None) -> Study:
    file, inputs = _read(path), [path]
    with plain_errors(str(path), "schooling"):
        given = {"treatment": file.columns.treatment, **file.schooling}
        if isinstance(given.get("pass_rates"), str):
            inputs.append(path.parent / given["pass_rates"])
            given["pass_rates"] = read_table(inputs[-1])
        model = SchoolingModel(**dict(SchoolingSettings(**given)))

    source = "the table"
    if data is None:
        if file.data is None:
            raise InputError(f"{path} needs a [data] table with the `path` of the data.")
        inputs.append(path.parent / file.data.path)
        data, source = read_table(inputs[-1]), str(inputs[-1])
    with _naming(f"{path} with {source}"):
        frame = _prepared(data, file.data) if file.data else data
        named = file.columns
        if named.id:
            repeated = columns.complete(frame, named.id).duplicated(keep=False).to_numpy()
            fault = f"The id '{named.id}' repeats"
            columns.refuse_rows(frame, repeated, fault, "Keep one row for each child.")
        problem = Problem(
            model,
            frame,
            choice=named.outcome,
            cluster=named.cluster,
            weights=named.weights,
            frequency=named.frequency,
            **{"seed": file.seed, **file.estimation.model_dump(exclude_unset=True)},
        )
    return Study(problem, inputs, simulated=bool(file.data and file.data.simulated))


def _read(path: Path) -> FitFile:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    with plain_errors(str(path)):
        return FitFile(**content)


def _prepared(frame: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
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


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
