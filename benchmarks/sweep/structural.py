"""The engine's features, by import."""

import pandas as pd

import dpsjax
from benchmarks.sweep import inputs
from benchmarks.sweep.case import case

FITS = (300, 3000, 30_000)


def _step(problem):
    model = problem.model
    start = [x for name in model.parameters for x in model.starts(name)]
    params = dict.fromkeys(problem.parameter_names, 0.0)
    params |= dict(zip(params, start, strict=False))
    return lambda: problem.loglik_and_gradient(params)


def _panel(people, periods):
    rows = inputs.panel(people, periods)
    return dpsjax.Problem(inputs.careers(periods), rows, choice="choice", person="id")


@case()
def problem(count):
    inputs.children(count)
    return lambda: inputs.problem(count)


@case()
def gradient(count):
    return _step(inputs.problem(count))


@case("types", (1, 3, 6))
def gradient_by_types(types):
    return _step(inputs.problem(30_000, types))


@case("periods", (4, 20, 80), power=2)
def gradient_by_horizon(periods):
    return _step(_panel(2000, periods))


@case("states", (100, 1000, 10_000, 100_000))
def gradient_with_no_horizon(states):
    return _step(dpsjax.Problem(inputs.machines(states), inputs.fleet(states), choice="choice"))


@case(sizes=FITS)
def fit(count):
    return inputs.problem(count).fit


@case("types", (1, 3, 6), power=2)  # a pass of the Hessian for each parameter
def fit_by_types(types):
    found = inputs.problem(3000, types)
    return lambda: found.fit(starts=8)


@case("people", FITS)
def fit_panel(people):
    return _panel(people, 10).fit


@case("people", FITS)
def fit_npl(people):
    found = _panel(people, 10)
    return lambda: found.fit(estimator="npl")


@case("people", FITS)
def match_moments(people):
    rows = inputs.panel(people, 10)
    shares = pd.crosstab(rows.period, rows.choice, normalize="index")
    moments = pd.DataFrame(
        [
            (f"choice == '{name}'", f"period == {period}", value, people**-0.5)
            for code, name in enumerate(["home", "part_time"])
            for period, value in shares[code].items()
        ],
        columns=["moment", "among", "value", "std_error"],
    )
    # Shares by period cannot identify these, and the time would then be that of following a ridge.
    fixed = {name: inputs.CAREERS[name] for name in ("commute", "taste[1]", "share[2:const]")}
    first = rows[rows.period == 0]
    return lambda: dpsjax.match_moments(inputs.careers(10), first, moments, fixed=fixed, starts=1)


@case(sizes=FITS)
def bootstrap(count):
    found = inputs.problem(count)
    fitted = found.fit(start=inputs.fit().params, starts=1)
    return lambda: dpsjax.bootstrap(found, fitted, 10)


@case("people", FITS)
def profile_interval(people):
    found = _panel(people, 10)
    fitted = found.fit(starts=1)
    return lambda: dpsjax.profile_interval(found, fitted, "returns")


@case("people", FITS)
def choose_types(people):
    found = _panel(people, 10)
    return lambda: dpsjax.choose_types(found, (1, 2), starts=1)


@case()
def effects_with_errors(count):
    fitted, rows = inputs.fit(), inputs.children(count)
    return lambda: fitted.effects(rows)


@case()
def simulate(count):
    fitted, rows = inputs.fit(), inputs.children(count)
    return lambda: fitted.simulate(rows, periods=None)


@case()
def counterfactual(count):
    fitted, rows = inputs.fit(), inputs.children(count)
    return lambda: fitted.counterfactual(rows, covariates={"secondary_km": rows.secondary_km / 2})


@case(sizes=FITS)
def design_schedule(count):
    fitted, rows = inputs.fit(), inputs.children(count)
    return lambda: dpsjax.design_schedule(fitted, rows)


@case(sizes=FITS, power=2)
def kernel_regression(count):
    rows = inputs.trial(count)
    X = rows[["x0", "x2", "treated"]]
    return lambda: dpsjax.KernelRegression("ccu").fit(X, rows.y).predict(X)
