"""Which rules a budget can pay for, and the lottery that they must beat."""

from collections.abc import Mapping
from typing import NamedTuple

from evaluation.errors import InputError, suggestion

EVERYONE, NOBODY, RANDOM = "everyone", "nobody", "random"
NO_COST, TREE = ":no_cost", ":tree"
ROUNDING = 1 + 1e-9


class Budget(NamedTuple):
    """The mean cost for each person within which all the methods stay."""

    amount: float
    beyond: list[str]  # the rules that cost more, and so cannot be the best
    lottery: str | None  # the rule that spends it on people drawn at random


def common_budget(budgets: Mapping[str, float], costs: Mapping[str, float]) -> Budget | None:
    """The largest of the rules' `budgets`, unless a method that has none spends more than that.

    A rule that was chosen within a budget is affordable, even if it turns out to cost more.
    """
    for name in budgets.keys() - costs.keys():
        raise InputError(f"A budget names no rule '{name}'. {suggestion(name, costs)}")
    if not budgets:
        return None
    amount = max(budgets.values())
    beyond = [x for x, cost in costs.items() if x not in budgets and cost > amount * ROUNDING]
    if any(name != EVERYONE and not name.endswith(NO_COST) for name in beyond):
        return None
    lottery = RANDOM
    while lottery in costs:
        lottery += "_"
    return Budget(amount, beyond, lottery if EVERYONE in beyond else None)
