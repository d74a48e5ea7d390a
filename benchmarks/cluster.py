"""PROGRESA on a Dask cluster beside this machine's threads: the times, and whether numbers agree.

    python -m benchmarks.cluster [ADDRESS]

Without an address it starts a cluster here, with one process for each core.
"""

import json
import sys
import tempfile
from pathlib import Path

from distributed import Client

import dpsjax
from benchmarks import progresa
from benchmarks.timing import timed


def starts(folder, scheduler):
    return progresa.problem(folder).fit(seed=1, scheduler=scheduler).optima


def draws(folder, scheduler):
    problem = progresa.problem(folder)
    return dpsjax.bootstrap(problem, problem.fit(starts=8), 100, scheduler=scheduler).draws.to_csv()


def contexts(folder, scheduler):
    text = Path(__file__).with_name("seven-states.toml").read_text(encoding="utf-8")
    for name in ("children.csv", "pass_rates.csv"):
        text = text.replace(json.dumps(name), json.dumps(str(progresa.folder() / name)))
    (file := Path(folder, "study.toml")).write_text(text, encoding="utf-8")
    found = dpsjax.run_study(file, Path(folder, "out"), scheduler=scheduler)
    print(found.comparison)
    return dpsjax.load_results(Path(folder, "out")), [x.sha256 for x in found.contexts.values()]


if __name__ == "__main__":
    here = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(sys.argv[1]) if sys.argv[1:] else Client(**here) as client:
        for work in (starts, draws, contexts):
            with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
                (local, took), (remote, there) = (
                    timed(work, first, None),
                    timed(work, second, client),
                )
            verdict = "identical" if local == remote else "DIFFERENT"
            print(
                f"{work.__name__}: {took:.0f} s here, {there:.0f} s on Dask, {verdict}", flush=True
            )
