"""A household roster, folded into the rows of the people whom rules are about.

As columns it passes the firewall like any other data: earnings are withheld with the outcome, so a
method sees only those of the visible households.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, labels
from evaluation.errors import InputError, shortlist
from evaluation.value_labels import Codebook

# The columns that a roster adds. The last two hold a tuple for each member.
INDUSTRY, PROVINCE, LOCALITY = "roster industry", "roster province", "roster locality"
OTHERS, EARNERS = "roster others", "roster earners"
OTHER_FIELDS = ["age", "male", "industry"]
EARNER_FIELDS = ["household", "member", *OTHER_FIELDS, "province", "locality", "earnings"]


class Roster:
    """One row for each member. The keywords name its columns, which the people share.

    Those with zero or no earnings are not earners. With `hide_industries`, only earners' own
    records keep theirs, for a roster that was taken after treatment.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        household: str,
        earnings: str = "earnings",
        age: str = "age",
        male: str = "male",
        industry: str | None = None,
        province: str | None = None,
        locality: str | None = None,
        hide_industries: bool = False,
    ) -> None:
        self._frame, self._hide_industries = frame, hide_industries
        self._names = {"household": household, "age": age, "male": male}
        self._places = {"province": province, "locality": locality}
        self._given: dict[str, Any] = {"earnings": earnings, "industry": industry, **self._places}
        members = pd.DataFrame(
            {
                "household": labels.keys(columns.complete(frame, household)),
                "age": columns.numbers_with_gaps(frame, age),
                "male": columns.binary_with_gaps(frame, male),
                **{
                    field: labels.keys(columns.column(frame, name)) if name else ""
                    for field, name in {"industry": industry, **self._places}.items()
                },
                "earnings": columns.numbers_with_gaps(frame, earnings),
            }
        )
        members = members.sort_values(list(members.columns))  # whatever the file's order
        self._members = members.assign(member=members.groupby("household").cumcount())

    def coded_as(self, people: pd.DataFrame) -> "Roster":
        """With the labelled columns that they share in the people's codes."""
        shared = [x for x in (*self._names.values(), *self._given.values()) if x in people]
        codebook = Codebook.of(people, names=shared)
        if not codebook:
            return self
        frame = codebook.recoded(self._frame, [self._names["male"]])
        return Roster(frame, **self._names, **self._given, hide_industries=self._hide_industries)

    @property
    def earners(self) -> pd.DataFrame:
        return self._members.query("earnings > 0").dropna()[EARNER_FIELDS]

    def joined(self, people: pd.DataFrame, id: str | None = None) -> pd.DataFrame:
        """A person is found in the roster by `id` if it has that column, or else by age and sex."""
        home = labels.keys(columns.complete(people, self._names["household"]))
        members = self._members
        if not pd.Index(home).isin(members["household"]).any():
            raise InputError(
                f"None of the households ({shortlist(pd.unique(home))}) is in the roster."
            )
        if self._hide_industries:
            members = members.assign(industry="")
        own = members.reindex(self._rows_of(people, home, id))
        homes, earners = (
            _by_household(members, OTHER_FIELDS),
            _by_household(self.earners, EARNER_FIELDS),
        )
        others = [
            None
            if (all_of := homes.get(key)) is None
            else tuple(x for n, x in enumerate(all_of) if n != me)
            for key, me in zip(home, own["member"], strict=True)
        ]
        added = {
            INDUSTRY: own["industry"].fillna("").to_numpy(),
            PROVINCE: self._place("province", people, home),
            LOCALITY: self._place("locality", people, home),
            OTHERS: _objects(others),
            EARNERS: _objects([earners.get(key, ()) for key in home]),
        }
        return people.assign(**added)

    def _rows_of(self, people: pd.DataFrame, home: np.ndarray, id: str | None) -> np.ndarray:
        """Each person's row of the roster, or -1."""
        names = self._names
        rows = np.full(len(people), -1)
        ways = [["household", "age", "male"], *([["household", "id"]] if id in self._frame else [])]
        members, wanted = self._members, pd.DataFrame({"household": home})
        wanted["age"] = columns.numbers_with_gaps(people, names["age"])
        wanted["male"] = columns.binary_with_gaps(people, names["male"])
        if id and id in self._frame:
            members = members.assign(id=labels.keys(self._frame[id])[members.index])
            wanted["id"] = labels.keys(people[id])
        for keys in ways:
            known = members.drop_duplicates(keys)
            found = pd.MultiIndex.from_frame(known[keys]).get_indexer(
                pd.MultiIndex.from_frame(wanted[keys])
            )
            rows = np.where(found >= 0, known.index[found], rows)
        return rows

    def _place(self, field: str, people: pd.DataFrame, home: np.ndarray) -> np.ndarray:
        name = self._places[field]
        if name and name in people:
            return labels.keys(people[name])
        return self._members.groupby("household")[field].max().reindex(home).fillna("").to_numpy()


def earners_in(people: pd.DataFrame, weights: np.ndarray | None = None) -> pd.DataFrame:
    """Each earner in these people's households, once, with the mean `weight` of those people."""
    homes = columns.column(people, EARNERS)
    table = pd.DataFrame([earner for each in homes for earner in each], columns=EARNER_FIELDS)
    table["weight"] = 1.0 if weights is None else np.repeat(weights, list(map(len, homes)))
    table = table.groupby(EARNER_FIELDS).mean().reset_index()
    return table[table["weight"] > 0]


def _by_household(members: pd.DataFrame, fields: list[str]) -> dict[str, tuple[tuple, ...]]:
    records = list(zip(*(members[field].tolist() for field in fields), strict=True))
    found: dict[str, list[tuple]] = {}
    for key, record in zip(members["household"].tolist(), records, strict=True):
        found.setdefault(key, []).append(record)
    return {key: tuple(each) for key, each in found.items()}


def _objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, dtype=object)
