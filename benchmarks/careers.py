"""The career model's likelihood and gradient on Keane and Wolpin's panel, beside plain JAX.

    python -m benchmarks.careers

The baseline calls the example's functions on the whole grid in every period, in one scan.
"""

import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

import dpsjax
from benchmarks import progresa
from benchmarks.timing import medians
from examples.careers import AGES, CHOICES, JOBS, MODEL, START, log_wage, read_panel, utility

GRIDS = {name: np.array(grid) for name, grid in MODEL.states.items()}


class State(SimpleNamespace):
    def __getitem__(self, name):
        return getattr(self, name)


def plain_loglik(params, men):
    """Values have the axes [schooling, white, blue, military, last]."""
    grid = dict(zip(GRIDS, np.ix_(*GRIDS.values()), strict=True))
    seen = {name: men[name].to_numpy(int) for name in [*GRIDS, "age", "choice"]}
    at = tuple(seen[name] - GRIDS[name][0] for name in GRIDS)
    man, paid = pd.factorize(men["man"])[0], men["wage"].notna().to_numpy()
    log_pay = np.log(men["wage"].fillna(1).to_numpy())

    def of_type(p):
        def year(later, age):
            flows, options = utility(State(age=age, **grid), p), []
            for code, (choice, axis) in enumerate(zip(CHOICES, [0, None, 1, 2, 3], strict=True)):
                then = later[..., code, None]
                if axis is not None:
                    size = then.shape[axis]
                    then = then.take(np.minimum(np.arange(size) + 1, size - 1), axis=axis)
                options.append(jnp.broadcast_to(flows[choice] + MODEL.discount * then, later.shape))
            value = logsumexp(jnp.stack(options), axis=0)
            chosen = jnp.stack([x[at] for x in options])[seen["choice"], np.arange(len(men))]
            return value, jnp.where(seen["age"] == age, chosen - value[at], 0)

        shape = tuple(map(len, GRIDS.values()))
        terminal = jnp.broadcast_to(p["terminal:schooling"] * grid["schooling"], shape)
        rows = jax.lax.scan(year, terminal, np.array(AGES), reverse=True)[1].sum(axis=0)
        for job in JOBS:
            density = norm.logpdf(log_pay, log_wage(State(**seen), p, job), p["sd"]) - log_pay
            rows += jnp.where(paid & (seen["choice"] == CHOICES.index(job)), density, 0)
        return jax.ops.segment_sum(rows, man, man.max() + 1)

    types = range(MODEL.types.count)
    by_type = {
        x: jnp.array([params[MODEL.labels(x)[k % len(MODEL.labels(x))]] for k in types])
        for x in MODEL.parameters
    }
    first = men.groupby("man", sort=False)["schooling"].first().to_numpy()
    index = [
        params[f"share[{k + 1}:const]"] + params[f"share[{k + 1}:schooling]"] * first
        for k in types[1:]
    ]
    shares = jax.nn.log_softmax(jnp.stack([0.0 * first, *index]), axis=0)
    return logsumexp(shares + jax.vmap(of_type)(by_type), axis=0).sum()


def main():
    men = read_panel(progresa.folder().parent / "careers/kw_97_data.csv")
    problem = dpsjax.Problem(MODEL, men, choice="choice", person="man")
    with jax.enable_x64():
        plain = jax.jit(jax.value_and_grad(lambda params: plain_loglik(params, men)))
        steps = (
            (lambda: jax.block_until_ready(plain(START))),
            lambda: problem.loglik_and_gradient(START),
        )
        theirs, ours = medians(*steps, rounds=3)
        (value, gradient), (own_value, own_gradient) = (step() for step in steps)
        gap = max(abs(float(gradient[x]) - own_gradient[x]) for x in START)
        print(f"Values differ by {abs(float(value) - own_value):.0e}, and gradients by {gap:.0e}.")
    print(f"Plain JAX {theirs:.2f} s, ours {1e3 * ours:.0f} ms: {theirs / ours:.0f}x", flush=True)
    start = time.perf_counter()
    fit = problem.fit(starts=8)
    print(f"A fit from 8 starts took {time.perf_counter() - start:.0f} s.", *fit.headlines())


if __name__ == "__main__":
    main()
