"""Rust's group 4 beside econirl's nested fixed point: a warm fit from the table, with errors.

python -m benchmarks.buses
"""

import functools
import importlib.util

import pandas as pd

from benchmarks import progresa
from benchmarks.timing import medians
from examples.bus_engines import estimate


def econirl_fit(buses):
    from econirl import NFXP
    from econirl.datasets import rust_bus_reward_spec

    peer = NFXP(n_states=90, discount=0.9999, utility=rust_bus_reward_spec(90))
    return peer.fit(buses, state="mileage_bin", action="replaced", id="bus")


def main():
    buses = pd.read_csv(progresa.folder().parent / "bus-engines/buses.csv").query("group == 4")
    known = functools.partial(estimate, buses, first_stage_errors=False)  # as the peer's errors are
    ours = known, functools.partial(known, starts=1), functools.partial(estimate, buses)
    default, one, whole = medians(*ours, rounds=15)
    print(f"ours: {1e3 * default:.0f} ms with default starts, {1e3 * one:.0f} ms with one")
    print(f"with errors that allow for the first stage: {1e3 * whole:.0f} ms", flush=True)
    if importlib.util.find_spec("econirl"):
        (peer,) = medians(functools.partial(econirl_fit, buses), rounds=1)
        print(f"econirl, one start: {peer:.1f} s, {peer / default:.0f}x and {peer / one:.0f}x")


if __name__ == "__main__":
    main()
