"""Who each rule treats, and what each method predicts, by age and sex or other columns."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from dpsjax.studies.study import Study
from evaluation import Context, columns, dates, labels, value_labels
from evaluation.cuts import short_cut, written
from evaluation.encoding import names_people
from evaluation.privacy import FEWEST_PEOPLE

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
    """The first column gives a table's rows, and the others its groups of columns.

    A cell of one or two people is left out, since it would describe them.
    """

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
        self._shown = np.bincount(self._cell) >= FEWEST_PEOPLE

    def __bool__(self) -> bool:
        return bool(self._shown.any())

    def means(self, values: Mapping[str, np.ndarray]) -> pd.DataFrame:
        means = {x: columns.cell_means(self._cell, v, self._weight) for x, v in values.items()}
        return pd.DataFrame(means, self._index)[self._shown]

    def rates(self, treat: np.ndarray) -> pd.DataFrame:
        """For each group: the share of its people in each row, and their rate of treatment."""
        table = self.means({"treated": treat})
        people = pd.Series(np.bincount(self._cell, self._weight), self._index)
        shares = people / people.groupby(level=0).transform("sum")
        table.insert(0, "share", shares.to_numpy()[self._shown])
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
        table = table[self._shown].dropna()
        return with_index(table if self._index.get_level_values(0).any() else table.droplevel(0))


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """The index as leading columns of text, under names that may repeat another column's."""
    index = table.index.to_frame(index=False, name=range(table.index.nlevels)).apply(labels.keys)
    joined = pd.concat([index, table.reset_index(drop=True)], axis=1)
    names = [*table.index.names, *table.columns]
    return joined.set_axis(names, axis=1)


def _banded(values: pd.Series) -> pd.Categorical:
    """Values as text, in their own order. Many numbers become bands; rare words become one."""
    many, is_date = values.nunique() > MOST_VALUES, dates.are_dates(values)
    if many and is_date:
        values = _bands(dates.days(values), dates.written)
    elif many and values.dtype.kind in "iuf" and not value_labels.are_categories(values):
        values = _bands(values.to_numpy(float, na_value=np.nan), written)
    text = pd.Series(value_labels.words(values)).replace("", "(missing)")
    if values.nunique() > MOST_VALUES or names_people(values):
        common = text.value_counts()[lambda x: x >= FEWEST_PEOPLE].index[:MOST_VALUES]
        values = text = text.where(text.isin(common), "(other)")
    order = pd.factorize(values, sort=True)[0].argsort(kind="stable")
    return pd.Categorical(text, text.iloc[order].unique())


def _bands(numbers: np.ndarray, shown: Callable[[float], str]) -> pd.Series:
    """About equal in size. Their ends are short numbers, and so nobody's own value."""
    known = np.sort(numbers[~np.isnan(numbers)])
    ends = np.unique(np.quantile(known, np.arange(1, BANDS) / BANDS, method="lower"))
    ends = ends[ends < known[-1]] if ends[0] < known[-1] else known[known < known[-1]][-1:]
    above = known[np.searchsorted(known, ends, side="right")]
    cuts = list(map(short_cut, ends.tolist(), above.tolist()))
    names = [f"up to {shown(cut)}" for cut in cuts] + [f"over {shown(cuts[-1])}"]
    return pd.Series(pd.cut(numbers, [-np.inf, *cuts, np.inf], labels=names))
