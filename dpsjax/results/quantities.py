"""A specification's own quantities: at each maximum, and with their standard errors."""

from dataclasses import replace

import numpy as np

from dpsjax.optimise.estimate import Optimum
from dpsjax.results.fit import Fit

STEP = 1e-3  # of a parameter's standard error, for a numerical derivative


def completed(fit: Fit) -> Fit:
    """With all that its specification adds to the estimates."""
    fit = with_quantity_errors(with_quantities(fit))
    warnings = fit.warnings + fit.specification.warnings(fit)
    return replace(fit, estimate=replace(fit.estimate, warnings=warnings))


def with_quantities(fit: Fit) -> Fit:
    def measured(optima: list[Optimum]) -> list[Optimum]:
        return [replace(each, quantities=_at(fit, each)) for each in optima]

    optima, others = measured(fit.optima), measured(fit.estimate.other_priors)
    return replace(fit, estimate=replace(fit.estimate, optima=optima, other_priors=others))


def with_quantity_errors(fit: Fit) -> Fit:
    errors = fit.specification.quantity_errors(fit)
    errors = _by_differences(fit) if errors is None else errors
    return replace(fit, estimate=replace(fit.estimate, quantity_errors=dict(errors)))


def _at(fit: Fit, optimum: Optimum) -> dict[str, float]:
    return {name: float(x) for name, x in fit.specification.quantities(fit.at(optimum)).items()}


def _by_differences(fit: Fit) -> dict[str, float | None]:
    best, uncertainty = fit.optima[0], fit.estimate.uncertainty
    if not best.quantities:
        return {}
    # Along a direction that the data leave open, a quantity may still be known, or may not.
    sizes = np.sqrt(np.diag(uncertainty.covariance)) + np.abs(uncertainty.flat).sum(axis=0) / 100
    gradients = np.zeros((len(best.quantities), len(sizes)))
    for at, (name, value) in enumerate(best.params.items()):
        if step := STEP * sizes[at]:
            low, high = (
                _at(fit, replace(best, params=best.params | {name: value + x}))
                for x in (-step, step)
            )
            gradients[:, at] = [(high[x] - low[x]) / (2 * step) for x in best.quantities]
    found = fit.std_errors_of(lambda x: list(_at(x, best).values()), gradients)
    errors = zip(best.quantities, found, strict=True)
    return {name: float(error) if error > 0 else None for name, error in errors}
