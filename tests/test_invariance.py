"""What must not change a contrast or an effect, on simulated designs drawn at random."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evaluation import Cost, Experiment, Rule, compare
from reduced_form import double_selection

RULES = {
    "older": Rule.where("age >= 12"),
    "far": Rule.where("far"),
    "mixed": Rule.where("(age >= 10) * (0.5 + 0.5 * far)"),
}
NUMBERS = ["welfare", "std_error", "lower", "upper", "outcome", "worst_case", "best_case"]


def design(generator):
    width = generator.choice([2, 3, 4, 10, 60])
    units = width * max(generator.integers(40, 90) // width, 1)
    clustered = generator.random() < 0.6
    unit = np.arange(units).repeat(generator.integers(2, 12, units) if clustered else 1)
    count, stratum = len(unit), unit // width
    treated_units = (width * generator.uniform(0.2, 0.8, units)).round().clip(1, width - 1)
    rank = generator.random((units // width, width)).argsort(axis=1).ravel()[unit]
    frame = pd.DataFrame({"id": range(count), "village": unit, "stratum": stratum})
    frame["d"], frame["chance"] = (
        (rank < treated_units[stratum]) * 1,
        treated_units[stratum] / width,
    )
    frame["age"], frame["far"] = generator.integers(6, 17, count), (unit * 7 % 5 < 2) * 1
    frame["weight"] = generator.gamma(4, size=count)
    y = frame.age / 4 + frame.d * frame.far + generator.normal(size=units)[stratum]
    lost = generator.random(count) < generator.choice([0, 0.25]) * (frame.age - 6) / 10
    frame["y"] = (y + generator.normal(size=count)).mask(lost)
    roles = {"outcome": "y", "treatment": "d", "id": "id"}
    roles |= {"cluster": "village"} if clustered else {}
    roles |= {"weights": "weight"} if generator.random() < 0.5 else {}
    roles |= [{"strata": "stratum"}, {"propensity": "chance"}][int(generator.random() < 0.25)]
    return frame, roles, ["age"] if generator.random() < 0.3 else []


def answers(frame, roles, adjust, unit=1, rules=RULES):
    found = compare(rules, Experiment(frame, **roles), Cost.per_person(0.3 * unit), adjust=adjust)
    pairs = pd.concat([found.against(x) for x in ("nobody", "older")]).set_index(["left", "right"])
    pairs = pairs.loc[[*RULES, "everyone"]].sort_index().filter(NUMBERS)
    effect = double_selection(frame, **roles, controls=["age", "far"])
    return np.r_[pairs.to_numpy().ravel(), effect.estimate, *effect.conf_int] / unit


@pytest.mark.parametrize("seed", range(40))
def test_what_must_not_change_the_answer(seed):
    generator = np.random.default_rng(seed)
    frame, roles, adjust = design(generator)
    expected = answers(frame, roles, adjust)

    def assert_same(changed, roles=roles, **options):
        assert_allclose(answers(changed, roles, adjust, **options), expected, rtol=1e-6, atol=1e-8)

    unit, zero = 10 ** generator.uniform(-6, 6), generator.normal(0, 1000)
    assert_same(frame.assign(y=unit * (frame.y + zero)), unit=unit)
    assert_same(frame.sample(frac=1, random_state=seed).reset_index(drop=True).iloc[:, ::-1])
    assert_same(frame.assign(weight=frame.weight * unit))
    assert_same(frame, rules={**dict(reversed(RULES.items())), "again": RULES["far"]})
    worded = frame.assign(d=frame.d.map({0: "none", 1: "cash"}))
    assert_same(
        worded.assign(stratum=(-frame.stratum).map("s{}".format)), roles | {"control_arm": "none"}
    )
    if "cluster" in roles and not adjust:  # folds are drawn by the clusters' names
        assert_same(frame.assign(village=(frame.village * 37 % 101).map("v{}".format)))
    if "weights" in roles:
        nobody = frame[:9].assign(id=frame.id[:9] + 10_000, weight=0, y=99)
        assert_same(pd.concat([frame, nobody], ignore_index=True))


@pytest.mark.parametrize("seed", range(40))
def test_treating_everyone_is_the_effect_and_swapped_arms_change_its_sign(seed):
    frame, roles, _ = design(np.random.default_rng(seed))
    effect = double_selection(frame, **roles)
    assert compare({}, Experiment(frame, **roles)).welfare["everyone"] == pytest.approx(
        effect.estimate
    )
    swapped = frame.assign(d=1 - frame.d, chance=1 - frame.chance)
    assert_allclose(double_selection(swapped, **roles).conf_int[::-1], np.negative(effect.conf_int))
    first, second = (compare(RULES, Experiment(x, **roles)) for x in (frame, swapped))
    assert_allclose(first.welfare, -second.welfare, atol=1e-8)
    assert_allclose(first.covariance, second.covariance, atol=1e-8)
