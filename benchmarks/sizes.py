"""Whole commands on PROGRESA, and on ten copies of it as further villages: time and peak memory.

python -m benchmarks.sizes
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks import progresa

STUDY = Path(__file__).with_name("seven-states.toml").read_text(encoding="utf-8")
ONE_TARGET = """where = "state == 'Veracruz'"\nholdout = 0.5\n[reference]\npath = "children.csv"
where = "state != 'Veracruz'"\ncontext_means = ["enrolled_1997"]"""
COMMANDS = {
    "fit, one start": "fit fit.toml",
    "study: strata, forest, tree": "study study.toml --methods age_sex,forest",
    "effect": "effect children.csv --outcome enrolled --treatment treated --cluster village "
    "--controls age,male,head_*,*_1997,*_km",
}


def write_inputs(folder, copies):
    children = progresa.children()
    shifted = (
        children.assign(
            child=children.child + 10**5 * n,
            village=children.village + 10**6 * n,
            secondary_km=children.secondary_km + n / 100,
        )
        for n in range(copies)
    )
    pd.concat(shifted).to_csv(folder / "children.csv", index=False)
    fit = progresa.STUDY.replace("simulated-mexico", "children") + "[estimation]\nstarts = 1\n"
    (folder / "fit.toml").write_text(fit)
    study = STUDY.replace('context = "state"\n', "").replace("holdout = 0.5", ONE_TARGET)
    (folder / "study.toml").write_text(study)


def measured(arguments, folder):
    start, command = time.perf_counter(), [sys.executable, "-m", "dpsjax", *arguments.split()]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"


if __name__ == "__main__":
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), copies)
            for name, arguments in COMMANDS.items():
                print(f"{copies} x, {name}: {measured(arguments, folder)}", flush=True)
