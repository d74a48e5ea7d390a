"""The base of every table of settings, whether it comes from a study file or from Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import pydantic

from evaluation.errors import InputError, suggestion

Names = Annotated[
    tuple[str, ...], pydantic.BeforeValidator(lambda x: (x,) if isinstance(x, str) else x)
]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise InputError(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}")
        return given


@contextmanager
def plain_errors(source: str, *within: str) -> Iterator[None]:
    """Turns pydantic's report into one sentence that names the key."""
    try:
        yield
    except pydantic.ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(str(part) for part in (*within, *error["loc"]) if part != "[key]")
        cause = str(error.get("ctx", {}).get("error", error["msg"]))
        if error["type"] == "missing":
            cause = "this key is needed"
        where = f"{source}, {key}" if key else source
        raise InputError(
            f"{where}: {cause.rstrip('.')}{'' if cause.endswith('?') else '.'}"
        ) from None
