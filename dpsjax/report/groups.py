"""Who each rule treats, and what each method predicts, by age and sex or other columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dpsjax.studies.study import Study
from evaluation import Context, columns, labels

MOST_VALUES, BANDS = 30, 10
SEXES = {"0": "girls", "1": "boys"}


def default_columns(study: Study, target: Context) -> Sequence[str]:
    if study.file.report.by is not None:
        return study.file.report.by
    schooling = study.schooling_of(study.file.target)
    age_and_sex = [schooling.get(name, name) for name in ("age", "male")]
    cells = [each["by"] for each in study.file.methods.values() if each.get("by")]
    usable = set(target.frame.columns) - target.withheld.keys()
    for names in (age_and_sex, *([x] if isinstance(x, str) else x for x in cells), age_and_sex[:1]):
        if set(names) <= usable:
            return names
    return ()


class Groups:
    """The first column gives a table's rows, and the others its groups of columns."""

    def __init__(self, target: Context, by: Sequence[str], male: str | None) -> None:
        self.by, self._weight = by[0], target.weight
        keys = [_banded(columns.column(target.frame, name)) for name in by]
        group = pd.Series("", range(len(target.frame)))
        for name, values in zip(by[1:], keys[1:], strict=True):
            sexes = SEXES if name == male else {}
            words = pd.Series(values).map(lambda x, n=name, s=sexes: s.get(x, f"{n} = {x}"))
            group += np.where(group == "", "", ", ") + words.astype(str)
        cells = pd.MultiIndex.from_arrays([group, keys[0]], names=["group", self.by])
        self._cell, example = columns.distinct_rows(cells.codes, len(group))
        self._index = cells[example]

    def means(self, values: Mapping[str, np.ndarray]) -> pd.DataFrame:
        means = {x: columns.cell_means(self._cell, v, self._weight) for x, v in values.items()}
        return pd.DataFrame(means, self._index)

    def rates(self, treat: np.ndarray) -> pd.DataFrame:
        """For each group: the share of its people in each row, and their rate of treatment."""
        table = self.means({"treated": treat})
        people = pd.Series(np.bincount(self._cell, self._weight), self._index)
        table.insert(0, "share", people / people.groupby(level=0).transform("sum"))
        wide = pd.DataFrame(
            {
                f"{group}: {name}" if group else name: part[name].droplevel(0)
                for group, part in table.groupby(level=0)
                for name in part.columns
            }
        )
        return with_index(wide)

    def spread(self, values: np.ndarray) -> pd.DataFrame:
        known = ~np.isnan(values)
        weight, filled = self._weight * known, np.nan_to_num(values)
        mean = columns.cell_means(self._cell, filled, weight)
        variance = columns.cell_means(self._cell, (filled - mean[self._cell]) ** 2, weight)
        by_cell = pd.Series(values).groupby(self._cell)
        table = pd.DataFrame(
            {
                "mean": mean,
                "lowest": by_cell.min().to_numpy(),
                "highest": by_cell.max().to_numpy(),
                "std_deviation": np.sqrt(variance),
            },
            self._index,
        )
        table = table.dropna()
        return with_index(table if self._index.get_level_values(0).any() else table.droplevel(0))


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """The index as leading columns of text, under names that may repeat another column's."""
    index = table.index.to_frame(index=False, name=range(table.index.nlevels)).apply(labels.keys)
    joined = pd.concat([index, table.reset_index(drop=True)], axis=1)
    names = [*table.index.names, *table.columns]
    return joined.set_axis(names, axis=1)


def _banded(values: pd.Series) -> pd.Categorical:
    """Values as text, in their own order. Many numbers become bands; rare words become one."""
    if values.nunique() > MOST_VALUES and pd.api.types.is_numeric_dtype(values):
        values = pd.qcut(values, BANDS, duplicates="drop")
    elif values.nunique() > MOST_VALUES:
        common = values.value_counts().index[:MOST_VALUES]
        values = values.astype(object).where(values.isin(common), "(other)").astype(str)
    text = pd.Series(labels.keys(values)).replace("", "(missing)")
    order = pd.factorize(values, sort=True)[0].argsort(kind="stable")
    return pd.Categorical(text, text.iloc[order].unique())
