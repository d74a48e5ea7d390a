"""Prints what the engine gives when JAX has virtual devices: python -m tests.devices KIND COUNT"""

import json
import sys

import jax
import numpy as np

import dpsjax
from dpsjax.report.output import describe_run
from dpsjax.runtime import batching, devices
from dpsjax.solver import solver
from tests import careers, logit

SMALL_TILES = devices.Sizes(1200, 4, 0)


def in_many_tiles():
    problem = dpsjax.Problem(careers.model(), careers.people(500), choice="choice")
    fit = problem.fit(starts=2, prior=2)
    found = {
        "fit": [fit.loglik, *fit.theta, *fit.std_errors.values()],
        "predictions": fit.predict(tables={"bonus": np.ones(5)}),
        "totals": fit.counterfactual(std_errors=False).totals["value"],
    }
    return problem._likelihood, found


def in_batches():
    problem = dpsjax.Problem(logit.model(), logit.people(), choice="y", cluster="group")
    fit = problem.fit(starts=8)
    X = np.random.default_rng(0).normal(size=(300, 2))
    smoother = dpsjax.KernelRegression(bandwidths=[0.3, 0.5]).fit(X, np.sin(X[:, 0]))
    return {
        "starts": fit.theta,
        "draws": dpsjax.bootstrap(problem, fit, 24).draws,
        "kernel": [smoother.cv_error_, *smoother.predict(X[:5])],
    }


def sharded():
    solver.sizes_for_device = lambda: SMALL_TILES
    used, found = in_many_tiles()
    found["device"] = describe_run("fit", 0, [], False)["device"]
    found["shards"] = [x.device.id for x in used.runner.tiles[0].choice.addressable_shards]
    return found | {"tiles": used.tiling.count}


def as_on_a_gpu():
    """The tiles, batches and threads that a GPU gets, run by the CPU."""
    jax.default_backend, waiting, run_next = lambda: "gpu", [], batching.Batcher._run_next
    batching.Batcher._run_next = lambda self: (waiting.append(len(self._waiting)), run_next(self))
    return in_batches() | {"largest_batch": max(waiting)}


def in_parallel_chains():
    """As NumPyro runs them, on fewer devices than hold the tiles."""
    solver.sizes_for_device = lambda: SMALL_TILES
    problem = dpsjax.Problem(careers.model(), careers.people(500), choice="choice")
    chains = [careers.PARAMS, careers.PARAMS | {"pay": 0.2}]
    with jax.enable_x64():
        stacked = jax.tree.map(lambda *x: np.array(x), *chains)
        values, gradients = jax.pmap(jax.value_and_grad(problem.loglik_function))(stacked)
    expected = [(x, gradient["pay"]) for x, gradient in map(problem.loglik_and_gradient, chains)]
    mapped = np.column_stack([values, gradients["pay"]])
    return {"mapped": mapped, "expected": expected, "tiles": problem._likelihood.tiling.count}


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
    found = globals()[sys.argv[1]]()
    print(json.dumps({name: np.asarray(each).tolist() for name, each in found.items()}))
