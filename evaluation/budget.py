"""Which rules a budget can pay for, and the lotteries that bring the others within it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evaluation.errors import InputError, suggestion
from evaluation.estimates import Linear

EVERYONE, NOBODY, RANDOM = "everyone", "nobody", "random"
NO_COST, TREE, THINNED = ":no_cost", ":tree", ":within_budget"
ROUNDING = 1 + 1e-9
CLEARLY = 2  # standard errors by which a rule that was chosen within the budget may exceed it


class Budget(NamedTuple):
    """The mean cost for each person within which all the methods were meant to stay."""

    amount: float
    beyond: list[str]  # the rules that cost more, and so cannot be the best
    lotteries: dict[str, str]  # further rules, each a random part of the picks of one of those


def common_budget(budgets: Mapping[str, float], costs: Mapping[str, Linear]) -> Budget | None:
    """The largest of the rules' `budgets`, unless a method that has none spends more than that."""
    if name := min(budgets.keys() - costs.keys(), default=None):
        raise InputError(f"A budget names no rule '{name}'. {suggestion(name, costs)}")
    if not budgets:
        return None
    amount, beyond, lotteries = max(budgets.values()), [], {}
    for name, cost in costs.items():
        allowance = CLEARLY * np.linalg.norm(cost.influence) if name in budgets else 0
        if cost.estimate <= amount * ROUNDING + allowance:
            continue
        beyond.append(name)
        if name in budgets or name == EVERYONE:
            lottery = RANDOM if name == EVERYONE else name + THINNED
            while lottery in costs:
                lottery += "_"
            lotteries[lottery] = name
        elif not name.endswith(NO_COST):
            return None
    return Budget(amount, beyond, lotteries)
