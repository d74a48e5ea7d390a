"""A rule that a ministry can print: the best tree of two questions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from evaluation import columns, dates, labels, value_labels
from evaluation.cuts import short_cut, written
from evaluation.encoding import holds_categories, refuse_names
from evaluation.errors import InputError
from evaluation.method import Caution
from evaluation.ordered import is_ordered, order_of, ranks
from evaluation.rule import Advice, Rule
from evaluation.value_labels import Codebook

MOST_CUTS = 255  # a column with more values is cut at this many quantiles
MOST_LISTED = 3  # more ordered labels than this are printed as a range

# Whether to treat, or a question: {"column", "yes", "no"} and one of "at_most", "equals" and
# "among" (the lowest labels of an order). A gap answers no, unless "equals" asks for it. With
# "date", the cut counts days.
Node = bool | dict[str, Any]


@dataclass(frozen=True)
class Tree(Rule):
    root: Node
    unsupported: bool = False  # as the predictions were to which it was fitted
    codebook: Codebook = field(default_factory=Codebook, repr=False, compare=False)

    @property
    def columns(self) -> Sequence[str]:
        return sorted(_columns(self.root))

    def advise(self, rows: pd.DataFrame) -> Advice:
        doubt = Caution("It was fitted to unsupported predictions.", unsupported=True)
        rows = self.codebook.recoded(rows, self.columns)
        return Advice(_treats(self.root, rows) * 1.0, [doubt] * self.unsupported)

    def __str__(self) -> str:
        return "\n".join(_lines(self.root, ""))


def best_tree(
    rows: pd.DataFrame, gains: Any, covariates: Sequence[str], weights: np.ndarray | None = None
) -> Tree:
    """Of all trees of depth two or less, one whose treated rows have the largest sum of `gains`."""
    gains = np.nan_to_num(np.asarray(gains, dtype=float)) * (1 if weights is None else weights)
    if not covariates or gains.shape != (len(rows),):
        raise InputError("A tree needs at least one covariate, and a gain for each row.")
    refuse_names(rows, covariates)
    ladders = [ladder for name in sorted(set(covariates)) for ladder in _ladders(rows, name)]
    # A further question must gain more than rounding could.
    toll = 1e-12 * np.abs(gains).sum()
    best: tuple[float, Node] = max(gains.sum(), 0), bool(gains.sum() > 0)
    for questions, rung in ladders:
        totals = np.bincount(rung, gains, len(questions) + 1).cumsum()
        sides = np.array([totals[:-1], totals[-1] - totals[:-1]])  # [yes or no, question]
        values, nodes = sides.clip(0), (sides > 0).astype(object)
        for others, other_rung in ladders:
            shape = len(questions) + 1, len(others) + 1
            table = np.bincount(rung * shape[1] + other_rung, gains, shape[0] * shape[1])
            table = table.reshape(shape).cumsum(axis=0).cumsum(axis=1)[:, :-1]
            yes = np.array([table[:-1], table[-1] - table[:-1]])
            split = yes.clip(0) + (sides[..., None] - yes).clip(0) - toll
            for side, at in zip(*np.nonzero(split.max(axis=2) > values + toll), strict=True):
                second = split[side, at].argmax()
                treat = bool(yes[side, at, second] > 0)
                values[side, at] = split[side, at, second]
                nodes[side, at] = others[second] | {"yes": treat, "no": not treat}
        at = values.sum(axis=0).argmax()
        if values[:, at].sum() > best[0] + toll:
            best = values[:, at].sum(), questions[at] | {"yes": nodes[0, at], "no": nodes[1, at]}
    root = _worded(best[1], rows, np.ones(len(rows), dtype=bool))
    asked = [name for name in _columns(root) if _has_levels(rows[name])]
    levels = {name: sorted(set(labels.keys(rows[name]))) for name in asked}
    return Tree(root, codebook=Codebook.of(rows, names=_columns(root)).over(levels))


def question_of(node: dict[str, Any]) -> str:
    if node.get("date"):
        return f"Is {node['column']} {dates.written(node['at_most'])} or earlier?"
    if "at_most" in node:
        return f"Is {node['column']} at most {written(node['at_most'])}?"
    keys = node["among"] if "among" in node else [node["equals"]]
    shown = [{"": "missing", "missing": '"missing"'}.get(key, key) for key in keys]
    if len(shown) > MOST_LISTED:
        return f"Is {node['column']} from {shown[0]} up to {shown[-1]}?"
    return f"Is {node['column']} {' or '.join(shown)}?"


def _ladders(rows: pd.DataFrame, name: str) -> list[tuple[list[dict[str, Any]], np.ndarray]]:
    """Questions whose yeses are nested, with the first to which each row says yes."""
    if _has_levels(columns.column(rows, name)):
        keys = value_labels.words(rows[name])
        if len(set(keys)) > MOST_CUTS:
            raise InputError(f"Column '{name}' has too many categories for a tree.")
        return [([{"column": name, "equals": x}], (keys != x) * 1) for x in sorted(set(keys))]
    values = _numbers(rows, name)
    cuts = np.unique(known := values[~np.isnan(values)])
    if len(cuts) > MOST_CUTS:
        cuts = np.unique(np.quantile(known, np.linspace(0, 1, MOST_CUTS), method="lower"))
    questions = [{"column": name, "at_most": cut} for cut in cuts.tolist()]
    return [(questions, np.searchsorted(cuts, values))] * bool(questions)


def _has_levels(given: pd.Series) -> bool:
    return value_labels.are_categories(given) or (holds_categories(given) and not is_ordered(given))


def _numbers(rows: pd.DataFrame, name: str) -> np.ndarray:
    order = order_of(rows[name])
    return ranks(rows[name], order) if order else columns.numbers_with_gaps(rows, name)


def _worded(node: Node, rows: pd.DataFrame, asked: np.ndarray) -> Node:
    """The search's tree, with questions fit to print that the rows `asked` answer as before."""
    if isinstance(node, bool):
        return node
    name: str = node["column"]
    by_value = "at_most" in node
    values = _numbers(rows, name) if by_value else value_labels.words(rows[name])
    yes = asked & (values <= node["at_most"] if by_value else values == node["equals"])
    no = asked & ~yes
    if not (yes.any() and no.any()):
        return _worded(node["yes" if yes.any() else "no"], rows, asked)
    answers = {"yes": _worded(node["yes"], rows, yes), "no": _worded(node["no"], rows, no)}
    if not by_value:
        return node | answers
    if np.isnan(values[no]).all():  # it only sets the gaps apart, and larger values are no gaps
        return {"column": name, "equals": "", "yes": answers["no"], "no": answers["yes"]}
    low, high = float(values[yes].max()), float(np.nanmin(values[no]))
    if order := order_of(rows[name]):
        return {"column": name, "among": order[: int(low) + 1]} | answers
    kind = {"date": True} if dates.are_dates(rows[name]) else {}
    return {"column": name, "at_most": short_cut(low, high)} | kind | answers


def _treats(node: Node, rows: pd.DataFrame) -> np.ndarray:
    if isinstance(node, bool):
        return np.full(len(rows), node)
    if "among" in node:
        yes = ~np.isnan(ranks(columns.column(rows, node["column"]), node["among"]))
    elif "equals" in node:
        yes = value_labels.words(columns.column(rows, node["column"])) == node["equals"]
    else:
        yes = columns.numbers_with_gaps(rows, node["column"]) <= node["at_most"]
    return np.where(yes, _treats(node["yes"], rows), _treats(node["no"], rows))


def _columns(node: Node) -> set[str]:
    if isinstance(node, bool):
        return set()
    return {node["column"]} | _columns(node["yes"]) | _columns(node["no"])


def _lines(node: Node, lead: str) -> list[str]:
    if isinstance(node, bool):
        return [lead + ("treat" if node else "do not treat")]
    below = (line for answer in ("yes", "no") for line in _lines(node[answer], f"{answer}: "))
    return [lead + question_of(node), *(f"  {line}" for line in below)]
