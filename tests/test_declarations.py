"""A wrong model or table gets an error that names the cause."""

import numpy as np
import pytest

from dpsjax import InputError, Parameter, Problem, Types
from tests import careers, logit

FRAME = careers.people(30)


def moving(**changes):
    return {"moves": lambda s, p: careers.moves(s, p) | {c: f(s) for c, f in changes.items()}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (moving(home=lambda s: [(0.5, {}), (0.4, {})]), r"After 'home' at year = 1.*sum to 1"),
        (moving(home=lambda s: [(1.5, {}), (-0.5, {})]), "non-negative"),
        (moving(home=lambda s: {"tenure": s.tenure - 1}), "tenure = -1, which is off its grid"),
        (moving(home=lambda s: {"tenur": 0}), "'tenur', which is no state. Did you mean 'tenure'"),
        (moving(home=lambda s: {"tenure": 1 * (s.distance > 1)}), "depends on 'distance'"),
        (moving(home=lambda s: 3), r"must give a dict of next states, or a list"),
        ({"utility": lambda s, p: {"home": 0.0}}, "must return a dict with the keys"),
        ({"terminal": lambda s, p: p["pension"] * s.distanse}, "Did you mean 'distance'"),
        ({"terminal": lambda s, p: p["pensoin"]}, "Did you mean 'pension'"),
        ({"terminal": lambda s, p: p["pension"] * np.ones(2)}, r"shape \(2,\)"),
        ({"terminal": lambda s, p: p["pension"] if s.skill else 0.0}, r"jnp\.where"),
        ({"terminal": None}, "'pension' is declared, but the model never uses it"),
        ({"discount": 1.2}, "discount factor"),
        ({"periods": None}, "With no horizon"),
        ({"states": {"tenure": [0, 0.5], "skill": [0]}}, "'tenure' must be whole numbers"),
        ({"covariates": ["distance", "skill"]}, "'skill' appears twice"),
        ({"types": Types(2, ["rich", "rich"])}, "appears twice"),
        ({"parameters": {"pay": Parameter()}}, "types do not differ"),
    ],
)
def test_wrong_declarations(changes, message):
    with pytest.raises(InputError, match=message):
        Problem(careers.model(**changes), FRAME, choice="choice")


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME.iloc[:0], {}, "no rows"),
        (FRAME.drop(columns="skill"), {}, "no column 'skill'"),
        (FRAME.assign(distance="far"), {}, "'distance' holds 'far'"),
        (FRAME.assign(distance=np.inf), {}, "'distance' holds 'inf'"),
        (FRAME.assign(choice=3), {}, "'choice' is none of the model's 3 choices"),
        (FRAME.assign(rich=FRAME["year"] * 2), {}, "'rich' is collinear with 'year'"),
        (FRAME.assign(w=-1), {"weights": "w"}, "'w' is negative"),
        (FRAME.assign(w=0), {"weights": "w"}, "Every weight in column 'w' is zero"),
        (FRAME.assign(g=1), {"cluster": "g"}, "'g' has one cluster"),
        (FRAME.assign(who=0), {"person": "who"}, "same 'year' twice"),
        (FRAME.drop_duplicates("year").assign(who=0), {"person": "who"}, "'distance' changes"),
        (FRAME, {"priors": 1}, "unknown key 'priors'. Did you mean 'prior'"),
        (FRAME, {"prior": -1}, "prior: give"),
        (FRAME, {"starts": 0}, "starts"),
    ],
)
def test_wrong_tables_and_settings(frame, options, message):
    with pytest.raises(InputError, match=message):
        Problem(careers.model(), frame, choice="choice", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"aa": 1}}, "no parameter 'aa'. Did you mean 'a'"),
        ({"fixed": {"a": 1}, "bounds": {"a": (2, 3)}}, "outside its bounds"),
        ({"bounds": {"a": (3, 2)}}, "outside its bounds"),
        ({"fixed": dict.fromkeys("abc", 0)}, "nothing to estimate"),
    ],
)
def test_wrong_constraints(options, message):
    with pytest.raises(InputError, match=message):
        Problem(logit.model(), logit.people(), choice="y").fit(**options)


def test_parameters_must_all_be_given():
    with pytest.raises(InputError, match="No value is given for b, c"):
        Problem(logit.model(), logit.people(), choice="y").loglik({"a": 0})
