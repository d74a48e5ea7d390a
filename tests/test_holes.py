"""Ordinary panels with default settings, on workers who were simulated without the engine."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dpsjax
from benchmarks import workers
from benchmarks.workers import TRUTH
from dpsjax import InputError, Parameter

pytestmark = pytest.mark.slow

PANEL = workers.panel(20_000, seed=0)
SMALL = PANEL[PANEL.id < 500]


def problem_of(rows, model=None, **settings):
    return dpsjax.Problem(model or workers.model(), rows, choice="choice", person="id", **settings)


def assert_recovers(fit, truth, names=None):
    assert fit.converged
    for name in names or truth:
        assert fit.params[name] == pytest.approx(truth[name], abs=3 * fit.std_errors[name]), name


@pytest.fixture(scope="module")
def fit():
    return problem_of(PANEL).fit(starts=1)


@pytest.mark.parametrize(
    ("rows", "added"),
    [
        (PANEL[PANEL.age >= 25], ["experience", "distance"]),
        (workers.entering_late(PANEL, 0), ["age", "experience", "distance", "age*distance"]),
    ],
    ids=["at 25", "at 20 to 25"],
)
def test_people_who_enter_late(rows, added, tmp_path):
    fit = problem_of(rows).fit(starts=1)
    assert_recovers(fit, TRUTH, ["returns", "commute", "taste[1]", "taste[2]"])
    assert list(fit.params)[5:] == [f"share[2:{x}]" for x in added]
    share = fit.type_shares().loc[2]
    assert share["share"] == pytest.approx(0.5, abs=3 * share["std_error"])
    fit.save(tmp_path / "fit.json")
    opened, some = dpsjax.Fit.load(tmp_path / "fit.json", workers.model()), rows[rows.id < 9]
    assert_allclose(opened.predict(some), fit.predict(some))
    solved = dpsjax.solve(workers.model(), fit.params, some, person="id")
    assert_allclose(solved.predict(), fit.predict(some))


def test_late_entry_from_a_declared_start():
    fit = problem_of(PANEL[PANEL.age >= 25], workers.model(initial={"experience": 0})).fit(starts=1)
    assert list(fit.params) == list(TRUTH)
    assert_recovers(fit, TRUTH)


def test_a_sample_drawn_by_its_first_state_is_not_biased_by_a_declared_start():
    experienced = PANEL.id[(PANEL.age == 25) & (PANEL.experience >= 1)]
    rows = PANEL[PANEL.id.isin(experienced) & (PANEL.age >= 25)]
    assert_recovers(problem_of(rows, workers.model(initial={"experience": 0})).fit(starts=1), TRUTH)


def test_a_cross_section_after_a_declared_start_is_predicted_where_it_stands():
    starts = dict.fromkeys(["returns", "commute", "taste"], Parameter())
    model = workers.model(types=dpsjax.Types(1), parameters=starts, initial={"experience": 0})
    rows = SMALL[SMALL.age == 26]
    fit = dpsjax.Problem(model, rows, choice="choice").fit(starts=1)
    plain = dpsjax.solve(dataclasses.replace(model, initial=None), fit.params)
    assert_allclose(fit.predict(), plain.predict(rows))


def test_shares_that_leave_out_a_telling_first_state_get_a_warning():
    model = workers.model(types=dpsjax.Types(2, first_states=False))
    late = PANEL[(PANEL.age >= 25) & (PANEL.id < 4000)]
    assert "first experience tells" in " ".join(problem_of(late, model).fit(starts=1).warnings)
    lottery = dpsjax.simulate(model, TRUTH, late[late.age == 25], periods=None)
    assert "first experience" not in " ".join(problem_of(lottery, model).fit(starts=1).warnings)


def test_the_coefficients_of_first_states_are_zero_unless_given():
    late, constant = (
        SMALL[SMALL.age >= 25],
        workers.model(types=dpsjax.Types(2, first_states=False)),
    )
    assert problem_of(late).loglik(TRUTH) == pytest.approx(problem_of(late, constant).loglik(TRUTH))


def test_the_codes_of_a_last_choice_do_not_matter():
    def loglik(codes):
        brands = dict(zip("abc", codes, strict=True))
        model = dpsjax.Model(
            periods=range(4),
            states={"last": range(3)},
            choices=list(brands),
            utility=lambda s, p: {
                x: p["taste"] * (x == "b") + p["habit"] * (s.last == y) for x, y in brands.items()
            },
            moves=lambda s, p: {x: {"last": y} for x, y in brands.items()},
            discount=0.5,
            types=dpsjax.Types(2),
            parameters={"habit": Parameter(), "taste": Parameter([-1, 1], by_type=True)},
        )
        draw = np.random.default_rng(0)
        keen = draw.random((600, 1)) < 0.5
        bought = np.where(draw.random((600, 5)) < 0.7 * keen, 1, draw.integers(3, size=(600, 5)))
        rows = pd.DataFrame({"id": np.arange(600).repeat(4), "period": np.tile(range(4), 600)})
        rows = rows.assign(
            last=np.take(codes, bought[:, :-1].ravel()), choice=bought[:, 1:].ravel()
        )
        return problem_of(rows, model).fit(starts=1).loglik

    assert loglik([0, 1, 2]) == pytest.approx(loglik([1, 2, 0]), abs=1e-4)


@pytest.mark.parametrize(
    "rows",
    [
        PANEL[PANEL.age % 2 == 0],
        PANEL[(np.random.default_rng(1).random(len(PANEL)) > 0.2) | (PANEL.age == 20)],
        workers.missing(PANEL, 0, "choice"),
    ],
    ids=["every second year", "a fifth of rows", "a fifth of choices"],
)
def test_what_is_missing_is_summed_over(rows):
    fit = problem_of(rows).fit(starts=1)
    assert_recovers(fit, TRUTH)
    assert len(fit.warnings) == 1  # of the one start


def test_rows_before_the_first_whole_state_are_counted_and_get_no_prediction():
    rows = SMALL.assign(
        experience=SMALL.experience.mask((SMALL.id < 3) & (SMALL.age < 22) | (SMALL.id == 3))
    )
    problem = problem_of(rows, workers.model(types=dpsjax.Types(2, first_states=False)))
    fit = problem.fit(starts=1)
    assert "16 rows were left out" in " ".join(fit.warnings)
    assert (fit.predict().work.isna() == rows.experience.isna()).all()
    rest = problem_of(rows.dropna(), problem.model)
    assert problem.loglik(TRUTH) == pytest.approx(rest.loglik(TRUTH), abs=1e-9)
    assert fit.counterfactual().choices["value"].groupby("age").sum().tolist() == pytest.approx(
        [1] * 10
    )


def test_a_wage_beside_a_missing_choice_is_not_used():
    outcomes = {"wage": lambda s, p: {"work": dpsjax.Normal(p["returns"], 1.0)}}
    rows = workers.missing(SMALL.assign(wage=SMALL.choice.where(SMALL.choice == 1)), 0, "choice")
    blanked = rows.assign(wage=rows.wage.where(rows.choice.notna()))
    found = [problem_of(x, workers.model(outcomes=outcomes)).loglik(TRUTH) for x in (rows, blanked)]
    assert found[0] == found[1]


def test_moves_that_read_a_parameter_are_scored():
    def moves(s, p):
        return {
            "home": {},
            "work": [(p["learns"], {"experience": s.experience + 1}), (1 - p["learns"], {})],
        }

    learns = {"learns": Parameter([0.5, 0.7], lower=0, upper=1, by_type=True)}
    model = workers.model(moves=moves, parameters=workers.model().parameters | learns)
    rows = workers.panel(5000, 0, learning=np.tile([0.4, 0.9], (10, 1)))
    fit = problem_of(rows, model).fit(starts=1)
    assert_recovers(fit, TRUTH | {"learns[1]": 0.4, "learns[2]": 0.9})
    assert fit.std_errors["learns[2]"] < 0.005
    problem, stayers = problem_of(rows, model), fit.params | {"learns[1]": 0}
    slope = (problem.loglik(stayers | {"learns[1]": 1e-12}) - problem.loglik(stayers)) / 1e-12
    assert problem.loglik_and_gradient(stayers)[1]["learns[1]"] == pytest.approx(slope, rel=1e-2)
    assert problem_of(SMALL).columns.moves == "check"


def test_predictions_follow_each_persons_history(fit):
    rows = PANEL.assign(predicted=fit.predict().work)
    by_experience = rows[rows.age == 27].groupby("experience")[["choice", "predicted"]].mean()
    assert_allclose(by_experience.predicted[:7], by_experience.choice[:7], atol=0.03)
    by_type = [fit.predict(SMALL[SMALL.kind == k], type=k + 1).work.mean() for k in (0, 1)]
    assert_allclose(by_type, SMALL.groupby("kind").choice.mean(), atol=0.04)


def test_the_errors_of_predictions_allow_for_what_histories_say(fit):
    rows = SMALL[SMALL.id < 4]
    nudged = (fit.params | {name: value + 1e-6} for name, value in fit.params.items())
    found = fit.predict(rows, std_errors=True)
    solutions = [dpsjax.solve(fit.model, p, rows, person="id") for p in (fit.params, *nudged)]

    def errors(measure):
        base, *moved = (np.asarray(measure(each)) for each in solutions)
        gradients = (np.array(moved) - base).T / 1e-6
        return np.sqrt(np.diag(gradients @ fit.covariance.to_numpy() @ gradients.T))

    assert_allclose(found.work_std_error, errors(lambda x: x.predict().work), rtol=1e-4)
    later = fit.counterfactual(rows, from_period=25).totals
    expected = errors(lambda x: x.counterfactual(from_period=25).totals["value"])
    assert_allclose(later["std_error"], expected, rtol=1e-4)


def test_a_counterfactual_from_mid_career(fit, tmp_path):
    idle = PANEL[(PANEL.age == 25) & (PANEL.experience <= 1)]
    worked = PANEL[PANEL.id.isin(idle.id) & (PANEL.age >= 25)].choice.sum() / len(idle)
    fit.save(tmp_path / "fit.json")
    opened = dpsjax.Fit.load(tmp_path / "fit.json", workers.model())
    for each, rows in (fit, idle), (fit, idle.drop(columns="id")), (opened, idle):
        found = each.counterfactual(rows, std_errors=False).totals.at["work", "value"]
        assert found == pytest.approx(worked, abs=0.04)
    drawn = fit.simulate(idle, periods=None)
    assert drawn.choice.sum() / len(idle) == pytest.approx(worked, abs=0.05)


def test_rows_of_the_sample_keep_their_past_and_strangers_do_not_borrow_it(fit):
    some = SMALL[SMALL.age == 27]
    assert_allclose(fit.predict(some), fit.predict().loc[some.index])
    nearer = fit.predict(SMALL.assign(distance=0))
    by_type = [fit.predict(some.assign(distance=0), type=k).work for k in (1, 2)]
    before = [fit.predict(some, type=k).work for k in (1, 2)]
    second = (fit.predict(some).work - before[0]) / (before[1] - before[0])
    assert_allclose(nearer.work[some.index], by_type[0] + second * (by_type[1] - by_type[0]))
    strangers = workers.panel(500, seed=1).query("age == 27")
    assert_allclose(fit.predict(strangers), fit.predict(strangers.drop(columns="id")))


def test_the_next_wave_is_forecast_from_the_sample():
    solution = dpsjax.solve(workers.model(), TRUTH, SMALL[SMALL.age < 27], person="id")
    wave, whole = SMALL[SMALL.age == 27], dpsjax.solve(workers.model(), TRUTH, SMALL, person="id")
    expected = whole.predict().loc[wave.index]
    assert_allclose(solution.predict(wave.drop(columns="choice")), expected)
    assert_allclose(whole.predict(wave.assign(choice=np.nan)), expected)
    others = wave.assign(distance=4 - wave.distance)
    assert_allclose(solution.predict(others), solution.predict(others.drop(columns="id")))


def test_a_weight_that_one_wave_lacks_is_taken_from_the_others():
    rows = SMALL.assign(weight=1 + SMALL.id % 3)
    lacking = rows.assign(weight=rows.weight.mask(rows.age == 20))
    found = [problem_of(x, weights="weight").loglik(TRUTH) for x in (rows, lacking)]
    assert found[0] == found[1]


def test_a_state_that_nobody_can_reach_has_the_types_shares(fit):
    fit = dataclasses.replace(
        fit, declared=workers.model(states={"experience": range(12)}), data=None
    )
    odd = pd.DataFrame({"age": [24], "experience": 5, "distance": 1})
    by_type = [fit.predict(odd, type=k).work.item() for k in (1, 2)]
    assert fit.predict(odd).work.item() == pytest.approx(fit.type_shares(odd)["share"] @ by_type)


def test_a_hidden_state_is_recovered_and_smoothed():
    rows = workers.panel(1000, 0, workers.SICKLY)
    fit = problem_of(rows.assign(health=1), workers.sickly_model()).fit(starts=1)
    assert_recovers(fit, workers.SICKLY)
    sick = fit.state_probabilities("health")[1]
    by_tenth = rows.assign(sick=sick).groupby((sick * 5).astype(int))[["kind", "sick"]].mean()
    assert_allclose(by_tenth.sick, by_tenth.kind, atol=0.06)
    grid = pd.DataFrame({"age": 25, "experience": 2, "distance": 0, "health": [0, 1]})
    well, ill = fit.predict(grid).work
    assert ill < fit.predict(grid.drop(columns="health")).work[0] < well
    drawn = fit.simulate(periods=None)
    assert "health" not in drawn
    assert drawn.simulated_health.mean() == pytest.approx(rows.kind.mean(), abs=0.04)


def test_two_policies_share_every_draw():
    outcomes = {
        "wage": lambda s, p: {"work": dpsjax.LogNormal(0.0, 1.0)},
        "visits": lambda s, p: dict.fromkeys(["home", "work"], dpsjax.Poisson(3.0)),
    }
    model, people = workers.model(outcomes=outcomes), SMALL[SMALL.age == 20]
    one, other = (
        dpsjax.simulate(model, TRUTH | {"commute": x}, people, periods=None).reset_index()
        for x in (0.4, 0.1)
    )
    both = (one.choice == 1) & (other.choice == 1)
    assert 0 < both.sum() < other.choice.sum()
    assert one.wage[both].equals(other.wage[both])
    assert one.visits.equals(other.visits)


def test_a_simulation_shares_no_stream_with_the_users_own_seed():
    people = pd.DataFrame(
        {"age": 20, "experience": 0, "distance": np.random.default_rng(0).random(2000)}
    )
    drawn = dpsjax.simulate(workers.model(), TRUTH, people, seed=0)
    assert abs(drawn.distance.corr(drawn.simulated_type)) < 0.08


@pytest.mark.parametrize(
    "stamp",
    [
        lambda t: 202001 + t // 4 * 100 + t % 4,
        lambda t: 2000 + t / 4,
        lambda t: pd.Timestamp("2020-01-01") + pd.to_timedelta(30 * t, "D"),
    ],
    ids=["codes", "fractions", "dates"],
)
def test_dates_only_order_the_rows_of_a_model_with_no_horizon(stamp):
    def moves(s, p):
        return {
            "home": {},
            "work": [(0.5, {"experience": jnp.minimum(s.experience + 1, 10)}), (0.5, {})],
        }

    model = workers.model(periods=None, moves=moves)
    dated = SMALL.assign(age=stamp(SMALL.age - 20))
    assert problem_of(dated, model).loglik(TRUTH) == problem_of(SMALL, model).loglik(TRUTH)


def sickly(hidden, **changes):
    model = workers.sickly_model()
    kept = {x: y for x, y in model.parameters.items() if not x.startswith("health")}
    states = {"experience": range(11), "health": hidden}
    return dataclasses.replace(model, states=states, parameters=kept, **changes)


@pytest.mark.parametrize(
    ("declare", "rows", "message"),
    [
        (
            lambda: workers.model(states={"experience": range(12)}),
            SMALL.query("age in (20, 22)").assign(experience=lambda x: (x.age == 22) * 3),
            "No choices and moves",
        ),
        (lambda: workers.model(initial={"experience": 1}), SMALL, "starts elsewhere"),
        (lambda: workers.model(initial={"age": 22, "experience": 0}), SMALL, "starts elsewhere"),
        (lambda: workers.model(initial={"experiance": 0}), SMALL, "no state.*experience"),
        (lambda: workers.model(initial={}), SMALL, "needs a value, or a column, for experience"),
        (workers.model, SMALL.assign(experience=np.nan), "never seen as dpsjax.Hidden"),
        (lambda: dpsjax.Hidden(2, [[0.5, 0.6], [0.5, 0.4]]), SMALL, "Each row"),
        (lambda: sickly(dpsjax.Hidden(2, lambda s, p: [1.0])), SMALL, "must give 2 prob"),
        (lambda: sickly(dpsjax.Hidden(2, initial=lambda s, p: [0.5, 0.6])), SMALL, "sum to 1"),
        (
            lambda: sickly(dpsjax.Hidden(2), moves=lambda s, p: {"health": 0}),
            SMALL,
            "its own `trans",
        ),
        (
            lambda: sickly(dpsjax.Hidden(2, initial=[0.5, 0.5])),
            workers.entering_late(SMALL, 0),
            "where everyone starts",
        ),
    ],
)
def test_refusals(declare, rows, message):
    with pytest.raises(InputError, match=message):
        problem_of(rows.assign(test=0.0), declare())
