"""The text of a file that may be compressed."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from evaluation.errors import InputError
from evaluation.reading.options import Reading, refuse_large

MOST_BYTES = 4 << 30
BLOCK, KEPT_BLOCKS = 1 << 24, 32
ENCODINGS = ["utf-8", "windows-1252"]  # in this order, after any byte-order mark


def decoded(content: bytes) -> Any:
    from bs4.dammit import UnicodeDammit  # plain ASCII need not wait for it

    return UnicodeDammit(content, user_encodings=ENCODINGS)


def read_text(path: Path, how: Reading) -> bytes:
    """In UTF-8, with plain line ends."""
    content = _content(path)
    if how.encoding:
        content = content.decode(how.encoding).removeprefix("\ufeff").encode()
    elif not content.isascii():
        found = decoded(content)
        content = (found.unicode_markup or "\0").encode()
        if not str(found.original_encoding).startswith("utf"):
            remedy = "If words look wrong, give `encoding`."
            how.notes.append(f"Its text is read as {found.original_encoding}. {remedy}")
    if b"\0" in content:
        raise InputError(
            "It is not text. Give it its format's extension, give `encoding`, or save it as CSV."
        )
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _content(path: Path) -> bytes:
    """A large file is measured before it is held, so that a refusal needs no memory."""
    if path.suffix.lower() not in OPENERS and path.stat().st_size <= BLOCK * KEPT_BLOCKS:
        content = path.read_bytes()
        refuse_large(content.count(b"\n") - 1, 0)
        return content
    size, lines, kept = 0, 0, list[bytes]()
    for count, block in enumerate(_blocks(path)):
        size, lines = size + len(block), lines + block.count(b"\n")
        if max(size, path.stat().st_size) > MOST_BYTES:
            raise InputError(
                f"It holds over {MOST_BYTES >> 30} GiB of text. Keep fewer columns or rows."
            )
        refuse_large(lines - 1, 0)
        kept = [*kept, block] if count < KEPT_BLOCKS else []
    return b"".join(kept or _blocks(path))


def _blocks(path: Path) -> Iterator[bytes]:
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        yield from iter(lambda: file.read(BLOCK), b"")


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
