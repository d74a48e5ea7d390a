"""Times functions side by side, and whole processes."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

COMPILING = re.compile(r"Finished (?:XLA compilation|jaxpr to MLIR).* in ([\d.e-]+) sec")


class Run(NamedTuple):
    seconds: float
    cores: float  # how many were busy, on average
    gib: float
    output: str  # both streams


def timed(function, *arguments):
    """The result, and its seconds."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def medians(*functions, rounds=5, calls=None):
    """Seconds for each, in alternating rounds of so many calls, after one call to warm up."""
    times = [[] for _ in functions]
    for function in functions:
        function()
    for _ in range(rounds):
        for function, count, taken in zip(functions, calls or [1] * len(times), times, strict=True):
            taken += [timed(function)[1] for _ in range(count)]
    return list(map(statistics.median, times))


def peak_gib(usage=None):
    import resource  # Windows has none, and the tests import this module

    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def python(*arguments, caches, **environment):
    """Runs Python, with all compiled code kept in the folder `caches`."""
    places = dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(caches))
    inherited = {x: y for x, y in os.environ.items() if x != "JAX_COMPILATION_CACHE_DIR"}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=inherited | places | environment,
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        raise RuntimeError(f"{arguments} failed:\n{output[-3000:]}")
    return Run(seconds, (usage.ru_utime + usage.ru_stime) / seconds, peak_gib(usage), output)


def compile_seconds(log):
    """From what JAX prints under JAX_LOG_COMPILES."""
    return sum(map(float, COMPILING.findall(log)))
