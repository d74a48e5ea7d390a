"""Where the command line keeps JAX's compiled code between runs."""

import os
import re
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SETTING = "JAX_COMPILATION_CACHE_DIR"
UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


@contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """The process is ours, so unlike the library we may change JAX's settings."""
    if SETTING not in os.environ and (folder := _writable_folder()):
        os.environ[SETTING] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    show = warnings.showwarning

    # JAX warns of a damaged entry, compiles again, and stores the result only if the entry is gone.
    def mend_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        found = re.match(UNREADABLE, str(message))
        if not (found and _remove_damaged(Path(os.environ.get(SETTING, "")), found[1])):
            show(message, *details, **more)

    warnings.filterwarnings("always", UNREADABLE)
    warnings.showwarning = mend_or_show
    try:
        yield
    finally:
        warnings.showwarning = show


def _writable_folder() -> Path | None:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dpsjax"
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # the home is read-only, or there is none
        return None
    return folder


def _remove_damaged(folder: Path, function: str) -> bool:
    """The warning names only the function, which may have several entries."""
    entries = list(folder.glob(f"{function}-*-cache"))
    with suppress(OSError):
        for path in [each for each in entries if not _is_whole(each)] or entries:
            path.unlink(missing_ok=True)
        return bool(entries)
    return False


def _is_whole(path: Path) -> bool:
    try:
        zlib.decompress(path.read_bytes())
    except zlib.error:  # also where JAX uses zstd, at the price of compiling sound entries again
        return False
    return True
