"""Ids and categories as keys that match between files, and random draws that depend on them."""

import hashlib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

WHOLE_NUMBER = r"^(-?)0*(\d+?)(\.0*)?$"
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def keys(values: pd.Series | pd.Index) -> np.ndarray:
    """Text that survives a spreadsheet: 7, 7.0 and "007" are one key. A gap is the empty text."""
    codes, distinct = pd.factorize(values)
    text = pd.Series([str(int(x) if isinstance(x, bool) else x) for x in distinct.tolist()])
    if distinct.dtype.kind == "M":
        text = text.astype(str).str.removesuffix(" 00:00:00")
    text = text.astype(str).str.strip().str.replace(WHOLE_NUMBER, r"\1\2", regex=True)
    return np.append(text.to_numpy(dtype=object), "")[codes]


def is_number(key: str) -> bool:
    return bool(NUMBER.fullmatch(key))


def folded(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def lottery(names: Iterable[str], seed: int, purpose: str) -> np.ndarray:
    """A random number for each key, whatever the other keys and their order."""
    salt = f"{purpose} {seed} "
    tickets = (hashlib.blake2b((salt + name).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(tickets), dtype="<u8")


def folds(units: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. A unit's rows stay together, and each group is dealt over all folds."""
    codes, names = pd.factorize(units)
    group = pd.Series(groups).groupby(codes).max().to_numpy()
    order = np.lexsort((lottery(names, seed, "folds"), group))
    return (np.argsort(order) % count)[codes]
