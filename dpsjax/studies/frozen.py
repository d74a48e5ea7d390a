"""Rules on disk, as JSON and arrays under one hash. The folder holds no code, and nobody's row."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

import dpsjax
import reduced_form
from dpsjax.files import file_stem, refuse_newer, spreadsheet_csv, strict_json
from dpsjax.studies.row_numbers import refuse_moved_rows
from dpsjax.studies.sealed import (
    ARRAYS,
    MANIFEST,
    SEAL,
    arrays_in,
    digest,
    listed_files,
    located,
    npz,
    packed,
    unchanged,
    unpacked,
)
from evaluation import (
    AveragedMethods,
    Caution,
    Comparison,
    Context,
    Cost,
    Experiment,
    InputError,
    Method,
    Recommendation,
    Rule,
    columns,
    labels,
)
from evaluation.firewall import SetAside
from evaluation.reading.values import narrowed
from evaluation.rule import Advice, Picks, Predicted, Scaled, Where
from evaluation.tree import Tree
from evaluation.value_labels import Codebook

FORMAT = 2  # format 1 lacks some keys and has no private files, and opens as it is
KIND = "dpsjax rules"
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

    def evaluate(self, experiment: Experiment, **options: Any) -> Comparison:
        self.refuse_moved_rows(experiment)
        return super().evaluate(experiment, **options)

    def refuse_moved_rows(self, target: Context) -> None:
        by_id = self.set_aside.ids or any(isinstance(x, Picks) for x in self.rules.values())
        if by_id and "numbered" in self.record:
            refuse_moved_rows(target, self.picks.index, self.record["numbered"])


@dataclass(frozen=True, repr=False)
class OnlyPicks(Picks):
    """What is left of a rule that cannot be rebuilt."""

    reason: str = ""
    unsupported: bool = False

    def advise(self, rows: pd.DataFrame) -> Advice:
        new = ~pd.Index(labels.keys(columns.complete(rows, self.id))).isin(list(self.treat))
        columns.refuse_rows(rows, new, "The rule has only its frozen picks, and none", self.reason)
        doubt = Caution("It was so when it was frozen.", unsupported=True)
        return replace(super().advise(rows), cautions=[doubt] if self.unsupported else [])


def file_stems(names: list[str]) -> dict[str, str]:
    """A name for each rule's files that any system allows."""
    stems = {name: file_stem(name) for name in names}
    owners: dict[str, str] = {}
    for name, stem in stems.items():
        if (other := owners.setdefault(stem.casefold(), name)) != name:
            raise InputError(f"The methods '{other}' and '{name}' would share files. Rename one.")
    return stems


def freeze(found: Recommendation, target: Context, record: Mapping[str, Any]) -> dict[str, bytes]:
    """The files, by their paths from `rules/`. Those with people's rows are in `../private/`.

    They depend on no hidden outcome, and not on the order of rows.
    """
    id, stems, order = str(target.roles.id), file_stems(list(found.rules)), target.id_keys.argsort()
    files: dict[str, bytes] = {}
    rules = {}
    arrays: dict[str, np.ndarray] = {"ids": target.id_keys[order].astype(str)}
    for name, rule in found.rules.items():
        treat, doubted = found.advice[name].treat, found.advice[name].unsupported
        table = pd.DataFrame(
            {id: narrowed(target.frame[id], is_id=True), "treat": _whole_if_possible(treat)}
        )
        files[f"{stems[name]}.csv"] = spreadsheet_csv(table.sort_values(id)).encode()
        entry = {"picks": treat[order], "unsupported": doubted, "rule": _state(rule)}
        rules[name] = packed(entry, arrays, files)
    files[ARRAYS] = npz(arrays)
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
    """From `rules/` or the folder above it. `sha256` is the hash in the pre-analysis plan.

    A rule that needs `private/`, where that is absent, knows only the people whom it first advised.
    """
    folder = Path(folder)
    folder = located(folder, "rules") if (folder / "rules" / MANIFEST).exists() else folder
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds no frozen rules. `dpsjax recommend` writes them.")
    sealed = _sealed_hash(folder)
    text = unchanged(folder, MANIFEST, sealed)
    if sha256 is not None and sha256.strip().lower() != sealed:
        raise InputError(f"The rules in {folder} have changed: their hash is {sealed}.")
    try:
        manifest = json.loads(text)
        refuse_newer(folder / MANIFEST, manifest["format"], FORMAT)
        return _opened(manifest, listed_files(folder, manifest["files"]), sealed)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, BadZipFile) as error:
        raise InputError(
            f"{folder} holds damaged rules ({error!r}). Ask for the folder as dpsjax wrote it."
        ) from None


def _sealed_hash(folder: Path) -> str:
    path = located(folder, SEAL)
    try:
        return json.loads(path.read_bytes() if path.is_file() else b"")["sha256"]
    except (OSError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is missing or damaged. Restore it.") from None


def _opened(manifest: dict[str, Any], files: dict[str, bytes], sealed: str) -> FrozenRules:
    arrays, rules = arrays_in(files[ARRAYS]), {}
    stored = unpacked(manifest["rules"], arrays, files)
    picks = pd.DataFrame({name: each["picks"] for name, each in stored.items()}, arrays["ids"])
    for name, each in stored.items():
        try:
            rules[name] = _thawed(each["rule"])
        except InputError as error:  # the picks still stand
            doubted = each.get("unsupported", False)
            rules[name] = OnlyPicks(manifest["id"], dict(picks[name]), str(error), doubted)
    cost, set_aside = Cost.from_state(manifest["cost"]), SetAside(**manifest["set_aside"])
    record = manifest["record"]
    budgets = {x: y["budget"] for x, y in record["methods"].items() if x in rules and "budget" in y}
    return FrozenRules(rules, cost, set_aside, {}, sealed, picks, record, budgets=budgets)


def _state(rule: Rule) -> dict[str, Any] | None:
    """None for a rule that is a user's code, of which only the picks can be kept."""
    match rule:
        case OnlyPicks():
            return None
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
    return state and {"method": name, "state": state, "codebook": method.codebook}


def _method(stored: dict[str, Any]) -> Method:
    name, state = stored["method"], stored["state"]
    if state is None:
        raise InputError(
            "It needs the rows that it learned from. Put the folder `private` that was written "
            "with the rules beside them, or have its keeper apply the rule."
        )
    if name == AveragedMethods.__name__:
        members = {x: _method(each) for x, each in state["members"].items()}
        method: Method = AveragedMethods.from_state(state | {"members": members})
    else:
        method = getattr(METHODS[name], name).from_state(state)
    method.codebook = Codebook(stored.get("codebook"))
    return method


def _thawed(state: dict[str, Any] | None) -> Rule:
    if state is None:
        raise InputError("It is code, which is never frozen. Judge it from Python.")
    if state["form"] == "Where":
        return Where(state["text"], Codebook(state.get("codebook")))
    if state["form"] == "Tree":
        return Tree(state["root"], state["unsupported"], Codebook(state.get("codebook")))
    if state["form"] == "Picks":
        return Picks(state["id"], state["treat"])
    if state["form"] == "Scaled":
        return Scaled(_thawed(state["rule"]), state["share"])
    return Predicted(_method(state), state["cutoff"], state["tie_share"])


def _whole_if_possible(treat: np.ndarray) -> np.ndarray:
    return treat if (treat % 1).any() else treat.astype(int)
