"""The error that every package raises for a user's mistake."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Data, a model or a setting is wrong. The message names the cause and the remedy."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = [str(each) for each in known]
    folded = {each.casefold(): each for each in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    if nearest:
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"Choose from: {shortlist(names, 30)}."


def shortlist(items: Iterable[object], most: int = 5) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def refuse_repeats(what: str, names: Sequence[str]) -> None:
    for name in names:
        if list(names).count(name) > 1:
            raise InputError(f"'{name}' appears twice among the model's {what}. Rename one.")
