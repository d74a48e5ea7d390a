"""Writing files: whole or not at all, and in forms that other programs read safely."""

import itertools
import json
import math
import os
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evaluation.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
DEVICES = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(?=\.|$)")  # Windows keeps these
LONGEST_STEM, LONGEST_IN_BYTES = 100, 200  # most systems allow a name 255 bytes


def write_whole(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)


def file_stem(name: str) -> str:
    """A name for a file or folder that any system allows, with or without an extension."""
    stem = re.sub(r"[^\w .-]|^\.", "_", name.replace(":", "."))[:LONGEST_STEM]
    stem = stem.encode()[:LONGEST_IN_BYTES].decode(errors="ignore")
    if DEVICES.match(stem):
        stem = f"_{stem}"
    return re.sub(r"[. ]$|^$", "_", stem)  # Windows drops a last dot or space


def unused_name(folder: Path, name: str) -> str:
    """`name`, or else the first of `name-2`, `name-3` and so on that the folder lacks."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if not os.path.lexists(folder / each))


def strict_json(content: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(content), indent=1, allow_nan=False) + "\n"


def spreadsheet_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula starts with an apostrophe."""

    def inert(value: Any) -> Any:
        return "'" + value if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value

    safe = frame.apply(lambda values: values if values.dtype.kind in "biuf" else values.map(inert))
    return safe.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def refuse_newer(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(
            f"{path} has format {found}, and this dpsjax reads up to {newest}. Upgrade dpsjax."
        )
