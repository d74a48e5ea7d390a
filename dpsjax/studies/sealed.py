"""The files of frozen rules: how values become bytes, and how only sealed bytes are read back."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dpsjax.files import strict_json
from evaluation import InputError
from evaluation.privacy import Private

MANIFEST, ARRAYS, SEAL = "frozen.json", "arrays.npz", "seal.json"
PRIVATE = "../private/"  # beside `rules/`, so that it is not handed on with it
NAMES = re.compile(rf"[\w .-]*\.(csv|npz)|{re.escape(PRIVATE)}[0-9a-f]+\.npz")


def packed(value: Any, arrays: dict[str, np.ndarray], files: dict[str, bytes]) -> Any:
    """Arrays are put aside under their content's hash, so that equal ones are kept once.

    What is private goes, with its arrays, into a file of its own among `files`.
    """
    if isinstance(value, Private):
        own: dict[str, np.ndarray] = {}
        text = strict_json(packed(dict(value), own, files)).encode()
        content = npz(own | {"state": np.frombuffer(text, np.uint8)})
        name = f"{PRIVATE}{hashlib.sha256(content).hexdigest()[:24]}.npz"
        files[name] = content
        return {"$private": name}
    if isinstance(value, np.ndarray):
        content = f"{value.dtype} {value.shape}".encode() + value.tobytes()
        key = hashlib.sha256(content).hexdigest()[:24]
        arrays[key] = value
        return {"$array": key}
    if isinstance(value, dict):
        return {key: packed(each, arrays, files) for key, each in value.items()}
    return [packed(x, arrays, files) for x in value] if isinstance(value, list | tuple) else value


def unpacked(value: Any, arrays: Mapping[str, np.ndarray], files: Mapping[str, bytes]) -> Any:
    """What is private becomes None where its file is absent."""
    if isinstance(value, dict):
        if isinstance(value.get("$array"), str):
            return arrays[value["$array"]]
        if isinstance(name := value.get("$private"), str):
            if name not in files:
                return None
            own = arrays_in(files[name])
            return unpacked(json.loads(own["state"].tobytes()), own, {})
        return {key: unpacked(each, arrays, files) for key, each in value.items()}
    return [unpacked(each, arrays, files) for each in value] if isinstance(value, list) else value


def npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """At the quickest compression, as NumPy's own level takes seconds on a forest."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return stream.getvalue()


def arrays_in(content: bytes) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def digest(name: str, content: bytes) -> str:
    # Git on Windows changes the line ends of text, and that changes no rule.
    return hashlib.sha256(
        content if name.endswith(".npz") else content.replace(b"\r\n", b"\n")
    ).hexdigest()


def located(folder: Path, name: str) -> Path:
    """Where a file of the rules in `folder` is. A link could lead anywhere, so it is refused."""
    path = folder / name
    if name.startswith(PRIVATE):
        path = folder.resolve().parent / name.removeprefix("../")
    if path.is_symlink() or (name.startswith(PRIVATE) and path.parent.resolve() != path.parent):
        raise InputError(f"{path} is reached by a link. Put a copy in the link's place.")
    return path


def unchanged(folder: Path, name: str, sha256: str) -> bytes:
    path = located(folder, name)
    if path.is_file() and digest(name, content := path.read_bytes()) == sha256:
        return content
    raise InputError(
        f"{path} has changed or gone since the rules were frozen. Restore it: rules made after "
        "seeing an experiment cannot be judged by it."
    )


def listed_files(folder: Path, hashes: Mapping[str, str]) -> dict[str, bytes]:
    """A manifest's files. Only private ones may be absent."""
    for name in hashes:
        if not NAMES.fullmatch(name):
            raise InputError(
                f"{folder / MANIFEST} names {name!r}, which is no file of frozen rules. "
                "Ask for the folder as dpsjax wrote it."
            )
    return {
        name: unchanged(folder, name, sha256)
        for name, sha256 in hashes.items()
        if not name.startswith(PRIVATE) or located(folder, name).exists()
    }
