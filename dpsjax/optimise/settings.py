"""The `[estimation]` table of a study file, and the keywords of `Problem`."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from dpsjax.settings import Settings
from evaluation.errors import InputError


class EstimationSettings(Settings):
    estimator: Literal["likelihood", "hotz_miller", "npl"] = "likelihood"
    start_from: Literal["declared", "hotz_miller"] = "declared"
    starts: PositiveInt | None = None
    coarsen: bool = True
    prior: Literal["default", "none"] | float = "default"
    optimizer: Literal["newton", "optax", "jaxopt"] = "newton"
    errors: Literal["sandwich", "hessian", "outer_product"] = "sandwich"
    start: dict[str, float] = {}
    fixed: dict[str, float] = {}
    bounds: dict[str, tuple[Any, Any]] = {}
    seed: int = Field(default=0, ge=0)

    @field_validator("prior", mode="before")
    @classmethod
    def _word_or_deviation(cls, given: Any) -> Any:
        given = "none" if given is None else given
        is_number = isinstance(given, int | float) and not isinstance(given, bool)
        if given not in ("default", "none") and not (is_number and given > 0):
            raise InputError('give "default", "none", or a positive standard deviation')
        return given

    @field_validator("bounds")
    @classmethod
    def _pairs_of_numbers(cls, bounds: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
        for name, pair in bounds.items():
            if not all(end is None or isinstance(end, int | float) for end in pair):
                raise InputError(f"the bounds of '{name}' must be two numbers, such as [0, inf]")
        return bounds
