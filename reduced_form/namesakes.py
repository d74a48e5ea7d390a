"""Finds a user's own `evaluation.py`, which would hide the package that this one builds on.

`dpsjax.namesakes` does the same. They can share no code, as its home might be the hidden package.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

NAME = "evaluation"


def refuse_namesake() -> None:
    """It only looks for it, so the user's file is not run."""
    spec = sys.modules[NAME].__spec__ if sys.modules.get(NAME) else find_spec(NAME)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    found = Path(place) if places and (place := next(iter(places))) else None
    if found and found.resolve() != (Path(__file__).parents[1] / NAME).resolve():
        raise ImportError(
            f"{found} hides the package '{NAME}' that comes with dpsjax. Rename it, such as to "
            f"my_{found.name}, or move it to another folder.",
            name=NAME,
            path=str(found),
        )
