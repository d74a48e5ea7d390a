"""What a user's function is given as `s` and `p`."""

from collections.abc import Iterator, Mapping
from typing import Any

from evaluation.errors import InputError, suggestion

SITUATION, TABLE, PARAMETER = "state or covariate", "table", "parameter"


class Named(Mapping[str, Any]):
    """Values by name, as `s.age` or `s["age"]`."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self._kind, self._values, self._listed = kind, values, False

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            hint = suggestion(name, self._values)
            raise InputError(
                f"The model uses '{name}', which is not a declared {self._kind}. {hint}"
            )
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        self._listed = True
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        self._listed = True
        return iter(self._values)

    def __len__(self) -> int:
        self._listed = True
        return len(self._values)


def was_listed(named: Named) -> bool:
    """Whether anything asked which names there are. A method would hide a state of its name."""
    return named._listed
