"""When Newton's steps toward a fixed point should stop. The arrays are NumPy's or JAX's."""

from typing import Any, NamedTuple

SETTLED = 1e-8  # a step, as a share of the values
LARGEST = 100  # choices turn on differences, so values beyond this excuse no larger step
ROUNDING = 1e-14  # a residual, as a share of the values, that no step can lower
MOST_SETBACKS = 80


class Progress(NamedTuple):
    """With valid probabilities every step but the first raises the values, so they must settle.

    That usually takes about ten steps, but news of a distant prize may travel only a state a step.
    So only the steps that lower a value are few.
    """

    unsettled: Any = True  # values that are NaN count as settled
    steps: Any = 0
    setbacks: Any = 0

    def after(self, residual: Any, step: Any, values: Any) -> "Progress":
        """The step answered the residual, and led to the values."""
        size, miss = abs(values).max(), abs(residual).max()
        moved = abs(step).max() > SETTLED * (1 + size.clip(max=LARGEST))
        fell = residual.min() < -0.01 * miss
        return Progress(moved & (miss > ROUNDING * size), self.steps + 1, self.setbacks + fell)

    def goes_on(self, states: int) -> Any:
        patient = (self.setbacks < MOST_SETBACKS) & (self.steps < MOST_SETBACKS + states)
        return self.unsettled & patient
