"""A million distinct children on a GPU, beside plain JAX on as many as it can hold.

python -m benchmarks.gpu
"""

import jax
import numpy as np

from benchmarks.speed import distinct_children, our_step, plain_step, seconds, show

MILLION = 1_000_000


def median_seconds(step):
    step()
    return np.median([seconds(step) for _ in range(30)])


def main():
    device = jax.devices()[0]
    children = distinct_children(MILLION)
    step = our_step(children)
    ours = median_seconds(step)
    peak = device.memory_stats()["peak_bytes_in_use"] / 2**30
    print(f"{device.device_kind}: {ours * 1e3:.2f} ms for a million children, {peak:.2f} GiB on it")
    count = MILLION
    while True:
        try:
            plain = plain_step(children.iloc[:count])
            took = median_seconds(plain)
            break
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            count //= 2
    np.testing.assert_allclose(our_step(children.iloc[:count])()[0], plain()[0], rtol=1e-9)
    show(f"A million children (plain scaled from {count:,})", took * MILLION / count, ours, 10)


if __name__ == "__main__":
    main()
