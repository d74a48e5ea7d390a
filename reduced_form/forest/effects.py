"""Honest forests as a method of a study."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from evaluation import InputError
from evaluation.evidence import Pooled
from evaluation.privacy import FEWEST_PEOPLE, Private
from reduced_form.arms import ArmRegressions
from reduced_form.forest.regressor import HonestForest
from reduced_form.forest.trees import Trees

# A quarter of the rows choose a tree's splits, as in the paper. Half fill its leaves, so that
# leaves of three people are about as fine as the paper's leaves of one.
SHARES = {"max_samples": 3 / 4, "honesty_fraction": 1 / 3}


class ForestEffects(ArmRegressions):
    """A forest for each arm, or with `split="effect"` one that splits on the effect.

    Further keywords are those of `HonestForest`, which draws whole clusters of the reference.
    Here `min_leaf_size` is 3, so that no leaf holds one person's outcome, `max_samples` is 3/4
    and `honesty_fraction` is 1/3.
    """

    ranked = True

    def __init__(
        self, covariates: Sequence[str], split: Literal["arms", "effect"] = "arms", **forest: Any
    ) -> None:
        super().__init__(covariates)
        if split not in ("arms", "effect"):
            raise InputError(f'split is "arms" or "effect", not {split!r}.')
        self.split, self.forest = split, {"min_leaf_size": FEWEST_PEOPLE} | forest

    def _fits(self, terms: np.ndarray, seen: Pooled, outcomes: dict[str, Any], seed: int) -> Any:
        def grower(rows: Any, purpose: int, shares: dict[str, float] = SHARES) -> Any:
            own_seed = int(np.random.SeedSequence([seed, purpose]).generate_state(1)[0])
            settings: dict[str, Any] = {"random_state": own_seed, **shares, **self.forest}
            return HonestForest(**settings).grower(seen.unit[rows])

        if self.split == "arms":
            # The two forests of the treated share their draws, so that only the cost parts them.
            return {
                name: grower(rows, name != "untreated").grow(
                    terms[rows], y[rows], seen.weight[rows]
                )
                for name, (y, rows) in outcomes.items()
            }
        # An effect is found more easily once the outcome's level is taken out.
        levels = grower(slice(None), 0, shares={})  # half samples leave more trees out of bag
        fits = {"level": levels.grow(terms, seen.outcome, seen.weight)}
        level = np.nan_to_num(levels.out_of_bag(fits["level"], terms), nan=seen.outcome.mean())
        effects = {"effect": seen.outcome} | (
            {"net": seen.net_outcome} if "net" in outcomes else {}
        )
        for name, y in effects.items():
            fits[name] = grower(slice(None), 1).grow(terms, y - level, seen.weight, seen.treated)
        return fits

    def _predictions(self, terms: np.ndarray) -> dict[str, np.ndarray]:
        if self.split == "arms":
            return super()._predictions(terms)
        found = {name: fit.predict(terms) for name, fit in self.fits.items()}
        level, effect = found["level"], found["effect"]  # the weights make the arms equal in size
        gain = found.get("net", effect)
        return {"gain": gain, "treated": level + effect / 2, "untreated": level - effect / 2}

    @property
    def importances(self) -> pd.DataFrame:
        """A column for each forest; `net` is that of the outcome less its cost."""
        found = {name: trees.importances for name, trees in self.fits.items()}
        return pd.DataFrame(found, pd.Index(self.encoding.names, name="variable"))

    def state(self) -> dict[str, Any]:
        fits = {name: vars(trees) for name, trees in self.fits.items()}
        least = self.forest["min_leaf_size"]
        state = self._common_state() | {"split": self.split, "min_leaf_size": least, "fits": fits}
        return state if least >= FEWEST_PEOPLE else Private(state)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        least = state.get("min_leaf_size", 1)
        method = cls(state["covariates"], state["split"], min_leaf_size=least)._restore(state)
        method.fits = {name: Trees(**trees).checked() for name, trees in state["fits"].items()}
        return method
