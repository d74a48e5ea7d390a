"""All that is tuned for a GPU, in one command.

    python -m benchmarks.gpu [CHILDREN]

A million distinct children beside plain JAX on as many as it can hold; a default fit and a
bootstrap on PROGRESA, with and without batches; and a kernel regression.
"""

import sys
import tempfile
from unittest import mock

import jax
import numpy as np

import dpsjax
from benchmarks import kernel, progresa
from benchmarks.speed import distinct_children, our_step, plain_step, show
from benchmarks.timing import medians, timed
from dpsjax.layout import tiles


def beside_plain(total):
    children, count = distinct_children(total), total
    (ours,) = medians(our_step(children), rounds=30)
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", np.nan) / 2**30
    print(f"{total:,} children: {ours * 1e3:.2f} ms, {peak:.2f} GiB on the first device")
    while True:
        try:
            plain = plain_step(children.iloc[:count])
            (took,) = medians(plain, rounds=10)
            break
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            count //= 2
    np.testing.assert_allclose(our_step(children.iloc[:count])()[0], plain()[0], rtol=1e-9)
    show(f"The same (plain scaled from {count:,})", took * total / count, ours, 10)


def starts_and_draws(together):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(tiles, "MOST_TOGETHER", together),
    ):
        problem = progresa.problem(folder)
        fit, cold = timed(problem.fit)
        warm, draws = timed(problem.fit)[1], timed(dpsjax.bootstrap, problem, fit)[1]
    print(
        f"Batches of up to {together}: a fit {cold:.1f} s and again {warm:.1f} s, 200 draws "
        f"{draws:.1f} s; log-likelihood {fit.loglik:.3f}, mean effect {fit.mean_effect:.5f}"
    )


if __name__ == "__main__":
    print(jax.local_devices()[0].device_kind, "x", jax.local_device_count())
    beside_plain(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    for together in (tiles.MOST_TOGETHER, 1):
        starts_and_draws(together)
    kernel.large()
