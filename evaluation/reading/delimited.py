"""Reads CSV and its relatives."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import clevercsv
import pandas as pd

from evaluation.errors import InputError
from evaluation.reading import layout
from evaluation.reading.values import MISSING

MOST_BYTES = 4 << 30
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS, SAMPLE = [",", ";", "\t", "|"], 20_000
IMPLIED_MARK = {",": ".", ";": ","}


def _only_member(path: Path, mode: str) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    names = [x for x in archive.namelist() if not x.endswith("/") and not x.startswith("__MACOSX")]
    if len(names) != 1:
        raise InputError(f"It holds {len(names)} files. Unpack the one that you need.")
    return archive.open(names[0])


OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def read_delimited(path: Path, is_id: Callable[[str], bool]) -> tuple[pd.DataFrame, str]:
    """The table, with text wherever a number is in any doubt; and the likely decimal mark."""
    text = _text(path)
    lines = list(itertools.islice(io.StringIO(text[: 50 * SAMPLE]), layout.TOP_ROWS))
    enough = max(sum(size <= SAMPLE for size in itertools.accumulate(map(len, lines))), 10)
    dialect = clevercsv.Detector().detect("".join(lines[:enough]), SEPARATORS)
    separator = (dialect and dialect.delimiter) or ","
    top = list(itertools.islice(_rows(text[: 500 * SAMPLE], separator), layout.TOP_ROWS))
    start = layout.header_row(top)
    header = top[start]
    as_text: Any = {at: str for at, name in enumerate(header) if is_id(layout.as_text(name))}
    if separator != "," or re.search(r'[,\n" ]0\d', text):
        as_text = str
    body = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        header=None,
        names=range(max(map(len, top[start:]))),
        skiprows=start + 1,
        dtype=as_text,
        na_values=MISSING,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    body.index += start + 2
    table = layout.table_under(header, body)
    if table.iloc[:, -1].hasnans:
        _refuse_short_rows(
            text, separator, max(at for at, x in enumerate(header) if x.strip()) + 1, table.index
        )
    return table, IMPLIED_MARK.get(separator, "")


def _text(path: Path) -> str:
    if path.stat().st_size <= MOST_BYTES:
        with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            blocks = iter(lambda: file.read(1 << 24), b"")
            content = b"".join(itertools.islice(blocks, (MOST_BYTES >> 24) + 1))
    if path.stat().st_size > MOST_BYTES or len(content) > MOST_BYTES:
        raise InputError(
            f"It holds over {MOST_BYTES >> 30} GiB of text. Keep fewer columns or rows."
        )
    decoded = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError("It is not text. Give it the extension of its format, or save it as CSV.")
    return io.StringIO(str(decoded), newline=None).read()


def _rows(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _refuse_short_rows(text: str, separator: str, width: int, data: Collection[int]) -> None:
    """pandas would fill them with gaps, though a lost separator shifts the values after it."""
    for number, row in enumerate(_rows(text, separator), start=1):
        if len(row) < width and number in data and any(map(str.strip, row)):
            raise InputError(
                f"Row {number} has {len(row)} values, and the header has {width} names."
            )
