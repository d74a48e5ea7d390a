"""Writing files: whole or not at all, and in forms that other programs read safely."""

import json
import math
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evaluation.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
