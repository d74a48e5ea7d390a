"""The words that stand for a column's codes, and the matching of two tables by those words.

A column keeps its codes. Its labels ride along in the table's `attrs`, as plain JSON values.
"""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evaluation import labels
from evaluation.errors import InputError, shortlist

KEY = "codebook"
YES_OR_NO = {
    **dict.fromkeys(["yes", "true", "y", "sí", "si", "sì", "oui", "sim", "ja"], 1),
    **dict.fromkeys(["no", "false", "n", "non", "não", "nao", "nein", "nee"], 0),
}
NUMBERED = re.compile(r"^-?\d+\. +")  # as Stata's numlabel puts the code before a label


class Labels(NamedTuple):
    """`words` are by each code's key. Categories list every code, an unlabelled one as itself."""

    words: dict[str, str]
    categorical: bool = True

    @classmethod
    def found_on(cls, values: pd.Series, words: Mapping[Any, str]) -> "Labels | None":
        """Codes are categories if nearly all have labels. A scale labels only some points."""
        codes = labels.keys(pd.Series(list(words), dtype=object))
        given = {x: y.strip() or x for x, y in zip(codes, words.values(), strict=True)}
        if all(code == word for code, word in given.items()):
            return None
        counts = values.value_counts()
        if len(counts) > 2 * len(given):
            return cls(given, False)
        present = labels.keys(counts.index)
        labelled = np.array([key in given for key in present], dtype=bool)
        if labelled.sum() < max(len(counts) / 2, min(len(counts), 2)):
            return cls(given, False)
        if counts[labelled].sum() < 0.95 * counts.sum():
            return cls(given, False)
        return cls(given).covering(present)

    def covering(self, keys: Iterable[str]) -> "Labels":
        return Labels(self.words | {x: x for x in keys if x and x not in self.words})

    @property
    def bare(self) -> bool:
        return all(code == word for code, word in self.words.items())


class Codebook(dict[str, Labels]):
    """Each column's labels."""

    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        super().__init__({name: Labels(*each) for name, each in (stored or {}).items()})

    def __deepcopy__(self, _: Any) -> Self:
        return self  # pandas copies `attrs` at every step, and nothing changes these

    @classmethod
    def of(cls, *frames: pd.DataFrame, names: Collection[str] | None = None) -> "Codebook":
        """A column's labels come from the first table that has some, with the others' new ones."""
        found: dict[str, Labels] = {}
        for frame in frames:
            for name in frame.attrs.get(KEY, ()):
                wanted = name in frame and (names is None or name in names)
                if wanted and (own := of(frame[name])):
                    found.setdefault(name, own)
        for frame in frames if len(frames) > 1 else ():
            for name in found.keys() & set(frame.columns):
                match = _matched(found[name], frame[name])
                found[name] = match[1] if match else found[name]
        return cls(found)

    def lent_to(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The table, with these labels on its columns that hold the same codes and have none."""
        bare = (x for x in self if x in frame and frame[x].dtype.kind in "iuf" and not of(frame[x]))
        matches = {name: _matched(self[name], frame[name]) for name in bare}
        lent = {name: each[1] for name, each in matches.items() if each and each[0] is None}
        return with_labels(frame, lent) if lent else frame

    def over(self, categories: Mapping[str, Iterable[str]]) -> "Codebook":
        """With the columns that had no labels, and are known by the keys of their values."""
        return Codebook({name: Labels({}).covering(x) for name, x in categories.items()} | self)

    def recoded(self, frame: pd.DataFrame, needed: Collection[str] = ()) -> pd.DataFrame:
        """The table in these codes. A `needed` column that cannot be matched is refused."""
        changed, known = dict[str, Any](), {}
        for name in self.keys() & set(frame.columns):
            if match := _matched(self[name], frame[name]):
                values, known[name] = match
                changed |= {} if values is None else {name: values}
            elif name in needed:
                raise InputError(
                    f"Column '{name}' holds {_listed(words(frame[name]))} here, and was "
                    f"{_listed(self[name].words.values())} in the table that it must match. Say "
                    "what its codes mean with `labels`, or list it under `numbers` in both."
                )
        return with_labels(frame.assign(**changed), known) if known else frame


def of(values: pd.Series) -> Labels | None:
    """None also where the column has been given other codes since it was labelled."""
    stored = values.attrs.get(KEY, {}).get(values.name)
    if stored is None:
        return None
    found = Labels(*stored)
    if found.categorical and not {*labels.keys(pd.Series(values.unique()))} <= {*found.words, ""}:
        return None
    return found


def with_labels(frame: pd.DataFrame, changes: Mapping[str, Labels | None]) -> pd.DataFrame:
    frame, known = frame.copy(deep=False), {**frame.attrs.get(KEY, {}), **changes}
    frame.attrs[KEY] = Codebook({name: each for name, each in known.items() if each})
    return frame


def are_categories(values: pd.Series) -> bool:
    return bool((found := of(values)) and found.categorical)


def words(values: pd.Series) -> np.ndarray:
    """Each row's label if the column holds labelled categories, and otherwise its key."""
    found = of(values)
    if not (found and found.categorical):
        return labels.keys(values)
    codes, distinct = pd.factorize(values)
    return np.array([*map(found.words.get, labels.keys(distinct)), ""], dtype=object)[codes]


def answers(values: pd.Series) -> np.ndarray | None:
    """1 for yes and 0 for no whatever their codes, if all of the column's labels are those."""
    if not are_categories(values):
        return None
    codes, distinct = pd.factorize(words(values))
    found = [YES_OR_NO.get(folded(word)) if word else np.nan for word in distinct]
    return None if None in found else np.array(found, dtype=float)[codes]


@functools.lru_cache(1 << 14)
def folded(word: str) -> str:
    """A label, whatever its case and spacing. True is yes."""
    text = NUMBERED.sub("", " ".join(word.split())).casefold()
    return {1: "yes", 0: "no", None: text}[YES_OR_NO.get(text)]


def _matched(mine: Labels, given: pd.Series) -> tuple[Any, Labels] | None:
    """The column in my codes (None if it is so already), and my labels with any new ones."""
    theirs, numeric = of(given), given.dtype.kind in "biuf"
    if theirs == mine or (numeric and not mine.categorical):
        return None, mine
    row, distinct = pd.factorize(given)
    keys = [str(key) for key in labels.keys(distinct)]
    # A bare 0 is no, unless it is one of my own codes.
    zero_one = theirs is None and {*keys} <= {"0", "1"} and "0" in {*keys} - mine.words.keys()
    if (zero_one or given.dtype.kind == "b") and "yes" in map(folded, mine.words.values()):
        theirs = Labels({"0": "no", "1": "yes"})
    code_of = _codes(mine, Labels({}) if theirs is None else theirs, [x for x in keys if x])
    if code_of is None:
        return None
    known = dict(mine.words)
    numbered = bool(known) and all(map(labels.is_number, known))
    spare = int(max(map(float, filter(labels.is_number, [*known, *keys])), default=0)) + 1
    for key in keys if mine.categorical else ():
        if key and key not in code_of:
            word = theirs.words.get(key, key) if theirs else key
            free = word == key and labels.is_number(key) and key not in known
            code = str(spare + len(known)) if numbered and not free else word
            code_of[key], known[code] = code, word
    codes = [code_of.get(key, key) for key in keys]
    extended = Labels(known, mine.categorical)
    if codes == keys and (numeric or not numbered):
        return None, extended
    values = pd.Series([code or None for code in codes], dtype="str")
    if all(labels.is_number(code) for code in codes if code):
        values = pd.to_numeric(values)
    return values.reindex(row).to_numpy(), extended


def _codes(mine: Labels, theirs: Labels, keys: list[str]) -> dict[str, str] | None:
    """My code for each of their keys that I know. None if the two columns have nothing in common.

    Where one side has no labels, codes are all that there is to go by.
    """
    by_word = {folded(word): code for code, word in mine.words.items()}
    by_word |= {word: code for code, word in mine.words.items()}

    def code(key: str) -> str | None:
        word = theirs.words.get(key, key)
        found = by_word.get(word, by_word.get(folded(word)))
        if found is None:
            return key if key in mine.words and key in (word, mine.words[key]) else None
        return key if mine.words.get(key) == word else found

    numbers = [all(map(labels.is_number, each)) for each in (mine.words, keys)]
    if (mine.bare and all(numbers)) or (theirs.bare and {*keys} <= mine.words.keys()):
        return {key: key for key in keys if key in mine.words}
    found = {key: each for key in {*keys, *theirs.words} if (each := code(key))}
    if not (keys and mine.categorical) or (mine.bare and theirs.bare and not any(numbers)):
        return found
    enough = len(keys) / 2 if theirs.bare and numbers[1] else 0
    return found if len(found) > enough else None


def _listed(words: Iterable[str]) -> str:
    return shortlist(sorted(set(words) - {""}))
