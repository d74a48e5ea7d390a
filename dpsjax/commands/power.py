"""`dpsjax power`."""

from pathlib import Path
from typing import Any

from dpsjax.studies.reading import words_in
from evaluation import InputError, read_table
from reduced_form.power import from_pilot, minimum_detectable_effect, sample_size


def power(
    n: int | None, effect: float | None, pilot: Path | None, roles: dict[str, Any], **options: Any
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
    design |= {key: value for key, value in options.items() if value is not None}
    if (design.get("cluster_size", 1) > 1) != ("icc" in design) and not pilot:
        raise InputError("--cluster-size and --icc go together.")
    people = sample_size(effect or 0, **design) if n is None else n
    found = minimum_detectable_effect(people, **design)
    size = design.get("cluster_size", 1)
    clusters = f" in {people / size:,.0f} clusters" if size > 1 else ""
    unit = "" if "std_dev" in design else " standard deviations"
    print(f"With {people:,} people{clusters}, the minimum detectable effect is {found:.4g}{unit}.")
    print("Assumed: " + ", ".join(f"{key} = {value:.4g}" for key, value in design.items()))
