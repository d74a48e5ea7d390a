"""Changes many files of a folder together, or none of them.

New files are first written to a hidden folder, where a full disk or a kill does no harm. Renames
then put them in place. Those are listed beforehand, so that after an error they are undone, and
after a kill the next run finishes them.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock

from dpsjax.files import write_whole
from evaluation.errors import InputError

LOCK, WORK = ".dpsjax-lock", ".dpsjax-partial"
MOVES = f"{WORK}/moves.json"

Move = tuple[str, str]


class Changes:
    """Names are relative to the folder. Changes are made in the order in which they are asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.moves: list[Move] = []

    def write(self, name: str, content: bytes, private: bool = False) -> None:
        """A `private` file can be read only by its owner."""
        spare = self._spare()
        with _naming(self.folder / name):
            (self.folder / spare).touch(0o600 if private else 0o666)
            (self.folder / spare).write_bytes(content)
        self.move(spare, name)

    def write_folder(self, name: str, files: Mapping[str, bytes]) -> None:
        """It appears in one step."""
        spare = self._spare()
        with _naming(self.folder / name):
            for inner, content in files.items():
                (self.folder / spare / inner).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / spare / inner).write_bytes(content)
        self.move(spare, name)

    def move(self, name: str, to: str) -> None:
        self.moves.append((name, to))

    def remove(self, name: str) -> None:
        self.move(name, self._spare())

    def _spare(self) -> str:
        return f"{WORK}/{len(self.moves)}"


@contextmanager
def changing(folder: Path) -> Iterator[Changes]:
    """The changes are made when the block ends. Meanwhile, other runs wait for the folder."""
    with ExitStack() as stack:
        with _naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(NotImplementedError):  # some clusters' file systems have no locks
                stack.enter_context(FileLock(folder / LOCK))
            _finish_killed_run(folder)
            (folder / WORK).mkdir()
        stack.callback(_tidy, folder)
        yield (changes := Changes(folder))
        _make(folder, changes.moves)


def is_inside(folder: Path, name: str) -> bool:
    """Whether the name stays in the folder, by way of no `..` and no link."""
    path = folder.resolve() / name
    return (
        ".." not in path.parts
        and folder.resolve() in path.parents
        and not any(each.is_symlink() for each in path.parents)
    )


def _make(folder: Path, moves: list[Move]) -> None:
    for _, new in moves:
        if not is_inside(folder, new):
            raise InputError(f"{folder / new} lies behind a link. Choose another --out.")
    write_whole(folder / MOVES, json.dumps(moves))
    try:
        for old, new in moves:
            with _naming(folder / (old if new.startswith(WORK) else new)):
                _rename(folder / old, folder / new)
    except BaseException:
        _resume(folder, [(new, old) for old, new in reversed(moves)])
        raise
    _close(folder, moves)


def _finish_killed_run(folder: Path) -> None:
    if (folder / MOVES).exists():
        try:
            moves = [(old, new) for old, new in json.loads((folder / MOVES).read_bytes())]
            sound = all(is_inside(folder, name) for move in [*moves, [MOVES]] for name in move)
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise InputError(f"{folder / WORK} is damaged. Remove it, or choose another --out.")
        _resume(folder, moves)
    _tidy(folder)


def _resume(folder: Path, moves: list[Move]) -> None:
    """Makes those of the moves that are not yet made."""
    for old, new in moves:
        if os.path.lexists(folder / old) and not os.path.lexists(folder / new):
            _rename(folder / old, folder / new)
    _close(folder, moves)


def _rename(old: Path, new: Path) -> None:
    if os.path.lexists(new):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    new.parent.mkdir(parents=True, exist_ok=True)
    old.rename(new)


def _close(folder: Path, moves: list[Move]) -> None:
    (folder / MOVES).unlink()
    parents = {each for old, _ in moves for each in PurePosixPath(old).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):  # it is not empty
            (folder / parent).rmdir()


def _tidy(folder: Path) -> None:
    if not (folder / MOVES).exists():
        shutil.rmtree(folder / WORK, ignore_errors=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Cannot write {path}: {error.strerror}. Put that right, or choose another --out."
        ) from error
