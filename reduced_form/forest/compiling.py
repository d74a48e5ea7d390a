"""How the tree engine is compiled: by numba, kept on disk if it can be, and free of Python's lock.

numba notices only changes to a function's own file. After editing a function that another file
calls, delete this folder's `__pycache__`.
"""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

inlined: Any = njit(inline="always", error_model="numpy")


class _Cache(FunctionCache):
    """numba's own ends the run if an entry is cut off or the disk is full."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (EOFError, OSError, UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(EOFError, OSError, UnpicklingError):
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Any:
    dispatcher: Any = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles
        dispatcher._cache = _Cache(function)  # as `cache=True` does
    return dispatcher
