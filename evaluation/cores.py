"""How many cores we may use, and how many of them are busy. All three packages share the count."""

import numbers
import os
import threading
from contextlib import ExitStack

import scipy.linalg  # noqa: F401 (its library must be loaded to be limited)
from threadpoolctl import ThreadpoolController

from evaluation.errors import InputError

SETTING = "DPSJAX_CORES"

_limit: int | None = None
_libraries = ExitStack()  # holds the limit on their threads


def available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    return min(available(), _limit) if _limit else available()


def set_cores(count: int | None) -> ExitStack:
    """Use at most this many cores from now on, in the whole process. `None` lifts the limit.

    As `with set_cores(2):`, the limit lasts to the end of the block. The environment variable
    `DPSJAX_CORES` sets the first limit.
    """
    global _limit
    whole = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if count is not None and not (whole and count >= 1):
        raise InputError(f"The number of cores is {count!r}. Give 1 or more, or None for all.")
    afterwards = ExitStack()
    afterwards.callback(set_cores, _limit)
    _limit = count and int(count)
    _libraries.close()
    if count:
        every = ThreadpoolController()
        above = [x["filepath"] for x in every.info() if x["num_threads"] > count]
        _libraries.enter_context(every.select(filepath=above).limit(limits=_limit))
    return afterwards


class _Spare:
    """The cores beside the caller's own."""

    def __init__(self) -> None:
        self.taken, self._lock = 0, threading.Lock()

    def take(self, wanted: int, out_of: int) -> int:
        with self._lock:
            count = max(0, min(wanted, out_of - 1 - self.taken))
            self.taken += count
        return count

    def give_back(self, count: int) -> None:
        with self._lock:
            self.taken -= count


spare = _Spare()

if _given := os.environ.get(SETTING, "").strip():
    if not (_given.isdecimal() and int(_given)):
        raise InputError(f"{SETTING} is '{_given}'. Set it to a number of cores, or unset it.")
    set_cores(int(_given))
