"""Rules on disk, as JSON and arrays under one hash. The folder holds no code."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dpsjax
import reduced_form
from dpsjax.files import refuse_newer, spreadsheet_csv, strict_json
from evaluation import AveragedMethods, Context, Cost, InputError, Method, Recommendation, Rule
from evaluation.firewall import SetAside
from evaluation.rule import Picks, Predicted, Scaled, Where
from evaluation.tree import Tree

FORMAT = 2  # format 1 lacks some of the forests' and trees' keys, and opens as it is
KIND = "dpsjax rules"
MANIFEST, ARRAYS, SEAL = "frozen.json", "arrays.npz", "seal.json"
METHODS = {
    "StratumEffects": reduced_form,
    "ForestEffects": reduced_form,
    "RegressorEffects": reduced_form,
    "SchoolingEffects": dpsjax,
    "SemiparametricEffects": dpsjax,
}


@dataclass(frozen=True)
class FrozenRules(Recommendation):
    """`picks` are what each rule advised when it was frozen, by the key of each id."""

    sha256: str = ""
    picks: Any = None
    record: Any = None  # what the study file said, and which methods failed


def file_stems(names: list[str]) -> dict[str, str]:
    """A name for each rule's files that any system allows."""
    stems = {name: re.sub(r"[^\w .-]|^\.", "_", name.replace(":", "."))[:100] for name in names}
    owners: dict[str, str] = {}
    for name, stem in stems.items():
        if (other := owners.setdefault(stem.casefold(), name)) != name:
            raise InputError(f"The methods '{other}' and '{name}' would share files. Rename one.")
    return stems


def freeze(found: Recommendation, target: Context, record: Mapping[str, Any]) -> dict[str, bytes]:
    """The folder's files. They depend on no hidden outcome, and not on the order of rows."""
    id, stems, order = str(target.roles.id), file_stems(list(found.rules)), target.id_keys.argsort()
    files, rules = {}, {}
    arrays: dict[str, np.ndarray] = {"ids": target.id_keys[order].astype(str)}
    for name, rule in found.rules.items():
        treat = found.advice[name].treat
        table = pd.DataFrame({id: target.frame[id], "treat": _whole_if_possible(treat)})
        files[f"{stems[name]}.csv"] = spreadsheet_csv(table.sort_values(id)).encode()
        rules[name] = _packed({"picks": treat[order], "rule": _state(rule)}, arrays)
    files[ARRAYS] = _npz(arrays)
    manifest = {
        "kind": KIND,
        "format": FORMAT,
        "id": id,
        "cost": found.cost.state(),
        "record": dict(record),
        "files": {name: digest(name, content) for name, content in files.items()},
        "rules": rules,
        "set_aside": asdict(found.set_aside),
    }
    return files | {MANIFEST: strict_json(manifest).encode()}


def load_rules(folder: str | Path, sha256: str | None = None) -> FrozenRules:
    """From `rules/` or the folder above it. `sha256` is the hash in the pre-analysis plan."""
    folder = Path(folder)
    folder = folder / "rules" if (folder / "rules" / MANIFEST).exists() else folder
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds no frozen rules. `dpsjax recommend` writes them.")
    try:
        sealed = json.loads((folder / SEAL).read_bytes())["sha256"]
    except (OSError, KeyError, TypeError, ValueError):
        raise InputError(f"{folder / SEAL} is missing or damaged. Restore it.") from None
    manifest = json.loads(_unchanged(folder / MANIFEST, sealed))
    refuse_newer(folder / MANIFEST, manifest["format"], FORMAT)
    if sha256 is not None and sha256.strip().lower() != sealed:
        raise InputError(f"The rules in {folder} have changed: their hash is {sealed}.")
    files = {name: _unchanged(folder / name, each) for name, each in manifest["files"].items()}
    arrays = dict(np.load(io.BytesIO(files[ARRAYS]), allow_pickle=False))
    stored = _unpacked(manifest["rules"], arrays)
    picks = pd.DataFrame({name: each["picks"] for name, each in stored.items()}, arrays["ids"])
    rules = {
        name: _thawed(each["rule"]) or Picks(manifest["id"], dict(picks[name]), whole=True)
        for name, each in stored.items()
    }
    cost, set_aside = Cost.from_state(manifest["cost"]), SetAside(**manifest["set_aside"])
    record = manifest["record"]
    budgets = {x: y["budget"] for x, y in record["methods"].items() if x in rules and "budget" in y}
    return FrozenRules(rules, cost, set_aside, {}, sealed, picks, record, budgets=budgets)


def _state(rule: Rule) -> dict[str, Any] | None:
    """None for a rule that is a user's code, of which only the picks can be kept."""
    match rule:
        case Where() | Picks() | Tree():
            return {"form": type(rule).__name__, **vars(rule)}
        case Scaled():
            inner = _state(rule.rule)
            return inner and {"form": "Scaled", "rule": inner, "share": rule.share}
        case Predicted(method=method):
            state = _method_state(method)
            return state and {**vars(rule), "form": "Predicted", **state}
    return None


def _method_state(method: Method) -> dict[str, Any] | None:
    name, state = type(method).__name__, None
    if type(method) is AveragedMethods:
        members = {x: _method_state(each) for x, each in method.methods.items()}
        if all(members.values()):
            state = {"members": members, "weights": method.weights.to_dict()}
    elif name in METHODS and getattr(METHODS[name], name) is type(method):
        state = method.state()
    return state and {"method": name, "state": state}


def _method(stored: dict[str, Any]) -> Method:
    name, state = stored["method"], stored["state"]
    if name != AveragedMethods.__name__:
        return getattr(METHODS[name], name).from_state(state)
    members = {x: _method(each) for x, each in state["members"].items()}
    return AveragedMethods.from_state(state | {"members": members})


def _thawed(state: dict[str, Any] | None) -> Rule | None:
    if state is None:
        return None
    if state["form"] == "Where":
        return Where(state["text"])
    if state["form"] == "Tree":
        return Tree(state["root"], state["unsupported"])
    if state["form"] == "Picks":
        return Picks(state["id"], state["treat"], state["whole"])
    if state["form"] == "Scaled":
        inner = _thawed(state["rule"])
        return inner and Scaled(inner, state["share"])
    try:
        method = _method(state)
    except InputError:  # a library has changed; the picks still stand
        return None
    return Predicted(method, state["cutoff"], state["tie_share"])


def _packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Arrays are put aside under their content's hash, so that equal ones are kept once."""
    if isinstance(value, np.ndarray):
        content = f"{value.dtype} {value.shape}".encode() + value.tobytes()
        key = hashlib.sha256(content).hexdigest()[:24]
        arrays[key] = value
        return {"$array": key}
    if isinstance(value, dict):
        return {key: _packed(each, arrays) for key, each in value.items()}
    return [_packed(x, arrays) for x in value] if isinstance(value, list | tuple) else value


def _unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, dict):
        if isinstance(value.get("$array"), str):
            return arrays[value["$array"]]
        return {key: _unpacked(each, arrays) for key, each in value.items()}
    return [_unpacked(each, arrays) for each in value] if isinstance(value, list) else value


def _npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """At the quickest compression, as NumPy's own level takes seconds on a forest."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return stream.getvalue()


def _whole_if_possible(treat: np.ndarray) -> np.ndarray:
    return treat if (treat % 1).any() else treat.astype(int)


def digest(name: str, content: bytes) -> str:
    # Git on Windows changes the line ends of text, and that changes no rule.
    return hashlib.sha256(
        content if name == ARRAYS else content.replace(b"\r\n", b"\n")
    ).hexdigest()


def _unchanged(path: Path, sha256: str) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    if digest(path.name, content) != sha256:
        raise InputError(
            f"{path} has changed or gone since the rules were frozen. Restore it: rules made after "
            "seeing an experiment cannot be judged by it."
        )
    return content
