"""Names the terms of a linear index that repeat one another."""

from collections.abc import Mapping

import numpy as np

from evaluation.errors import InputError

TOLERANCE = 1e-10  # the share of a term's variance that earlier terms must leave


def refuse_collinear(terms: Mapping[str, np.ndarray], where: str) -> None:
    """The index has a constant. A term that is zero throughout repeats nothing, and passes."""
    present = {name: values for name, values in terms.items() if np.any(values)}
    for name, values in present.items():
        if np.ptp(values) == 0:
            raise InputError(f"In {where}, '{name}' is the same in every row. Leave it out.")
    if len(present) < 2:
        return
    names, correlation = list(present), np.corrcoef(list(present.values()))
    for at in range(1, len(names)):
        slopes = np.linalg.solve(correlation[:at, :at], correlation[:at, at])
        if 1 - slopes @ correlation[:at, at] < TOLERANCE:
            partners = ", ".join(f"'{names[n]}'" for n in np.flatnonzero(np.abs(slopes) > 1e-6))
            raise InputError(
                f"In {where}, '{names[at]}' is collinear with {partners} in every row. "
                "Leave one of them out."
            )
