"""Row numbers as ids. They name the same people only while the file's rows stay in place."""

import hashlib
from collections.abc import Collection, Mapping

from evaluation import Context, InputError, value_labels

ROW = "row_number"


def fingerprints(target: Context, ids: Collection[str] | None = None) -> dict[str, str]:
    """A hash of each covariate down the rows, which gives away no single value."""
    rows = target.covariates()
    if ids is not None:
        rows = rows[rows[ROW].astype(str).isin(ids)]
    return {
        str(name): hashlib.sha256("\0".join(value_labels.words(values)).encode()).hexdigest()[:16]
        for name, values in rows.items()
    }


def refuse_moved_rows(target: Context, ids: Collection[str], frozen: Mapping[str, str]) -> None:
    if target.roles.id != ROW:
        raise InputError(
            "The rules know people by their row numbers. In a study file name no `id`. In Python, "
            f"number the file's rows from 1 in a column '{ROW}', and give that as `id`."
        )
    now = fingerprints(target, ids)
    for name in sorted(x for x in frozen.keys() & now.keys() if frozen[x] != now[x]):
        raise InputError(
            "The rules know people by their row numbers, and the target's rows have changed since "
            f"they were frozen (in '{name}'). Restore the rows and their order, and "
            "only add columns or further rows."
        )
