"""Keeps linear algebra to one thread while we work.

Its rounding depends on its threads, and a search turns rounding into other starts and maxima. And
between our small products its idle threads spin on the cores that the likelihood needs.

The limit is sure to reach every thread only with the OpenBLAS of NumPy's and SciPy's wheels. MKL is
limited in the calling thread alone, and Apple's Accelerate not at all, so the command line limits
those two by their environment variables.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401 (its library must be loaded to be found)
from threadpoolctl import ThreadpoolController

_libraries = functools.cache(ThreadpoolController)
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. The limit is the whole process's, so the last to leave lifts it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
