"""Simulated trials for contrasts between six rules.

The outcome is 0 or 1, or with `noise` a score whose level differs far more between ages and strata
than between like people. Villages differ in size, level and effect, and strata in level and effect.
In the hardest case for the confidence set, the cost equals every person's expected effect, so
all rules tie for best; the share reported is that of the rule which is dropped most often.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from evaluation import Cost, Experiment, Rule, compare
from evaluation.firewall import split

RULES = {
    "older": Rule.where("age >= 12"),
    "girls": Rule.where("male == 0"),
    "far": Rule.where("far"),
    "older_far": Rule.where("(age >= 12) * (0.5 + 0.5 * far)"),
}
COST = Cost.per_outcome("age", {6: 0.09, 8: 0.12, 10: 0.15})
BREAK_EVEN = Cost.formula("effect")


@dataclass(frozen=True)
class Trial:
    units: int
    size: int = 1  # a cluster's mean; 1 for no clusters
    share: float = 0.5
    stratum: int = 0  # units in each; 0 for no strata
    both_arms: bool = False
    known: bool = False  # the propensity is given as a column
    weights: bool = False
    holdout: float = 1
    adjust: bool = False
    noise: float = 0  # of a score; 0 for a 0/1 outcome
    lost: str = ""  # an expression for the chance of having no outcome
    low_share: float = 0  # treated in every second stratum


DESIGNS = {
    "60 people": Trial(60),
    "500 people": Trial(500),
    "500 people, survey weights, propensity by age": Trial(500, known=True, weights=True),
    "500 people, adjusted": Trial(500, adjust=True),
    "600 people in 10 strata": Trial(600, stratum=60),
    "400 people in strata of 4": Trial(400, stratum=4),
    "400 people in pairs": Trial(400, stratum=2),
    "100 clusters": Trial(100, 20, 0.7),
    "20 clusters, 10 treated": Trial(20, 40),
    "20 clusters, 14 treated": Trial(20, 40, 0.7),
    "20 clusters, survey weights": Trial(20, 40, weights=True),
    "20 clusters, adjusted": Trial(20, 40, adjust=True),
    "20 clusters in 2 strata": Trial(20, 40, stratum=10),
    "60 clusters in 6 strata, known propensity": Trial(60, 20, stratum=10, known=True),
    "60 clusters in 5 strata, half of controls seen": Trial(60, 20, stratum=12, holdout=0.5),
    "40 clusters in pairs": Trial(40, 20, stratum=2),
    "20 clusters with both arms": Trial(20, 40, both_arms=True),
    "60 clusters with both arms, half seen": Trial(60, 20, both_arms=True, holdout=0.5),
    "500 people, scores": Trial(500, noise=0.05),
    "600 people in 10 strata, scores": Trial(600, stratum=60, noise=0.05),
    "400 people in strata of 4, scores": Trial(400, stratum=4, noise=0.05),
    "1,000 people in strata treated at 50% and 10%": Trial(1000, stratum=100, low_share=0.1),
    "200 classes in schools of 4, one treated, scores": Trial(200, 15, 0.25, 4, noise=0.1),
    "100 clusters in pairs, scores": Trial(100, 20, stratum=2, noise=0.1),
    "12 clusters in pairs": Trial(12, 40, stratum=2),
    "50 clusters, 5 treated": Trial(50, 20, 0.1),
    "2,000 people, 40% of the older lost": Trial(2000, noise=0.1, lost="0.4 * (age >= 12)"),
    "2,000 people in pairs, 40% of the older lost": Trial(
        2000, stratum=2, noise=0.1, lost="0.4 * (age >= 12)"
    ),
    "60 clusters in 6 strata, the treated lost by age, adjusted": Trial(
        60, 30, stratum=10, noise=0.1, adjust=True, lost="0.05 + 0.05 * (age - 6) * treated"
    ),
}


def people(trial, generator):
    """The terms in `level`, `luck` and `place` have mean zero."""
    sizes = np.ceil(generator.gamma(3, trial.size / 3, trial.units)).astype(int)
    unit = np.repeat(np.arange(trial.units), sizes if trial.size > 1 else 1)
    strata = trial.units // trial.stratum if trial.stratum else 1
    place = generator.uniform(-1, 1, strata) if trial.stratum else np.zeros(1)
    stratum = unit // (trial.stratum or trial.units)
    level, luck = generator.uniform(-1, 1, (2, trial.units))[:, unit]
    frame = pd.DataFrame({"village": unit, "stratum": stratum})
    frame["age"] = generator.integers(6, 17, len(unit))
    frame["male"] = generator.integers(2, size=len(unit))
    frame["far"] = generator.integers(2, size=trial.units)[unit]
    frame["weight"] = generator.gamma(4, 0.25, len(unit)) * (1 + frame["far"])
    frame["effect"] = 0.02 + 0.14 * (frame["age"] >= 12) + 0.03 * frame["far"]
    frame["p0"] = 0.66 - 0.035 * (frame["age"] - 6) + 0.1 * level + 0.14 * place[stratum]
    frame["p1"] = frame["p0"] + frame["effect"] + 0.05 * luck + 0.02 * place[stratum]
    return frame


def experiment(trial, seed):
    generator = np.random.default_rng(seed)
    frame = people(trial, generator)
    if trial.both_arms or (trial.known and not trial.stratum):
        frame["chance"] = np.where(frame["age"] >= 12, 0.3, 0.6) if trial.known else trial.share
        frame["treated"] = generator.random(len(frame)) < frame["chance"]
    else:
        size = trial.stratum or trial.units
        strata = np.arange(trial.units // size)
        count = np.round(size * trial.share) + (size >= 10) * (strata % 2) * (size // 10)
        count = count if trial.stratum else np.round([size * trial.share])
        if trial.low_share:
            count = np.round(size * np.where(strata % 2, trial.low_share, trial.share))
        rank = generator.random((len(strata), size)).argsort(axis=1)
        frame["treated"] = (rank < count[:, None]).ravel()[frame["village"]]
        frame["chance"] = (count / size)[frame["stratum"]]
    chance = np.where(frame["treated"], frame["p1"], frame["p0"])
    frame["enrolled"] = generator.random(len(frame)) < chance
    if trial.noise:
        frame["enrolled"] = generator.normal(chance, trial.noise)
    if trial.lost:
        lost = generator.random(len(frame)) < frame.eval(trial.lost, engine="python")
        frame["enrolled"] = frame["enrolled"].astype(float).mask(lost)
    whole = Experiment(
        frame,
        outcome="enrolled",
        treatment="treated",
        cluster="village" if trial.size > 1 else None,
        strata="stratum" if trial.stratum else None,
        weights="weight" if trial.weights else None,
        propensity="chance" if trial.known else None,
    )
    return split(whole, trial.holdout, seed)[1].applied_to(whole) if trial.holdout < 1 else whole


def true_welfare(trial):
    """Exactly, by summing over the values of age, sex and distance."""
    frame = pd.DataFrame(itertools.product(range(6, 17), (0, 1), (0, 1)))
    frame.columns = ["age", "male", "far"]
    effect = 0.02 + 0.14 * (frame["age"] >= 12) + 0.03 * frame["far"]
    gain = effect - COST(frame, 0.66 - 0.035 * (frame["age"] - 6) + effect)
    weights = 1 + frame["far"] * trial.weights
    rules = RULES | {"everyone": Rule.everyone(), "nobody": Rule.nobody()}
    return {name: np.average(rule(frame) * gain, weights=weights) for name, rule in rules.items()}


def one_draw(trial, truth, seed):
    options = {"adjust": ["age", "male", "far"] * trial.adjust, "draws": 2000, "seed": seed}
    drawn = experiment(trial, seed)
    found, tied = (compare(RULES, drawn, cost, **options) for cost in (COST, BREAK_EVEN))
    covered = []
    for left, right in itertools.combinations(found.names, 2):
        low, high = found.contrast(left, right).conf_int
        covered.append(low <= truth[left] - truth[right] <= high)
    held = max(truth, key=truth.get) in found.confidence_set.included
    return covered, held, [name in tied.confidence_set.included for name in tied.names]


def measure(trial, draws):
    truth = true_welfare(trial)
    results = Parallel(-1)(delayed(one_draw)(trial, truth, seed) for seed in range(draws))
    covered, held, held_in_tie = (np.mean(part, axis=0) for part in zip(*results, strict=True))
    return covered.mean(), covered.min(), covered.max(), held, held_in_tie.min()
