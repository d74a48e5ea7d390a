"""How each cluster or child moves the wage equation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from evaluation.roster import EARNERS


@dataclass(frozen=True, eq=False)
class Regression:
    """The lasso near its solution, where it is least squares on the terms that it chose."""

    names: list[tuple[str, str]]  # each term's field and level, the constant first
    terms: sparse.csr_array  # [earner, term]
    residuals: np.ndarray
    weights: np.ndarray  # how often each earner was drawn
    households: np.ndarray
    localities: np.ndarray

    def __deepcopy__(self, _: Any) -> "Regression":
        return self  # nothing changes it

    def influence(
        self, children: pd.DataFrame, localities: np.ndarray, unit: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """As `Specification.influence`."""
        terms, weights, count = self.terms, self.weights, len(self.weights)
        inverse = np.linalg.pinv((terms.T @ (terms * weights[:, None])).toarray(), hermitian=True)
        residuals = self.residuals * np.sqrt(count / max(count - len(self.names), 1))
        # The penalty keeps these sums from zero, so a last one counts the earners, to centre them.
        mean = terms.T @ (weights * residuals) / weights.sum()
        by_earner = sparse.hstack([terms * residuals[:, None], np.ones((count, 1))], format="csr")
        members = self._members(children, localities, unit)
        sums = members @ sparse.csr_array(by_earner * np.sqrt(weights)[:, None])
        return sums, np.vstack([inverse, -mean @ inverse])

    def _members(
        self, children: pd.DataFrame, localities: np.ndarray, unit: np.ndarray
    ) -> sparse.csr_array:
        """[unit, earner]. A household goes with its children. One that has none in the sample goes
        with the cluster that holds its locality, or else is a further unit."""
        earners = pd.DataFrame({"home": self.households, "place": self.localities}).reset_index()
        homes = [each[0][0] if each else None for each in children.get(EARNERS, [()] * len(unit))]
        rows = pd.DataFrame({"home": homes, "place": localities, "unit": unit})
        own = earners.merge(rows[["home", "unit"]].dropna().drop_duplicates().astype({"home": str}))
        others = earners.drop(own["index"])
        clusters = rows[rows.duplicated("unit", keep=False)][["place", "unit"]].drop_duplicates()
        of_place = clusters.drop_duplicates("place", keep=False).set_index("place")["unit"]
        further = unit.max() + 1 + pd.factorize(others["home"])[0]
        found = others["place"].map(of_place).to_numpy(float)
        pairs = pd.concat([own, others.assign(unit=np.where(np.isnan(found), further, found))])
        # A household that several units share keeps its whole variance.
        share = pairs.groupby("index")["unit"].transform("size").to_numpy() ** -0.5
        at = pairs["unit"].to_numpy(int), pairs["index"].to_numpy(int)
        return sparse.csr_array((share, at), (max(unit.max(), at[0].max()) + 1, len(earners)))
