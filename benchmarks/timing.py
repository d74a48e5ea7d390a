"""Times rivals side by side."""

import statistics
import time


def medians(*functions, rounds=5):
    """Seconds for each, in alternating rounds, after one call to warm up."""
    times = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, taken in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]
