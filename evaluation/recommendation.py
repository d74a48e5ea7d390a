"""Ex ante: each method is fitted behind the firewall, and gives a rule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from evaluation.budget import NO_COST, TREE
from evaluation.comparison import ALWAYS_COMPARED, Comparison, compare
from evaluation.context import Context, Experiment
from evaluation.cost import Cost, is_binary
from evaluation.errors import InputError, suggestion
from evaluation.evidence import Evidence
from evaluation.firewall import SetAside, split
from evaluation.method import Method
from evaluation.overlap import refuse_shared_rows
from evaluation.rule import Advice, Rule
from evaluation.tree import best_tree
from evaluation.value_labels import Codebook, words

DEFAULT_HOLDOUT = 0.5

Failures = dict[str, Exception]


@dataclass(frozen=True)
class Recommendation:
    rules: dict[str, Rule]
    cost: Cost
    set_aside: SetAside
    advice: dict[str, Advice] = field(default_factory=dict, repr=False)  # for the target's rows
    budgets: dict[str, float] = field(default_factory=dict, kw_only=True)
    references: Sequence[Experiment] = field(default=(), kw_only=True, repr=False)
    target: Context | None = field(default=None, kw_only=True, repr=False)

    def evaluate(self, experiment: Experiment, **options: Any) -> Comparison:
        """As `compare`, without the outcomes that the methods saw."""
        if experiment is not self.target:  # which `recommend` has checked
            refuse_shared_rows(self.references, experiment)
            if self.target and self.set_aside.ids and not self.set_aside.clusters:
                _refuse_moved_rows(self.target, experiment, self.set_aside.ids)
        hidden = self.set_aside.applied_to(experiment)
        return compare(self.rules, hidden, self.cost, **{"budgets": self.budgets, **options})


def _refuse_moved_rows(then: Context, now: Context, seen: Sequence[str]) -> None:
    """With no ids, people are known by the table's index, which sorting can renumber."""
    if then.roles.id:
        return
    keys = pd.Index(seen).intersection(pd.Index(now.id_keys))
    old, new = (x.covariates().iloc[pd.Index(x.id_keys).get_indexer(keys)] for x in (then, now))
    for name in old.columns.intersection(new.columns):
        if (words(old[name]) != words(new[name])).any():
            raise InputError(
                f"The rows that the methods saw have other values of '{name}' now, so they cannot "
                "be found and left out. Keep the table's index, or give both tables an `id`."
            )


def recommend(
    methods: Mapping[str, Method | Rule],
    *,
    target: Context,
    reference: Experiment | Sequence[Experiment] = (),
    cost: Cost | None = None,
    holdout: float | None = None,
    budgets: Mapping[str, float] | None = None,
    trees: Mapping[str, Sequence[str]] | None = None,
    cost_blind: bool = False,
    seed: int = 0,
    failures: Failures | None = None,
    started: Callable[[str], None] | None = None,
) -> Recommendation:
    """Given `failures`, a method's error is put there, and the other methods go on.

    `holdout` is the share of the target's controls that no method sees: by default a half, or all
    if no method reads them. `budgets` limit the named rules' mean cost for each person.
    `trees` name the columns of a further rule, NAME:tree, fitted to a method's predicted gains.
    """
    cost, budgets, trees = cost or Cost(), budgets or {}, trees or {}
    given = (reference,) if isinstance(reference, Experiment) else tuple(reference)
    # Labels that only one table has must still reach every rule, for the lists that come later.
    codebook, asked = Codebook.of(*(each.covariates() for each in (target, *given))), target
    target, references = target.labelled_by(codebook), [x.labelled_by(codebook) for x in given]
    _refuse_misuse(methods, target, cost, budgets)
    cost = cost.written_for(target.frame)
    for name, covariates in trees.items():
        target.refuse_withheld(covariates, f"The tree of '{name}'")
        if not isinstance(methods.get(name), Method) or name in budgets:
            raise InputError(
                f"A tree needs a method that predicts gains and has no budget: not '{name}'."
            )
    if holdout is None:
        needed = any(isinstance(each, Method) and each.uses_target for each in methods.values())
        holdout = DEFAULT_HOLDOUT if needed else 1
    controls, set_aside = split(target, holdout, seed)
    refuse_shared_rows(references, target)
    evidence = Evidence(tuple(references), controls, seed)
    found = Recommendation({}, cost, set_aside, references=given, target=asked)

    def keep(name: str, rule: Rule) -> None:
        if name in budgets:
            rows = target.covariates()
            rule = rule.within(
                budgets[name], rows, target.weight, lambda: _typical_costs(rows, evidence, cost)
            )
        found.advice[name] = rule.advise(target.covariates())
        found.rules[name] = rule
        if name in budgets:
            found.budgets[name] = budgets[name]

    for name, method in methods.items():
        if started:
            started(name)
        with noting(name, failures):
            if isinstance(method, Rule):
                keep(name, method.written_for(target.covariates()))
                continue
            fit = method.fitted_apart(evidence, cost)
            keep(name, Rule.from_method(fit))
            if name in trees:
                with noting(name + TREE, failures):
                    keep(name + TREE, _tree_of(found.advice[name], target, trees[name]))
            if cost_blind:
                with noting(name + NO_COST, failures):
                    blind = fit.without_cost() or method.fitted_apart(evidence, Cost())
                    keep(name + NO_COST, Rule.from_method(blind))
    return found


@contextmanager
def noting(name: str, failures: Failures | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if failures is None:
            error.add_note(f"In the method '{name}'.")
            raise
        failures[name] = error


def _refuse_misuse(
    methods: Mapping[str, Method | Rule], target: Context, cost: Cost, budgets: Mapping[str, float]
) -> None:
    target.refuse_unless_two_arms()
    target.refuse_withheld(cost.columns, "The cost")
    cost(target.covariates(), 1)
    for name, method in methods.items():
        if not isinstance(method, Method | Rule):
            raise InputError(
                f"'{name}' is neither a Method nor a Rule. Wrap a scikit-learn regressor in "
                "reduced_form.RegressorEffects."
            )
        if name.endswith((NO_COST, TREE)):
            raise InputError(
                f"Rename '{name}': that ending is kept for the rules that a method adds."
            )
        target.refuse_withheld(method.columns, f"The method '{name}'")
        if name in ALWAYS_COMPARED and method != getattr(Rule, name)():
            raise InputError(f"The name '{name}' is kept for the rule that treats {name}.")
    for name, budget in budgets.items():
        if name not in methods:
            raise InputError(f"A budget names no method '{name}'. {suggestion(name, methods)}")
        if not budget >= 0:
            raise InputError(f"The budget of '{name}' must not be negative.")
        if not cost:
            raise InputError(f"'{name}' has a budget, but no cost is given.")


def _tree_of(advice: Advice, target: Context, covariates: Sequence[str]) -> Rule:
    assert advice.predictions is not None
    tree = best_tree(target.covariates(), advice.predictions["gain"], covariates, target.weight)
    return replace(tree, unsupported=advice.unsupported)


def _typical_costs(rows: pd.DataFrame, evidence: Evidence, cost: Cost) -> np.ndarray:
    """For a rule that predicts no outcome: the cost at the mean of those that may be seen."""
    if np.array_equal(cost(rows, 0), cost(rows, 1)):
        return cost(rows, 0)
    if evidence.references:
        seen = evidence.pooled([], Cost())
        outcomes, weights = seen.outcome[seen.treated], seen.weight[seen.treated]
    else:
        outcomes, weights = evidence.visible().outcome, evidence.visible().weight
    mean = float(np.average(outcomes, weights=weights))
    return cost.expected(rows, mean, is_binary(outcomes))
