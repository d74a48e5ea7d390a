"""Finds a user's own `evaluation.py` or `reduced_form.py`, which would hide our package."""

import sys
from importlib.util import find_spec
from pathlib import Path


def refuse_namesakes() -> None:
    """It only looks for them, so the user's file is not run."""
    for name in ("evaluation", "reduced_form"):
        found = _location(name)
        if found and found.resolve() != (Path(__file__).parents[1] / name).resolve():
            message = (
                f"{found} hides the package '{name}' that comes with dpsjax. Rename it, such as "
                f"to my_{found.name}, or move it to another folder."
            )
            if _is_command_line():
                print(f"Error: {message}", file=sys.stderr)
                raise SystemExit(2)
            raise ImportError(message, name=name, path=str(found))


def _location(name: str) -> Path | None:
    spec = sys.modules[name].__spec__ if sys.modules.get(name) else find_spec(name)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return Path(place) if places and (place := next(iter(places))) else None


def _is_command_line() -> bool:
    """While `python -m` imports a package, the program's name is "-m"."""
    program = sys.argv[0] if sys.argv else ""
    return Path(program).name in ("dpsjax", "dpsjax.exe") or (
        program == "-m" and sys.orig_argv[-len(sys.argv)] == "dpsjax"
    )
