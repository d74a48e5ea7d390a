"""From the file of `dpsjax fit` to a `Problem`."""

from pathlib import Path

import pandas as pd

from dpsjax.estimators.problem import Problem
from dpsjax.studies.preparing import declared, prepared
from dpsjax.studies.reading import Reader
from dpsjax.studies.schema import FitFile
from evaluation import InputError, columns


def load_problem(path: str | Path, data: pd.DataFrame | None = None) -> Problem:
    """`data` replaces the file's table; the file's keys, such as `derive`, still apply."""
    return read_problem(Reader(Path(path), FitFile), data)


def read_problem(reader: Reader[FitFile], data: pd.DataFrame | None = None) -> Problem:
    file, named, source = reader.file, reader.file.columns, None
    model = reader.schooling_model({"treatment": named.treatment, **file.schooling})
    if data is None:
        if file.data is None:
            raise InputError(f"{reader.path} needs a [data] table with the `path` of the data.")
        data, source = (
            reader.data(file.data, [named.id, named.cluster, named.household]),
            file.data.path,
        )
    roster = reader.roster(file.schooling, named.household, named.id)
    with reader.naming(source):
        frame = data
        if file.data and not source:
            frame = prepared(declared(data, file.data), file.data, reader.notes)
        if named.id:
            columns.refuse_repeated_ids(frame, named.id)
        if roster:
            roster = roster.coded_as(frame)
            model, frame = model.with_wage_equation(roster), roster.joined(frame, named.id)
        return Problem(
            model,
            frame,
            choice=named.outcome,
            cluster=named.cluster,
            weights=named.weights,
            frequency=named.frequency,
            **{"seed": file.seed, **file.estimation.model_dump(exclude_unset=True)},
        )
