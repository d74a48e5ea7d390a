"""Numbers that stand for no answer, such as -99. They are found once, and refused when used."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evaluation import labels, value_labels
from evaluation.errors import InputError, shortlist

KEY = "doubts"  # in a table's `attrs`
FEWEST_OTHERS = 10  # rows, by which to judge that a code lies far outside them
SCALE, AMOUNT = 12, 1000  # the highest point of a scale, and the least reach of an amount
FAR = 2  # times the range of the other values
CODE = re.compile(r"[789]|9+[5-9]|8{2,}|7{2,}|6{2,}|5{2,}")
NON_ANSWER = re.compile(
    r"\b(do(es)? ?n.?t know|not know|don.?t remember|dk|unknown|not sure|refus\w*"
    r"|(decline|prefer).* to (answer|say)|missing|no (answer|response|data|opinion)|non.?response"
    r"|not (applicable|answered|asked|stated|ascertained|available|reported|in universe)"
    r"|inapplicable|niu|skip(ped)?|n/a"
    r"|no (sabe|responde|contesta|aplica)|ns/n[cr]|n[aã]o (sabe|respondeu|se aplica)|ne sait pas"
    r"|nsp|manquant|sans objet|wei(ß|ss) nicht|keine angabe)\b",
    re.IGNORECASE,
)


class Doubt(NamedTuple):
    """Why a column cannot be used as numbers while it holds these codes, or with none, text."""

    codes: list[float]
    reason: str


class Doubts(dict[str, Doubt]):
    def __deepcopy__(self, _: Any) -> Self:
        return self  # pandas copies `attrs` at every step, and nothing changes these


def marked(frame: pd.DataFrame, names: Iterable[Any], trusted: Iterable[str] = ()) -> pd.DataFrame:
    """The table, with a doubt on each of these columns that seems to hold such a code."""
    numeric = [name for name in names if frame[name].dtype.kind in "iuf"]
    found = {name: _doubt(frame[name]) for name in numeric if isinstance(name, str)}
    return with_doubts(frame, found | dict.fromkeys(trusted))


def with_doubts(frame: pd.DataFrame, changes: Mapping[str, Doubt | None]) -> pd.DataFrame:
    frame, known = frame.copy(deep=False), {**frame.attrs.get(KEY, {}), **changes}
    frame.attrs[KEY] = Doubts({name: Doubt(*each) for name, each in known.items() if each})
    return frame


def doubted(values: pd.Series) -> np.ndarray | None:
    """The rows that hold a doubted code, if there are any."""
    doubt = values.attrs.get(KEY, {}).get(values.name)
    if not doubt:
        return None
    rows = values.isin(doubt[0]) if doubt[0] else values.notna() & (values.dtype.kind == "O")
    return rows.to_numpy(dtype=bool) if rows.any() else None


def reason(values: pd.Series) -> str | None:
    if doubted(values) is None:
        return None
    return str(values.attrs[KEY][values.name][1]).replace("{name}", str(values.name))


def refuse(values: pd.Series) -> None:
    if found := reason(values):
        raise InputError(found)


def labelled_numbers(known: value_labels.Labels) -> dict[str, str]:
    """The labels, if all are numbers, as when R or Stata has encoded a column of them."""
    numbers = all(map(labels.is_number, [*known.words, *known.words.values()]))
    return known.words if numbers and known.categorical and not known.bare else {}


def _doubt(values: pd.Series) -> Doubt | None:
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    known = value_labels.of(values) or value_labels.Labels({}, False)
    if values_of := labelled_numbers(known):
        code, word = next((x, y) for x, y in values_of.items() if x != y)
        return Doubt(
            list(map(float, values_of)),
            f"In column '{{name}}' the labels are other numbers than the codes, such as {word} for "
            f"{code}. To use the labels' numbers, list the column under `numbers`.",
        )
    said = [float(x) for x, word in known.words.items() if _is_no_answer(x, word, known)]
    said = [code for code in said if (numbers == code).any()]
    if said:
        numbers = numbers[~np.isin(numbers, said)]
    codes = sorted(said + _outlying(numbers))
    if not codes:
        return None
    keys = labels.keys(pd.Series(codes))
    shown = [f"{x} ({known.words[x]})" if known.words.get(x, x) != x else x for x in keys]
    return Doubt(
        codes,
        f"Column '{{name}}' holds {shortlist(shown)}, which seems to stand for no answer and must "
        f"not be used as a number. If it does, give missing = {{ {{name}} = [{', '.join(keys)}] }} "
        f"(or --missing {{name}}={','.join(keys)}). If it is a real value, give an empty "
        "list (or --missing {name}=).",
    )


def _is_no_answer(code: str, word: str, known: value_labels.Labels) -> bool:
    """In any language, a quantity's code such as 98 has a label for that reason, or is a limit."""
    if not labels.is_number(code):
        return False
    special = len(code) > 1 and CODE.fullmatch(code.lstrip("-")) and not re.search(r"\d", word)
    return bool(NON_ANSWER.search(word) or (special and not known.categorical))


def _outlying(numbers: np.ndarray) -> list[float]:
    """Codes at either end of the column that lie far from all of its other values."""
    ends: list[float] = []
    whole = numbers
    while len(numbers):
        low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        more = {float(x) for x in (low, high) if _looks_like_a_code(x) and (x < 0) == (x == low)}
        if not more:
            break
        ends += more
        numbers = numbers[~np.isin(numbers, list(more))]
    if not ends:
        return []
    others = numbers[~np.isnan(numbers)]
    if len(others) < FEWEST_OTHERS or not np.ptp(others):
        return []
    distinct = np.unique(others[:1000])
    if np.mean([np.format_float_positional(x, trim="-").endswith("9") for x in distinct]) > 0.5:
        return []  # prices
    # A real value may look like a code too, as a score of 99 does beside the code 999.
    low, high = float(others.min()), float(others.max())
    found = []
    for code in sorted(ends, key=abs):
        gap, reach = max(low - code, code - high), FAR * (high - low)
        if 0 < code < 10:  # a real count often is one of these
            reach = 0 if (high - low <= 1 and not (others % 1).any()) else np.inf
        negative = code < 0 <= low and (code < -10 or _is_no_tail(code, whole, others))
        if (gap > reach and gap >= 5) or negative:
            found.append(code)
        else:
            low, high = min(low, code), max(high, code)
    return found


def _is_no_tail(code: float, numbers: np.ndarray, others: np.ndarray) -> bool:
    """For -1 to -9 in a column that is otherwise never negative, as profits may nearly be."""
    if others.max() > AMOUNT:
        return True
    if others.max() <= SCALE and not (others % 1).any():  # a real -1 lies next to 0
        return bool(others.min() - code > (1 if others.min() > 0 else 5))
    nearby = np.count_nonzero((others > 0) & (others <= others.min() + 10)) / 10
    return bool(np.count_nonzero(numbers == code) >= max(5, 2 * nearby))


def _looks_like_a_code(value: float) -> bool:
    if not abs(value) < 1e15:
        return False
    digits = np.format_float_positional(abs(value), trim="-").replace(".", "")
    if value % 1:  # such as 999.9
        return abs(value) > 99 and bool(CODE.fullmatch(digits))
    return -10 < value < 0 or bool(CODE.fullmatch(digits))
