"""`dpsjax power`."""

import sys
from pathlib import Path
from typing import Any

from dpsjax.commands.table import Table
from dpsjax.studies.frozen import load_rules
from dpsjax.studies.preparing import filtered
from dpsjax.studies.reading import words_in
from dpsjax.studies.study import Study
from evaluation import InputError, Rule
from evaluation.errors import suggestion
from reduced_form.power import from_pilot, from_rules, minimum_detectable_effect, sample_size

TYPICAL_CV = 0.7  # to show what unequal clusters would cost


def power(
    n: int | None,
    effect: float | None,
    pilot: Path | None,
    roles: dict[str, Any],
    reading: dict[str, Any],
    contrast: tuple[Any, ...],
    **options: Any,
) -> None:
    if (n is None) == (effect is None):
        raise InputError("Give --n for the detectable effect, or --effect for the sample.")
    if bool(pilot) != bool(roles["outcome"]):
        raise InputError("--pilot and --outcome go together.")
    if pilot and any(contrast):
        raise InputError("Give either --pilot, or --study, --rules and --pair.")
    if not pilot and (name := next((x for x, given in (roles | reading).items() if given), None)):
        raise InputError(f"--{name.replace('_', '-')} describes a pilot, so it needs --pilot.")
    given = {key: value for key, value in options.items() if value is not None}
    design = {"share_treated": 0.5}
    if pilot:
        design |= _of_pilot(pilot, reading=reading, **roles)
    elif any(contrast):
        design |= _of_rules(*contrast)
    elif (given.get("cluster_size", 1) > 1) != ("icc" in given):
        raise InputError("--cluster-size and --icc go together.")
    elif "cluster_cv" in given and "icc" not in given:
        raise InputError("--cluster-cv needs --cluster-size and --icc.")
    design |= given
    print(_finding(n, effect, design))
    if pilot:
        print("That counts everyone in all of the pilot's arms, with or without an outcome.")
    shown = [(key, value) for key, value in design.items() if value or key != "stratum_size"]
    print("Assumed: " + ", ".join(f"{key} = {value:.4g}" for key, value in shown))
    if "icc" in given and "cluster_cv" not in design and not any(contrast):
        print(
            "That is for clusters of equal size. Villages and schools seldom are: give "
            f"--cluster-cv, their standard deviation in size over their mean. Were it {TYPICAL_CV}:"
        )
        print(_finding(n, effect, design | {"cluster_cv": TYPICAL_CV}))


def _finding(n: int | None, effect: float | None, design: dict[str, float]) -> str:
    people = sample_size(effect or 0, **design) if n is None else n
    found = minimum_detectable_effect(people, **design)
    size = design.get("cluster_size", 1)
    clusters = f" in {people / size:,.0f} clusters" if size > 1 else ""
    unit = "" if "std_dev" in design else " standard deviations"
    return f"With {people:,} people{clusters}, the minimum detectable effect is {found:.4g}{unit}."


def _of_pilot(path: Path, where: list[str], reading: Any, **roles: Any) -> dict[str, float]:
    """Notes go to the error stream, so that the finding stays the first line of output."""
    table = Table(path, reading, set(words_in([roles, where])), roles)
    found = from_pilot(filtered(table.frame, where, table.notes), **roles)._asdict()
    for note in table.notes:
        print(f"Note: {note}", file=sys.stderr)
    return found


def _of_rules(file: Path | None, folder: Path | None, pair: list[str] | None) -> dict[str, float]:
    if not (file and folder and pair and len(pair) == 2):
        raise InputError("A contrast needs --study, --rules, and --pair with two names.")
    frozen, study = load_rules(folder), Study(file)
    rules = {"everyone": Rule.everyone(), "nobody": Rule.nobody(), **frozen.rules}
    for name in set(pair) - rules.keys():
        raise InputError(f"{folder} has no rule '{name}'. {suggestion(name, rules)}")
    left, right = rules[pair[0]], rules[pair[1]]
    estimator = study.file.evaluation.estimator
    return from_rules(left, right, study.target(), frozen.cost, estimator=estimator)._asdict()
