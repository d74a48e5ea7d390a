"""Reads CSV and its relatives, with every cell as text."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from evaluation.errors import InputError
from evaluation.labels import is_number
from evaluation.reading import layout
from evaluation.reading.options import Reading, refuse_large
from evaluation.reading.text import read_text

SEPARATORS, SAMPLE = [",", ";", "\t", "|"], 20_000
IMPLIED_MARK = {",": ".", ";": ","}
QUOTED_HEADER = re.compile(rb'"[^"\n]*"([,;\t |])"[^"\n]*"(?:\1"[^"\n]*")*\n')
LONGEST_CELL = 2**31 - 1
BLOCK = 1 << 24  # bytes, in which each row must fit


def read_delimited(path: Path, how: Reading) -> tuple[pd.DataFrame, str]:
    """The table, and the decimal mark that its separator implies, if any."""
    content = read_text(path, how)
    with _long_cells():
        content, separator = _dialect(content, how)
        rows = _rows(_lines(content), separator)
        top = list(itertools.islice(rows, layout.TOP_ROWS + (how.header_row or 0)))
        start = layout.header_row(top, how)
        header = top[start]
        refuse_large(0, len(header))
        width = max(at for at, name in enumerate(header) if name.strip()) + 1
        try:
            cells, lengths = _cells(content, separator, max(map(len, top[start : start + 2])))
        except pa.ArrowInvalid:
            _refuse_stray_quotes(content, separator, width)
            raise
        if b'"' in content and len(cells) < content.count(b"\n") + (not content.endswith(b"\n")):
            _refuse_stray_quotes(content, separator, width)
    table = layout.table_under(cells, start, how)
    beyond = cells.iloc[:, len(header) :].dropna(how="all").index.intersection(table.index)
    for row in beyond[:1]:
        raise InputError(f"Row {row} has more values than the header has names.")
    # A lost separator shifts the values after it, so gaps cannot stand in for the last ones.
    for row, length in lengths[lengths.index.isin(table.index) & (lengths < width)][:1].items():
        raise InputError(f"Row {row} has {length} values, and the header has {width} names.")
    return table, IMPLIED_MARK.get(separator, "")


def _dialect(content: bytes, how: Reading) -> tuple[bytes, str]:
    """The separator, and the content as standard CSV has it. R's write.table departs from that."""
    first = (how.header_row or 1) - 1
    lines = list(itertools.islice(_lines(content), first, first + layout.TOP_ROWS))
    lines = [x for x in lines if len(x) <= SAMPLE] or [x[:SAMPLE] for x in lines]
    enough = max(sum(size <= SAMPLE for size in itertools.accumulate(map(len, lines))), 10)
    dialect = clevercsv.Detector().detect("".join(lines[:enough]), SEPARATORS)
    if dialect and dialect.escapechar == "\\":
        content = content.replace(b'\\"', b'""')
    quoted = QUOTED_HEADER.match(content)
    if not quoted:
        return content, (dialect and dialect.delimiter) or ","
    separator = quoted[1].decode()
    widths = {len(row) for row in itertools.islice(_rows(_lines(content), separator), 1, 3)}
    if widths == {quoted[0].count(b'"') // 2 + 1} and content[quoted.end()] == ord('"'):
        content = b'"row_names"' + quoted[1] + content
    return content, separator


def _cells(content: bytes, separator: str, width: int) -> tuple[pd.DataFrame, pd.Series]:
    """Every row by its number; and the lengths of those that do not have `width` cells."""
    ragged: dict[int, list[str]] = {}

    def put_aside(row: Any) -> str:
        ragged[row.number] = next(_rows(io.StringIO(row.text), separator), [])
        return "skip"

    names = list(map(str, range(width)))
    # Where all text is quoted, as R writes it, a bare NA is a gap and "NA" is a word.
    quotes_text = bool(QUOTED_HEADER.match(content) and re.search(rb'\n[^\n]*"', content[:SAMPLE]))
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.large_string()),
        null_values=["", "NA"] if quotes_text else [""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=not quotes_text,
    )

    def parsed(handler: Any, block: int) -> Any:
        # Only a single thread knows the numbers of the rows that it hands over.
        reading = {"use_threads": handler is None, "block_size": block, "column_names": names}
        parsing = {"delimiter": separator, "newlines_in_values": True, "ignore_empty_lines": False}
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(**reading),
            pyarrow.csv.ParseOptions(**parsing, invalid_row_handler=handler),
            as_text,
        )

    try:
        table = parsed(None, BLOCK // 4)
    except pa.ArrowInvalid:
        table = parsed(put_aside, BLOCK)
    cells = table.to_pandas().set_axis(range(width), axis=1)
    cells.index = pd.RangeIndex(1, len(cells) + len(ragged) + 1).difference(list(ragged))
    if quotes_text and b'""' in content:
        cells = cells.mask(cells == "")
    if b'"' in content and b' "' in content:  # quotes after a space are still quotes
        cells = cells.apply(lambda x: x.str.replace(r'^ +"(.*)"$', r"\1", regex=True))
    if ragged:
        others = pd.DataFrame(list(ragged.values()), list(ragged), dtype="str")
        cells = pd.concat([cells, others.mask(others == "")]).sort_index()
    return cells, pd.Series({row: len(each) for row, each in ragged.items()}, dtype=int)


def _refuse_stray_quotes(content: bytes, separator: str, width: int) -> None:
    """A cell may hold line ends. If its lines are rows of the table, a quote has swallowed them."""
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in _lines(content):
            lines.append(line)
            yield line

    def shape(cells: list[str]) -> list[bool]:
        return [is_number(cell.strip(' "\n')) for cell in cells]

    for number, _ in enumerate(_rows(remembered(), separator), start=1):
        if len(lines) > 1:
            try:
                list(_rows(lines, separator, strict=True))
                parts = [line.split(separator) for line in lines]
                stray = all(len(x) == width for x in parts) and (
                    len(parts) > 2 or shape(parts[0]) == shape(parts[1])
                )
            except csv.Error:
                stray = True
            if stray:
                raise InputError(
                    f"A quote opens in row {number} and swallows the {len(lines) - 1:,} rows after "
                    "it. Close it or delete it."
                )
        lines.clear()


def _lines(content: bytes) -> Iterator[str]:
    return map(bytes.decode, io.BytesIO(content))


def _rows(lines: Any, separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)
