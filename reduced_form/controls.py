"""An experiment's candidate controls: which columns they are, and which of them are selected."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from evaluation import Context, InputError, columns, labels, value_labels
from evaluation.context import as_names
from evaluation.encoding import Encoding, holds_categories, names_people
from evaluation.errors import suggestion
from reduced_form.fixed_effects import FixedEffects
from reduced_form.penalised.lasso import Lasso
from reduced_form.sample import Sample
from reduced_form.standard_errors import symmetric_squares

FOLDS = 10
MOST_INDICATORS = 100  # text with more categories is a factor, which enters whole or not at all
FEWEST_ROWS = 4  # of a category, on average
FEWEST_CLUSTERS = 3.5
CLEARLY = 3.0  # standard errors by which a factor must predict a target


class Selection(NamedTuple):
    terms: pd.DataFrame  # less their fixed effects
    sources: list[str]  # the column behind each term
    factors: dict[str, np.ndarray]  # codes
    lassos: dict[str, Lasso]
    reasons: dict[str, list[str]]  # for each term and factor, the targets that it predicts


class Controls:
    """Each role takes names, or patterns such as "b_*"."""

    def __init__(
        self,
        context: Context,
        controls: str | Sequence[str] = (),
        always: str | Sequence[str] = (),
        baseline: str | Sequence[str] = (),
    ) -> None:
        self._frame = frame = context.frame
        self.baseline, self.always, self.candidates = (
            _matching(context, as_names(given)) for given in (baseline, always, controls)
        )
        names = list(dict.fromkeys([*self.baseline, *self.candidates, *self.always]))
        self.factors = [name for name in names if _has_many_categories(columns.column(frame, name))]
        self.columns = [name for name in names if name not in self.factors]

    def select(
        self, sample: Sample, targets: Mapping[str, np.ndarray], penalty: str | float, seed: int
    ) -> Selection:
        """The controls that predict any target, with those that always stay."""
        frame = self._frame if sample.used.all() else self._frame[sample.used]
        staying = {*self.baseline, *self.always}
        fixed = FixedEffects([sample.stratum], sample.weight)
        factors: dict[str, np.ndarray] = {}
        reasons: dict[str, list[str]] = {}
        for name in sorted(self.factors, key=lambda name: (name not in staying, name)):
            codes = pd.factorize(value_labels.words(frame[name]), sort=True)[0]
            predicted = [x for x, y in targets.items() if _predicts(codes, fixed(y), sample)]
            if predicted or name in staying:
                try:
                    fixed = FixedEffects([sample.stratum, *factors.values(), codes], sample.weight)
                except InputError:
                    if predicted != ["outcome"] or name in staying:
                        raise
                    continue  # too large to cross the strata, and it would only add precision
                factors[name], reasons[name] = codes, predicted

        encoding = Encoding.of(frame, self.columns)
        terms = pd.DataFrame(fixed(encoding(frame)), columns=encoding.names, copy=False)
        sources = pd.Series(encoding.sources, encoding.names, dtype=object)
        kept, lassos = sources.isin(staying), {}
        free = list(sources.index[sources.isin(self.baseline)])
        groups, offered, candidates = None, terms, set(self.candidates)
        if candidates and terms.shape[1] and sample.unit.max() + 1 < len(terms):
            groups = sample.unit
            offered = terms.loc[:, kept | ~terms.apply(_marks_few_clusters, args=[sample])]
        for name, target in targets.items() if set(sources[offered.columns]) & candidates else ():
            lasso = Lasso(penalty, unpenalised=free, cv=FOLDS, random_state=seed)
            lassos[name] = lasso.fit(offered, fixed(target), sample.weight, groups)
            kept |= sources.index.isin(lasso.selected_)
        chosen = sources[kept].map(self.columns.index).sort_values(kind="stable").index
        for term in chosen:
            reasons[term] = [name for name, lasso in lassos.items() if term in lasso.selected_]
        return Selection(terms[chosen], sources[chosen].tolist(), factors, lassos, reasons)


def _matching(context: Context, patterns: Iterable[str]) -> list[str]:
    frame, roles, found = context.frame, context.roles, []
    skipped = {*context.withheld, *roles.strata, roles.id, roles.cluster, roles.weights}
    names = [str(name) for name in frame.columns if name not in skipped | {roles.propensity}]
    for pattern in patterns:
        if pattern in context.withheld:
            raise InputError(
                f"'{pattern}' cannot be a control: it is the outcome, or follows the treatment."
            )
        matches = (
            [pattern]
            if pattern in frame
            else [x for x in names if fnmatchcase(labels.folded(x), labels.folded(pattern))]
        )
        if not matches:
            raise InputError(f"No column matches '{pattern}'. {suggestion(pattern, frame.columns)}")
        found += matches
    return list(dict.fromkeys(found))


def _has_many_categories(values: pd.Series) -> bool:
    """Also text that few rows share, such as names in a panel, which no table may list."""
    if not holds_categories(values):
        return False
    distinct = values.nunique()
    thin = distinct > 10 and values.count() < FEWEST_ROWS * distinct
    return distinct > MOST_INDICATORS or thin or names_people(values)


def _marks_few_clusters(term: pd.Series, sample: Sample) -> bool:
    """Whether it is mostly an indicator of up to three clusters, such as a village's name.

    A lasso would pick those with the best and the worst luck, and so pull the effect to zero.
    """
    weighted = sample.weight * term.to_numpy()
    between = np.bincount(sample.unit, weighted) ** 2 / np.bincount(sample.unit, sample.weight)
    mostly = between.sum() > weighted @ term.to_numpy() / 2
    return bool(mostly and between.sum() ** 2 < FEWEST_CLUSTERS * (between @ between))


def _predicts(codes: np.ndarray, residuals: np.ndarray, sample: Sample) -> bool:
    """Whether different clusters in one category have like residuals, beyond chance.

    A cluster is never compared with itself, so a factor that merely names clusters or people
    predicts nothing.
    """
    scores = sample.weight * residuals / np.sqrt(np.bincount(codes, sample.weight))[codes]
    totals = sparse.csr_array((scores, (sample.unit, codes)))
    own = (totals * totals).sum(axis=1)
    agreement = np.sum(totals.sum(axis=0) ** 2) - own.sum()
    variance = 2 * (symmetric_squares(totals, totals) / 4 - own @ own)
    return bool(variance > 1e-9 * (own @ own) and agreement > CLEARLY * np.sqrt(variance))
