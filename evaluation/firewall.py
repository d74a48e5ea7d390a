"""Parts a target's untreated people into those whom methods see and those who judge them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evaluation import labels
from evaluation.context import Context, Experiment
from evaluation.errors import InputError


@dataclass(frozen=True)
class SetAside:
    """Whose outcomes the methods were shown, by key. It holds for any later table of the target."""

    ids: list[str]
    clusters: list[str] | None  # None where the target had none
    chances: dict[
        str, float
    ]  # of being hidden, for the clusters or people that might not have been

    def applied_to(self, experiment: Experiment) -> Experiment:
        clustered = self.clusters is not None
        if clustered and self.ids and not experiment.roles.cluster:
            raise InputError("The methods saw whole clusters, so name the experiment's `cluster`.")
        units = pd.Index(experiment.unit_keys if clustered else experiment.id_keys)
        seen = pd.Index(experiment.id_keys).isin(self.ids) | units.isin(self.clusters or [])
        chance = pd.Series(self.chances, dtype=float).reindex(units, fill_value=1).to_numpy()
        return experiment.with_chance(np.where(seen, 0, chance))


def split(target: Context, holdout: float, seed: int) -> tuple[Context | None, SetAside]:
    """The visible controls as a table of their own, and the record of who they were.

    The draw reads ids, clusters, strata and arms, never an outcome. A visible cluster's treated
    people are set aside too, as their outcomes move with those that were seen.
    """
    if not 0 <= holdout <= 1:
        raise InputError(f"holdout is the hidden share of controls, from 0 to 1, not {holdout}.")
    if not (target.roles.id or target.frame.index.is_unique):
        raise InputError("The table's rows repeat their index, so give each person an `id`.")
    chance, seen = _draw(target, holdout if target.roles.outcome else 1, seed)
    units = target.unit_keys
    drawn = ~seen & (chance < 1)
    record = SetAside(
        ids=sorted(target.id_keys[seen]),
        clusters=sorted(set(units[seen])) if target.roles.cluster else None,
        chances=dict(sorted(zip(units[drawn], chance[drawn].tolist(), strict=True))),
    )
    visible = np.flatnonzero(seen & ~target.treated & ~np.isnan(target.outcome))
    if not len(visible):
        return None, record
    rows = target.frame.iloc[visible[np.argsort(target.id_keys[visible], kind="stable")]]
    return Context(rows, **target.roles._asdict()), record


def _draw(target: Context, holdout: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's chance of staying hidden, and whether it did not."""
    if holdout in (0, 1):
        # With every control seen, the treated of that time have nobody to be compared with.
        return np.full(len(target.frame), float(holdout)), np.full(len(target.frame), not holdout)
    code, names = pd.factorize(target.unit_keys)
    rows = pd.DataFrame({"stratum": target.stratum, "control": ~target.treated})
    units = rows.groupby(code).agg({"stratum": "min", "control": "any"})
    units["ticket"] = labels.lottery(names, seed, "holdout")
    # A stratum with one control cannot be parted, so such strata are drawn whole, in one pool.
    by_stratum = units.groupby("stratum")
    whole = by_stratum["control"].transform("sum") == 1
    units["lot"] = np.where(whole, -1 - units["stratum"], units.index)
    units["pool"] = np.where(whole, -1, units["stratum"])
    lots = units[units["control"]].set_index("lot")
    size = lots.groupby("pool")["ticket"].transform("size")
    hidden = np.floor(holdout * size + 0.5).clip(1, np.maximum(size - 1, 1))
    seen = lots.groupby("pool")["ticket"].rank(method="first") > hidden
    lot = units["lot"].to_numpy()[code]
    chance = (hidden / size).reindex(lot, fill_value=1).to_numpy()
    return chance, seen.reindex(lot, fill_value=False).to_numpy()
