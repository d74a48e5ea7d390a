"""The commands. Each gives the arguments that follow `dpsjax`; those that write get an `--out`."""

import functools
import subprocess
import sys

from benchmarks.sweep import inputs
from benchmarks.sweep.case import case

command = functools.partial(case, command=True)
ROLES = ["--outcome", "y", "--treatment", "treated", "--cluster", "cluster", "--controls", "x*"]
STUDIES = (1000, 10_000, 100_000)


@command("calls", (1,))
def dpsjax_help(_):
    return ["--help"]


@command("calls", (1,))
def dpsjax_power(_):
    return ["power", "--n", 2000]


@command()
def dpsjax_power_from_pilot(count):
    return ["power", "--effect", 0.1, "--pilot", inputs.trial_file(count), *ROLES]


@command()
def dpsjax_effect(count):
    return ["effect", inputs.trial_file(count), *ROLES, "--out"]


@command()
def dpsjax_fit(count):
    return ["fit", inputs.fit_file(count), "--out"]


@command(sizes=(300, 3000))
def dpsjax_fit_bootstrap(count):
    return ["fit", inputs.fit_file(count), "--bootstrap", 50, "--out"]


@command(sizes=(300, 30_000))
def dpsjax_design(count):
    return ["design", inputs.fit_file(count), "--fit", inputs.saved_fit(), "--out"]


@command(sizes=(10_000,))
def dpsjax_demo(count):
    return ["demo", "--children", count, "--out"]


@command(sizes=STUDIES)
def dpsjax_study(count):
    return ["study", inputs.study_file(count), "--out"]


@command(sizes=STUDIES)
def dpsjax_recommend(count):
    return ["recommend", inputs.study_file(count), "--methods", "age_sex,forest", "--out"]


@command(sizes=STUDIES)
def dpsjax_evaluate(count):
    rules = inputs.folder() / f"rules-{count}"
    recommend = [sys.executable, "-m", "dpsjax", *dpsjax_recommend(count), rules]
    subprocess.run(recommend, check=True, capture_output=True)
    return ["evaluate", inputs.study_file(count), "--rules", rules, "--out"]
