"""Time, compile time and peak memory of every feature, on simulated inputs of several sizes.

    python -m benchmarks.sweep [PATTERN ...] [--most SIZE]

Each case and size has its own process. Cold is the first call, or a command with empty caches; warm
is a repeat, skipped where cold took over a minute. Growth is the exponent of time in the job,
between the two largest sizes. A feature outgrows its job if that exceeds 1.15, which allows for
a sort's logarithm.
"""

import argparse
import fnmatch
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import timing
from benchmarks.sweep import commands, lighter, structural  # noqa: F401 (they fill CASES)
from benchmarks.sweep.case import CASES

STEEPEST, LONG = 1.15, 60
MARK = "\n--- timed ---\n"
HEADER = "| Feature | Size | Cold | Compiling | Warm | Peak GiB | Busy cores | Growth |"


def call_here(name, size):
    function = CASES[name].prepare(size)
    print(MARK, file=sys.stderr)
    used = time.process_time()
    cold = timing.timed(function)[1]
    cores, times = (time.process_time() - used) / cold, []
    print(MARK, file=sys.stderr)
    while cold < LONG and sum(times) < 1:
        used = time.process_time()
        times.append(timing.timed(function)[1])
        cores = (time.process_time() - used) / times[-1]
    warm = sorted(times)[len(times) // 2] if times else None
    print(MARK, json.dumps([cold, warm, timing.peak_gib(), cores]), MARK, file=sys.stderr)


def measured(name, size):
    """Seconds cold, compiling and warm; peak memory; and busy cores."""
    with tempfile.TemporaryDirectory() as scratch:

        def run(*arguments):
            return timing.python(*arguments, caches=scratch, JAX_LOG_COMPILES="1")

        if not CASES[name].command:
            log = run("-m", __package__, "--here", name, size).output.split(MARK)
            cold, *rest = json.loads(log[3])
            return cold, timing.compile_seconds(log[1]), *rest
        given = CASES[name].prepare(size)

        def command(out):
            return run("-m", "dpsjax", *given, *[Path(scratch, out)] * (given[-1] == "--out"))

        cold = command("cold")
        warm = command("warm") if cold.seconds < LONG else None
        compiling = timing.compile_seconds(cold.output)
        return cold.seconds, compiling, warm and warm.seconds, cold.gib, (warm or cold).cores


def shown(seconds):
    if not seconds:
        return ""
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def sweep(name, most):
    """Prints a row for each size, and returns the last growth."""
    case, before, growth = CASES[name], None, math.nan
    for size in (size for size in case.sizes if size <= most):
        cold, compiling, warm, gib, cores = measured(name, size)
        if before:
            ratio = warm / before[2] if warm and before[2] else cold / (before[2] or before[1])
            growth = math.log(ratio) / (case.power * math.log(size / before[0]))
        cells = [name, f"{size:,} {case.unit}", *map(shown, (cold, compiling, warm))]
        cells += [f"{gib:.2f}", f"{cores:.1f}", f"{growth:.2f}" if before else ""]
        print(f"| {' | '.join(cells)} |", flush=True)
        before = size, cold, warm
    return growth


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help=", ".join(CASES))
    parser.add_argument("--most", type=int, default=math.inf, help="skip larger sizes")
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return call_here(options.here[0], int(options.here[1]))
    names = [x for x in CASES if any(fnmatch.fnmatch(x, each) for each in options.patterns)]
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("SWEEP_FOLDER", folder)
        steep = [name for name in names if sweep(name, options.most) > STEEPEST]
    sys.exit(f"These outgrow their jobs: {', '.join(steep)}" if steep else 0)


if __name__ == "__main__":
    main()
