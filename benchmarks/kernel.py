"""Choosing bandwidths beside R's np, for simulated enrolment on an offer, an income and sex.

    python -m benchmarks.kernel

No two rows tie. np gets one start; we run our default of four, and then one.
"""

import functools

import numpy as np
import pandas as pd
from scipy.special import expit

import dpsjax
from benchmarks.peers_in_r import run_r
from benchmarks.timing import medians, timed

NP = """
suppressMessages(library(np)); options(np.messages = FALSE)
x <- data.frame(rows$offer, rows$income, factor(rows$male))
seconds <- system.time(found <- npregbw(xdat = x, ydat = rows$y, regtype = "{kind}", nmulti = 1))
cat(seconds[["elapsed"]], format(found$fval, digits = 15))
"""


def children(count):
    generator = np.random.default_rng(1)
    offer, income = generator.lognormal([[0], [1]], [[0.4], [0.5]], (2, count))
    male = generator.integers(2, size=count)
    y = generator.binomial(1, expit(3 - 2.5 * offer + 0.2 * income + 0.3 * male))
    return pd.DataFrame({"offer": offer, "income": income, "male": male, "y": y})


def main():
    rows = children(2000)
    for degree, kind in enumerate(["lc", "ll"]):
        fits = [dpsjax.KernelRegression("ccu", degree, starts=starts) for starts in (4, 1)]
        four, one = medians(*(functools.partial(x.fit, rows.iloc[:, :3], rows.y) for x in fits))
        print(f"2,000 rows, degree {degree}: {four:.2f} s; one start {one:.2f} s", flush=True)
        if peer := run_r(NP.format(kind=kind), rows=rows):
            print(
                f"  np {peer[0]:.1f} s: {peer[0] / four:.0f}x and {peer[0] / one:.0f}x; our error "
                f"less its: {fits[0].cv_error_ - peer[1]:.1e}, {fits[1].cv_error_ - peer[1]:.1e}"
            )


def large():
    rows = children(30_000)
    seconds = timed(dpsjax.KernelRegression("ccu").fit, rows.iloc[:, :3], rows.y)[1]
    print(f"Kernel bandwidths for 30,000 rows, degree 0, with compiling: {seconds:.1f} s")


if __name__ == "__main__":
    main()
    large()
