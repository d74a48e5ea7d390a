"""`dpsjax power`."""

from pathlib import Path
from typing import Any

from dpsjax.studies.frozen import load_rules
from dpsjax.studies.reading import words_in
from dpsjax.studies.study import Study
from evaluation import InputError, Rule, read_table
from evaluation.errors import suggestion
from reduced_form.power import Pilot, from_pilot, from_rules, minimum_detectable_effect, sample_size


def power(
    n: int | None,
    effect: float | None,
    pilot: Path | None,
    roles: dict[str, Any],
    contrast: tuple[Any, ...],
    **options: Any,
) -> None:
    if (n is None) == (effect is None):
        raise InputError("Give --n for the detectable effect, or --effect for the sample.")
    if bool(pilot) != bool(roles["outcome"]):
        raise InputError("--pilot and --outcome go together.")
    design = (
        from_pilot(read_table(pilot, names=set(words_in(roles))), **roles)._asdict()
        if pilot
        else {}
    )
    if any(contrast):
        design = _of_rules(*contrast)._asdict()
    design |= {key: value for key, value in options.items() if value is not None}
    if (design.get("cluster_size", 1) > 1) != ("icc" in design) and not (pilot or any(contrast)):
        raise InputError("--cluster-size and --icc go together.")
    people = sample_size(effect or 0, **design) if n is None else n
    found = minimum_detectable_effect(people, **design)
    size = design.get("cluster_size", 1)
    clusters = f" in {people / size:,.0f} clusters" if size > 1 else ""
    unit = "" if "std_dev" in design else " standard deviations"
    print(f"With {people:,} people{clusters}, the minimum detectable effect is {found:.4g}{unit}.")
    print("Assumed: " + ", ".join(f"{key} = {value:.4g}" for key, value in design.items()))


def _of_rules(file: Path | None, folder: Path | None, pair: list[str] | None) -> Pilot:
    if not (file and folder and pair and len(pair) == 2):
        raise InputError("A contrast needs --study, --rules, and --pair with two names.")
    frozen = load_rules(folder)
    rules = {"everyone": Rule.everyone(), "nobody": Rule.nobody(), **frozen.rules}
    for name in set(pair) - rules.keys():
        raise InputError(f"{folder} has no rule '{name}'. {suggestion(name, rules)}")
    return from_rules(rules[pair[0]], rules[pair[1]], Study(file).target(), frozen.cost)
