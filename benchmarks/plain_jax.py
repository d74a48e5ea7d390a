"""The schooling model as a capable JAX user writes it in an afternoon.

It is the baseline for speed ratios and a second opinion on values: every child solves the
whole age-by-grade grid, reverse-mode autodiff gives the gradient, SciPy's L-BFGS-B climbs.
The model is that of progresa.py. Whoever imports this must turn on float64.

    python plain_jax.py step [CHILDREN.csv]   seconds for one likelihood and gradient
    python plain_jax.py fit  [CHILDREN.csv]   one start to convergence (many minutes)
"""

import os
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.optimize import minimize

PROGRESA = Path(os.environ["DPSJAX_DATA"]) / "progresa"
AGES, GRADES = np.arange(6, 18), np.arange(13)
PRIMARY, SECONDARY, DISCOUNT, WAGE_AGE_SLOPE = 6, 9, 0.95, 0.066
PASS = pd.read_csv(PROGRESA / "pass_rates.csv").pass_rate.to_numpy().reshape(12, 13)
# Pesos a month by grades completed (the grade attended is one higher): girls, boys.
GRANT = np.array(
    [
        [0, 0, 70, 80, 105, 135, 210, 235, 255, 0, 0, 0, 0],
        [0, 0, 70, 80, 105, 135, 200, 210, 225, 0, 0, 0, 0],
    ]
)
COLUMNS = ["age", "grade", "male", "head_schooled", "secondary_km", "log_wage_level", "treated"]
TYPE_TERMS = ["const", "age", "grade", "male", "head_schooled"]

START = {
    "wage": 0.001,
    "grant_ratio": 1.0,
    "type[1]": 0.0,
    "type[2]": 1.5,
    "type[3]": 3.0,
    "age[boys]": 0.0,
    "age[girls]": 0.0,
    "taste[head_schooled]": 0.0,
    "behind[1]": 0.0,
    "behind[2]": 0.0,
    "behind[3+]": 0.0,
    "secondary[boys]": 0.0,
    "secondary[girls]": 0.0,
    "secondary[secondary_km]": 0.0,
    "terminal[scale]": 5.0,
    "terminal[slope]": 0.2,
    "terminal[secondary]": 0.0,
    **{f"share[{k}:{term}]": 0.0 for k in (2, 3) for term in TYPE_TERMS},
}


def school_minus_work(p, shift, age, grade, male, head_schooled, km, log_wage_level, treated):
    def step(later, this_age):
        a, passing = this_age
        behind = a - AGES[0] - GRADES
        school = (
            shift
            + p["grant_ratio"] * p["wage"] * treated * jnp.asarray(GRANT)[male]
            + jnp.where(male, p["age[boys]"], p["age[girls]"]) * (a - AGES[0])
            + p["taste[head_schooled]"] * head_schooled
            + p["behind[1]"] * (behind == 1)
            + p["behind[2]"] * (behind == 2)
            + p["behind[3+]"] * (behind >= 3)
            + (GRADES >= PRIMARY)
            * (
                jnp.where(male, p["secondary[boys]"], p["secondary[girls]"])
                + p["secondary[secondary_km]"] * km
            )
        )
        work = p["wage"] * jnp.exp(log_wage_level + WAGE_AGE_SLOPE * a)
        promoted = jnp.append(later[1:], later[-1])
        school += DISCOUNT * (passing * promoted + (1 - passing) * later)
        work += DISCOUNT * later
        return jnp.logaddexp(school, work), school - work

    terminal = p["terminal[scale]"] * jax.nn.sigmoid(p["terminal[slope]"] * GRADES)
    terminal += p["terminal[secondary]"] * (GRADES >= SECONDARY)
    _, gaps = jax.lax.scan(step, terminal, (AGES, PASS), reverse=True)
    return gaps[age - AGES[0], grade]


def child_loglik(p, enrolled, *child):
    age, grade, male, head_schooled = child[:4]
    shifts = jnp.array([p[f"type[{k}]"] for k in (1, 2, 3)])
    gaps = jax.vmap(lambda shift: school_minus_work(p, shift, *child))(shifts)
    terms = dict(zip(TYPE_TERMS, (1, age - AGES[0], grade, male, head_schooled), strict=True))
    logits = [0.0] + [sum(p[f"share[{k}:{name}]"] * x for name, x in terms.items()) for k in (2, 3)]
    by_type = jax.nn.log_sigmoid(jnp.where(enrolled, gaps, -gaps))
    return jax.nn.logsumexp(jax.nn.log_softmax(jnp.array(logits)) + by_type)


def loglik(p, columns, enrolled):
    return jax.vmap(child_loglik, (None, 0) + (0,) * len(COLUMNS))(p, enrolled, *columns).sum()


loglik_and_gradient = jax.jit(jax.value_and_grad(loglik))


def arrays(children):
    return tuple(jnp.asarray(children[name].to_numpy()) for name in COLUMNS), jnp.asarray(
        children.enrolled.to_numpy()
    )


def seconds_per_step(children, repeats=3):
    data = arrays(children)
    jax.block_until_ready(loglik_and_gradient(START, *data))
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        jax.block_until_ready(loglik_and_gradient(START, *data))
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def fit(children):
    data = arrays(children)
    unit = np.array([0.01 if name == "wage" else 1.0 for name in START])  # money in hundreds

    def objective(x):
        value, gradient = loglik_and_gradient(dict(zip(START, x * unit, strict=True)), *data)
        return -float(value) / len(children), -np.array(
            [gradient[name] for name in START]
        ) * unit / len(children)

    bounds = [
        (0 if name in ("terminal[scale]", "terminal[slope]") else None, None) for name in START
    ]
    found = minimize(
        objective, np.array(list(START.values())) / unit, jac=True, method="L-BFGS-B", bounds=bounds
    )
    return dict(zip(START, found.x * unit, strict=True)), -found.fun * len(children), found.nfev


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    table = pd.read_csv(sys.argv[2] if len(sys.argv) > 2 else PROGRESA / "children.csv")
    if sys.argv[1] == "step":
        print(f"{seconds_per_step(table):.3f} s per likelihood and gradient, {len(table)} children")
    else:
        began = time.perf_counter()
        estimates, value, evaluations = fit(table)
        print(pd.Series(estimates).to_string())
        print(
            f"log-likelihood {value:.3f}, {evaluations} evaluations, "
            f"{time.perf_counter() - began:.0f} s"
        )
