"""How the tree engine is compiled: by numba, kept on disk, and free of Python's lock.

numba notices only changes to a function's own file. After editing a function that another file
calls, delete this folder's `__pycache__`.
"""

from typing import Any

from numba import njit

compiled: Any = njit(nogil=True, cache=True, error_model="numpy")
inlined: Any = njit(inline="always", error_model="numpy")
