"""Whether intervals cover the truth in panels with holes, on data simulated without the engine.

python -m benchmarks.holes [DRAWS [CASE ...]]
python -m benchmarks.holes steps    (the time of a likelihood and its gradient)
"""

import functools
import sys

import dpsjax
from benchmarks import workers
from benchmarks.timing import medians

PEOPLE = 2000


def late(seed):
    return workers.entering_late(workers.panel(PEOPLE, seed), seed)


# Each case: the model, a function of the seed that gives its rows, and the truth.
CASES = {
    "late-entry": (workers.model(), late, workers.TRUTH),
    "late-entry-from-a-start": (workers.model(initial={"experience": 0}), late, workers.TRUTH),
    "every-second-wave": (
        workers.model(),
        lambda seed: workers.panel(PEOPLE, seed).query("age % 2 == 0"),
        workers.TRUTH,
    ),
    "missing-choices": (
        workers.model(),
        lambda seed: workers.missing(workers.panel(PEOPLE, seed), seed, "choice"),
        workers.TRUTH,
    ),
    "hidden-health": (
        workers.sickly_model(),
        lambda seed: workers.panel(PEOPLE // 2, seed, workers.SICKLY),
        workers.SICKLY,
    ),
}


def recovery(case, draws):
    """Fits start from the declared values, and not the true ones. Few starts keep it quick."""
    model, rows_of, truth = CASES[case]
    starts = 2 if case == "late-entry" else 1  # there, one ends at a lower maximum now and then

    def fit_of_draw(number):
        return dpsjax.Problem(model, rows_of(number), choice="choice", person="id").fit(
            starts=starts
        )

    return dpsjax.monte_carlo(fit_of_draw, truth, draws)


def steps():
    complete = workers.model(), lambda seed: workers.panel(PEOPLE, seed), workers.TRUTH
    for case, (model, rows_of, truth) in ({"complete": complete} | CASES).items():
        problem = dpsjax.Problem(model, rows_of(0), choice="choice", person="id")
        step = functools.partial(problem.loglik_and_gradient, truth)
        print(f"{case}: {medians(step, rounds=9, calls=(50,))[0] * 1000:.2f} ms")


if __name__ == "__main__" and sys.argv[1:] == ["steps"]:
    steps()
elif __name__ == "__main__":
    for case in sys.argv[2:] or CASES:
        found = recovery(case, int(sys.argv[1]) if sys.argv[1:] else 300)
        coverage = found.covers.mean()
        print(f"\n{case} (simulated)\n{found}")
        print(
            f"Coverage: {coverage.mean():.3f} in all, and at least {coverage.min():.3f}.",
            flush=True,
        )
