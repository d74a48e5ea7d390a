"""A feature to time, and the size of its job."""

from collections.abc import Callable
from typing import NamedTuple

ROWS = (300, 30_000, 1_000_000)
CASES = {}


class Case(NamedTuple):
    prepare: Callable  # from a size to a function to time, or to a command's arguments
    unit: str
    sizes: tuple[int, ...]
    power: int  # the job is the size to this power
    command: bool


def case(unit="rows", sizes=ROWS, power=1, command=False):
    def register(prepare):
        CASES[prepare.__name__] = Case(prepare, unit, sizes, power, command)
        return prepare

    return register
