"""Cells of text as numbers or dates, where that loses nothing and leaves no doubt."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from evaluation import dates, missing_codes, value_labels
from evaluation.errors import InputError
from evaluation.labels import keys
from evaluation.operands import EXACT
from evaluation.reading.options import Reading
from evaluation.value_labels import YES_OR_NO, Labels

NOTHING = ["", ".", "#N/A", "<NA>"]  # gaps among text too, where "NA" may be a region
MISSING = [*NOTHING, "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null"]
MISSING_NUMBER = r"\.[a-z]|(?i:na|n/a|n\.a\.|nan|null|#null!)"  # the first are Stata's
PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"
NOT_A_QUANTITY = r"0\d+|-?\d{19,}"
ROUNDED = r"[1-9][.,][0-9]{1,6}E\+(?:1[1-9]|[2-9][0-9])"
DOTTED_CODE = r"\d+\.(?:0|[1-9]\d*)"
OTHER = {".": ",", ",": "."}
ASIDES = "[$€£¥ \t\u00a0\u202f'\u2019]"  # currencies, and spaces or apostrophes between thousands
LISTED = "[0-9][ \t\u00a0\u202f]+(?:[0-9]{1,2}|[0-9]{4,})(?:[^0-9]|$)"  # "1 2" is not twelve
SAMPLE = 200  # cells, which mostly show at once what a column is not


def _number(decimal: str) -> str:
    point, group = re.escape(decimal), re.escape(OTHER[decimal])
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    return rf"[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+|(?i:inf))(?:[eE][-+]?\d+)?%?"


class _Text:
    """A column's distinct texts. `marks` are the decimal marks under which all are numbers."""

    def __init__(self, values: pd.Series, missing: list[str], has_types: bool) -> None:
        self.codes, distinct = pd.factorize(values)
        self.cells = pd.Series(distinct)
        text = self.cells.astype("str").str.strip().str.normalize("NFC")
        self.text = text.mask(text.isin([*missing, *([""] if has_types else NOTHING)]))
        self.known = self.text.dropna()[
            lambda x: ~(x.str.fullmatch(MISSING_NUMBER) | x.isin(MISSING))
        ]
        # A number that a spreadsheet stored as one has no mark to doubt.
        self.stored = self.cells[:0]
        if self.cells.dtype == object:
            self.stored = self.cells[self.known.index][lambda x: x.map(type).isin([float])]
        bare = self.known.drop(self.stored.index)
        self.marks = {x for x in OTHER if _bare(bare[:SAMPLE]).str.fullmatch(_number(x)).all()}
        self.bare = _bare(bare) if self.marks else bare
        self.marks = {x for x in self.marks if self.bare.str.fullmatch(_number(x)).all()}
        if self.marks and bare.str.contains(LISTED).any():
            self.marks = set()

    def doubtful(self) -> pd.Series:
        return self.bare[self.bare.str.contains("[.,]")] if len(self.marks) == 2 else self.bare[:0]

    def ascends(self) -> bool:
        """As the options in answers to a question of multiple choice do: 1,2 and 2,4."""
        pairs = self.bare[self.bare.str.contains(",")]
        rising = pairs.str.fullmatch("[0-9],[0-9]") & (pairs.str[0] < pairs.str[-1])
        return bool(len(pairs) > 2 and rising.all())

    def as_text(self) -> pd.Series:
        """Gaps that are spelled out are gaps among digits, and words among words."""
        return self.known if self.marks else self.text

    def as_answers(self) -> pd.Series | None:
        words = self.known[: 4 * len(YES_OR_NO) + 1].str.casefold()
        if len(words) and words.isin(YES_OR_NO).all() and set(words) not in ({"n"}, {"y"}, {"si"}):
            return words.map(YES_OR_NO)
        return None

    def as_id(self) -> pd.Series:
        whole = self.stored.empty and self.known.str.fullmatch(PLAIN_INTEGER).all()
        return self.known.astype("Int64") if whole else self.as_text()

    def as_numbers(self, decimal: str, is_group: bool) -> pd.Series:
        if self.known.str.fullmatch(NOT_A_QUANTITY).any():
            return self.known
        if self.stored.empty and self.bare.str.fullmatch(PLAIN_INTEGER).all():
            return self.bare.astype("Int64")
        plain = self.bare.str.replace(OTHER[decimal], "").str.replace(decimal, ".")
        found = pd.concat([plain.str.replace("%", "e-2").astype(float), self.stored.astype(float)])
        coded = is_group or self.known.str.fullmatch(DOTTED_CODE).all()
        if coded and found.nunique() < len(set(keys(self.known))):
            return self.known  # 1.1 and 1.10 are two codes
        return found

    def column(self, distinct: pd.Series) -> pd.Series:
        return pd.Series(distinct.reindex(self.cells.index).array.take(self.codes, allow_fill=True))


def _bare(text: pd.Series) -> pd.Series:
    return text.str.normalize("NFKC").str.replace("\u2212", "-").str.replace(ASIDES, "", regex=True)


def converted(frame: pd.DataFrame, how: Reading, implied: str | None) -> pd.DataFrame:
    """`implied` is the decimal mark that the separator implies, if any.

    It is None for a format that has types, whose text stays text unless the user says otherwise.
    """
    found, texts, shown = dict(frame.items()), {}, set[str]()
    for name, cells in frame.items():
        if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        plain = None if implied is None else _plain(cells, str(name), how)
        if plain is None:
            missing = [x for x in how.missing_in(str(name)) if isinstance(x, str)]
            texts[str(name)] = _Text(cells, missing, implied is None)
        else:
            found[name] = plain
            shown |= {"."} if plain.dtype.kind == "f" and cells.dtype != object else set()
    numeric = [x for name, x in texts.items() if name not in {*how.ids, *how.categories}]
    numeric = [] if implied is None else [each for each in numeric if len(each.marks) == 1]
    shown |= {mark for each in numeric for mark in each.marks}
    grouped = any(each.bare.str.contains(r"\.\d{3}[.,]").any() for each in numeric)
    labelled, doubts, lists = {}, {}, []
    for name, each in texts.items():
        if name in {*how.ids, *how.groups}:
            for rounded in each.known[each.known.str.fullmatch(ROUNDED)][:1]:
                raise InputError(
                    f"Column '{name}' holds {rounded}, an id whose last digits a spreadsheet has "
                    "rounded away. Export it again, with that column as text."
                )
        as_written = name in how.ids or name in how.categories
        wanted = name in how.numbers or (implied is not None and not as_written)
        if name in how.dates:
            values = dates.parsed(each.known, how.dates[name])
        elif name not in how.ids and (values := each.as_answers()) is not None:
            spelled = dict(zip(values.astype(str), each.known, strict=True))
            labelled[name] = Labels({"0": "no", "1": "yes"} | spelled)
            values = values.astype("Int64")
        elif not wanted:
            values = each.as_text() if implied is None else each.as_id()
        elif not each.marks:
            values = dates.parsed(each.known)
        elif (
            each.marks == {","}
            and ("." in shown or each.ascends())
            and not how.decimal
            and name not in how.numbers
        ):
            values = None
            lists.append(name)
            doubts[name] = (
                f"{each.bare[each.bare.str.contains(',')].iloc[0]} may be a list, or "
                "a number. List the column under `categories` or `numbers`."
            )
        elif mark := how.decimal or _mark(each, shown, implied or "", grouped):
            values = each.as_numbers(mark, name in how.groups) if mark in each.marks else None
            if values is None:
                example = each.bare[~each.bare.str.fullmatch(_number(mark))].iloc[0]
                doubts[name] = f'{example} is no number under decimal = "{mark}". Correct either.'
        else:
            values = None
            doubts[name] = (
                f"{each.doubtful().iloc[0]} may have a decimal mark or a separator of thousands. "
                'Say which mark is decimal: decimal = "." or ",".'
            )
        if values is None:
            values = each.known if dates.look_like_dates(each.known) else each.as_text()
        found[name] = narrowed(each.column(values), name in how.ids).set_axis(frame.index)
    for name in (x for x in doubts if how.uses(x) and (how.names or x not in lists)):
        raise InputError(f"In column '{name}', {doubts[name]}")
    table = value_labels.with_labels(pd.DataFrame(found, frame.index, copy=False), labelled)
    marks = {x: missing_codes.Doubt([], f"In column '{{name}}', {y}") for x, y in doubts.items()}
    return missing_codes.with_doubts(table, marks)


def _mark(column: _Text, shown: set[str], implied: str, grouped: bool) -> str | None:
    """A column's decimal mark is what it shows, or else what the others and the separator show."""
    doubtful = column.doubtful()
    if doubtful.empty:
        return max(column.marks)
    has_point = doubtful.str.contains(".", regex=False).any()
    if implied == "." and shown != {","} and (len(shown) < 2 or has_point):
        return "."
    if shown == {"."}:
        return "."
    # Lists such as "1,2" look like decimals, and must not turn 1.250 into 1250.
    if shown == {","} and (not has_point or implied == "," or grouped):
        return ","
    return "," if not shown and implied == "," and not has_point else None


def _plain(values: pd.Series, name: str, how: Reading) -> pd.Series | None:
    """The usual column of plain numbers or stored dates, many times quicker. None for any other."""
    if name in {*how.ids, *how.groups, *how.categories} and values.dtype != "str":
        return None
    if values.dtype == object:
        kinds = set(map(type, values.dropna()))
        if kinds and kinds <= {datetime.datetime, datetime.date, pd.Timestamp}:
            return pd.to_datetime(values)
        return narrowed(pd.to_numeric(values), False) if kinds <= {int, float} else None
    cells = pa.chunked_array(values)
    top = [x for x in cells[:SAMPLE].to_pylist() if x is not None and x not in MISSING]
    whole = _all(PLAIN_INTEGER, top)
    proves_point = _all(_number("."), top) and not (
        _all(_number(","), top) or _all(DOTTED_CODE, top)
    )
    special = name in {*how.ids, *how.groups, *how.categories} or how.decimal == ","
    if not top or name in how.dates or not (whole or (proves_point and not special)):
        return None
    if has_letters(values) or "." in cells[:SAMPLE].to_pylist():
        cells = pa.chunked_array(values.mask(values.isin(MISSING)))
    try:
        numbers = cells.cast(pa.int64() if whole else pa.float64())
    except pa.ArrowInvalid:
        return None
    if whole and not numbers.cast(cells.type).equals(cells):  # as with 007
        return None
    if not (whole and numbers.null_count):
        return pd.Series(numbers.to_numpy(), values.index)
    found = numbers.to_pandas(types_mapper=lambda _: pd.Int64Dtype()).set_axis(values.index)
    return narrowed(found, name in how.ids)


def _all(pattern: str, texts: list[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, set(texts)))


def has_letters(text: pd.Series) -> bool:
    """Other than an exponent's. The bytes behind the column tell far sooner than a search."""
    for chunk in pa.chunked_array(text).chunks:
        _, ends, content = chunk.buffers()
        start, end = np.frombuffer(ends, np.int64)[[chunk.offset, chunk.offset + len(chunk)]]
        part = np.frombuffer(content or b"", np.uint8)[start:end]
        if not np.isin(part[part > ord("9")], [ord("e"), ord("E")]).all():
            return True
    return False


def narrowed(values: pd.Series, is_id: bool) -> pd.Series:
    """NumPy's own types, but for whole numbers with gaps that are ids or would lose digits."""
    if values.dtype.kind == "f" and is_id:
        known = values.dropna()
        if ((known % 1 == 0) & (known.abs() < EXACT)).all():
            values = values.astype("Int64")
    if values.dtype.kind not in "biu" or values.dtype == "int64":
        return values
    unsigned = values.dtype.kind == "u" and bool((values >= 2**63).any())
    if not values.hasnans:
        return values.astype("uint64" if unsigned else "int64")
    if is_id or np.abs(values.dropna().to_numpy(dtype=float)).max(initial=0) >= EXACT:
        return values.astype("UInt64" if unsigned else "Int64")
    return values.astype(float)
