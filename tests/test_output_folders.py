import json
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dpsjax
from benchmarks.progresa import STUDY as FIT
from dpsjax.studies import ex_ante, frozen
from evaluation import InputError
from tests.commands import invoke, results
from tests.test_fit_command import CHILDREN
from tests.test_studies import NEW, STUDY, write  # noqa: F401

OTHER = STUDY.replace("age >= 13", "age >= 12")
CONTEXTS = STUDY.replace("holdout = 0.5", 'context = "area"')
AREAS = NEW.assign(area=NEW.village // 2 % 3)


@pytest.fixture
def study(write, tmp_path, monkeypatch):  # noqa: F811
    """Writes `study.toml` in the current folder."""
    monkeypatch.chdir(tmp_path)
    write()
    return write


@pytest.fixture
def no_fits(monkeypatch):
    return lambda: monkeypatch.setattr(ex_ante.Plan, "run", lambda *_: pytest.fail("It fitted"))


def succeed(*arguments):
    done = invoke(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def effect(*more):
    return "effect", "new.csv", "--outcome", "enrolled", "--treatment", "treated", *more


def contents(folder="results"):
    files = {x.relative_to(folder).as_posix(): x for x in Path(folder).rglob("*") if x.is_file()}
    return {name: x.read_bytes() for name, x in files.items() if not name.startswith(".")}


def names(folder):
    return sorted(each.name for each in Path(folder).iterdir())


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def as_first_released(folder="results"):
    for path in Path(folder).rglob("results.json"):
        found = json.loads(path.read_bytes())
        later = "file_hashes", "own_hash", "folder_notes", "reading"
        path.write_text(json.dumps({x: y for x, y in found.items() if x not in later}))


def test_a_users_table_stays_and_ours_is_written_beside_it(study):
    put("results/tables/balance.tex")
    for _ in range(2):
        assert "balance.dpsjax.tex" in succeed(*effect("--controls", "age"))
    assert contents()["tables/balance.tex"] == b"mine"
    assert {*results(Path("results"))["files"], "results.json", "tables/balance.tex"} == {
        *contents()
    }


@pytest.mark.parametrize(
    "name", ["report.html", "results.json", "rules/mine.txt", "tables", "private", "earlier"]
)
def test_a_users_file_in_the_way_is_refused_before_the_fits(study, no_fits, name):
    no_fits()
    put(f"results/{name}", '{"format": 1}')
    with pytest.raises(InputError, match=rf"{name.split('/')[0]} .*another --out"):
        dpsjax.run_study("study.toml", "results")
    assert contents() == {name: b'{"format": 1}'}


@pytest.mark.parametrize("name", ["tables/effect.tex", "report.html", "results.json"])
def test_a_rerun_replaces_its_own_files_unless_one_was_edited(study, name):
    succeed(*effect("--controls", "age"))
    succeed(*effect())
    assert {*contents()} == {*results(Path("results"))["files"], "results.json"}
    before = contents()
    Path("results", name).write_bytes(before[name].replace(b"0.", b"1.", 1))
    edited = contents()
    assert str(Path("results/earlier/effect")) in succeed(*effect())
    assert contents("results/earlier/effect") == edited != before


def test_each_command_keeps_the_others_results(study):
    succeed("recommend", "study.toml")
    plan = contents()
    for _ in range(2):
        succeed("evaluate", "study.toml", "--rules", "results")
    assert results(Path("results"))["command"] == "evaluate"
    assert contents("results/earlier/recommend") == plan
    verdict = {x: y for x, y in contents().items() if not x.startswith("earlier")}
    assert str(Path("results/earlier/evaluate")) in succeed(*effect())
    assert contents("results/earlier/evaluate") == verdict
    assert not Path("results/tables/ranking.csv").exists()
    succeed("evaluate", "study.toml", "--rules", "results")
    assert names("results/earlier") == ["effect", "evaluate", "recommend"]


def test_a_fit_stays_for_designs_and_is_never_lost(study):
    CHILDREN[:1500].to_csv("simulated-mexico.csv", index=False)
    lines = [x for x in FIT.splitlines() if not x.startswith("type_shares")]
    put("fit.toml", "\n".join(lines).replace("types = 3", "types = 1") + "\n[estimation]\nstarts=1")
    put("results/fit.json")
    assert "fit.json is in the way" in invoke("fit", "fit.toml").stderr
    Path("results/fit.json").unlink()
    put("results/finished-starts/start-here.json")
    succeed("fit", "fit.toml")
    Path("results/finished-starts/start-here.json").unlink()
    fit = contents()
    succeed(*effect())
    succeed("design", "fit.toml", "--fit", "results/fit.json")
    assert contents("results/earlier/fit") == fit
    succeed("fit", "fit.toml", "--seed", 5)
    assert contents("results/earlier/design")["fit.json"] == fit["fit.json"]


def test_a_study_leaves_the_starts_of_an_interrupted_fit(study):
    put(start := Path(f"results/finished-starts/start-{'0' * 32}.json"))
    succeed("study", "study.toml")
    assert start.exists()


def test_a_folder_with_no_hashes_is_kept_whole(study):
    dpsjax.run_study(study(CONTEXTS, AREAS), "results")
    as_first_released()
    before = contents()
    dpsjax.run_study(study(), "results")
    assert contents("results/earlier/study") == before
    assert not Path("results/contexts").exists()


def test_a_dropped_context_goes_and_its_rules_are_kept(study):
    dpsjax.run_study(study(CONTEXTS, AREAS), "results")
    before = contents()
    dpsjax.run_study("study.toml", "results")
    assert contents() == before
    dpsjax.run_study(study(CONTEXTS, AREAS.query("area < 2")), "results")
    assert names("results/contexts") == ["0", "1"]
    assert contents("results/earlier/study") == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OTHER + '[evaluation]\nadjust = ["aeg"]', r"evaluation\.adjust.*Did you mean 'age'"),
        (OTHER + '[evaluation]\nadjust = ["grade"]', "uses 'grade', which may be affected"),
        (OTHER + '[report]\nby = ["aeg"]', r"report\.by.*Did you mean 'age'"),
        (OTHER.replace("holdout = 0.5", 'truth = "none.csv"'), r"none\.csv"),
        (OTHER.replace("holdout = 0.5", "holdout = 0"), r"target\.holdout"),
        (CONTEXTS + '[report]\nby = ["aeg"]', r"report\.by"),
    ],
    ids=["adjust", "withheld", "by", "truth", "holdout", "contexts"],
)
def test_mistakes_are_found_before_the_fits(study, no_fits, text, message):
    no_fits()
    with pytest.raises(InputError, match=message):
        dpsjax.run_study(study(text, AREAS), "results")


def test_final_rules_refuse_another_study_before_its_fits(study, no_fits):
    succeed("recommend", "study.toml")
    succeed("study", "study.toml")
    no_fits()
    with pytest.raises(InputError, match="never replaced"):
        dpsjax.run_study(study(OTHER), "results")


def test_a_late_failure_leaves_the_old_run(study, monkeypatch):
    succeed("study", "study.toml")
    before = contents()
    monkeypatch.setattr("dpsjax.commands.study.study_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dpsjax.run_study(study(OTHER), "results")
    assert contents() == before


def test_an_edited_file_of_picks_is_kept_when_the_same_rules_come_again(study):
    sha256 = dpsjax.run_study("study.toml", "results").sha256
    put("results/rules/teens.csv")
    dpsjax.run_study("study.toml", "results")
    assert contents()[f"rules-{sha256[:12]}/teens.csv"] == b"mine"
    assert dpsjax.load_rules("results").sha256 == sha256


class Killed(BaseException):
    pass


@pytest.mark.parametrize("stop", [OSError(28, "No space"), KeyboardInterrupt(), Killed()], ids=repr)
def test_a_stop_at_any_step_leaves_one_whole_run(tmp_path, monkeypatch, stop):
    from dpsjax.report.folder import check_folder, publish
    from dpsjax.studies.rules_folder import NewRules

    def run(folder, command):
        content = command.encode()
        files = dict.fromkeys(["tables/a.csv", f"figures/{command}.png", "report.html"], content)
        rules = NewRules({"frozen.json": content, f"../private/{command}.npz": content}, False)
        record = {"format": 1, "command": command, "versions": {"dpsjax": ""}}
        publish(folder, files, record | {"rules_sha256": rules.sha256}, rules, [])

    def stopping(function):
        def call(*arguments, **options):
            steps.append(function)
            dead = isinstance(stop, Killed) and len(steps) > step
            if len(steps) == step or dead:
                raise stop
            return function(*arguments, **options)

        return call

    monkeypatch.chdir(tmp_path)
    run(folder := Path("results"), "old")
    old = contents(shutil.copytree(folder, "start"))
    run(folder, "new")
    new, seen = contents(), []
    for step in range(1, 100):
        shutil.rmtree(folder)
        shutil.copytree("start", folder)
        steps = []
        with monkeypatch.context() as patch:
            for owner, name in (Path, "rename"), (Path, "write_bytes"), (shutil, "rmtree"):
                patch.setattr(owner, name, stopping(getattr(owner, name)))
            try:
                run(folder, "new")
                break
            except type(stop):
                pass
        if not (folder / "results.json").exists():
            assert isinstance(stop, Killed)
            with pytest.raises(InputError, match="has not finished writing"):
                dpsjax.load_results(folder)
            check_folder(folder, [], [])  # as every command begins
        assert contents() in (old, new), step
        seen.append(contents() == new)
    assert len(seen) > 20 and not seen[0] and seen[-1]


def test_runs_at_once_take_turns(study):
    def command(name):
        dpsjax.run_study("study.toml", "results", command=name)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(command, "abc"))
    folders = [Path("results"), *Path("results/earlier").iterdir()]
    assert sorted(results(x)["command"] for x in folders) == ["a", "b", "c"]
    assert all((x / name).exists() for x in folders for name in results(x)["files"])


def test_another_process_cannot_take_a_folder_that_is_being_written(tmp_path):
    from dpsjax.changes import LOCK, changing

    script = "import sys, filelock; filelock.FileLock(sys.argv[1], timeout=0).acquire()"
    with changing(tmp_path):
        done = subprocess.run([sys.executable, "-c", script, tmp_path / LOCK], capture_output=True)
    assert b"Timeout" in done.stderr


def test_a_list_of_files_reaches_nothing_but_a_runs_own(study, tmp_path):
    succeed(*effect())
    others = ["../thesis.txt", str(tmp_path / "thesis.txt"), "tables/../../thesis.txt", "notes.txt"]
    put("thesis.txt")
    put("results/notes.txt")
    put("results/results.json", json.dumps(results(Path("results")) | {"command": "../../x"}))
    found = results(Path("results"))
    put("results/results.json", json.dumps(found | {"files": found["files"] + others}))
    succeed(*effect())
    assert Path("thesis.txt").exists() and Path("results/notes.txt").exists()
    assert len(names("results/earlier")) == 1
    put("results/.dpsjax-partial/moves.json", '[["../thesis.txt", ".dpsjax-partial/0"]]')
    assert "is damaged" in invoke(*effect()).stderr
    assert Path("thesis.txt").exists()


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_nothing_is_removed_behind_a_link(study):
    succeed(*effect())
    Path("results/tables").symlink_to(Path("results/tables").rename("paper").resolve())
    before = contents("paper")
    assert "is a file or a link" in invoke("study", "study.toml").stderr
    assert contents("paper") == before


def test_a_name_in_another_case_is_our_own_file(study, monkeypatch):
    """Two links to one file stand in for a file system that ignores case."""
    succeed("study", "study.toml")
    twin, rename = Path("results/tables/Teens_treated.csv"), Path.rename
    if not twin.exists():
        twin.hardlink_to(own := twin.with_name(twin.name.lower()))
        monkeypatch.setattr(Path, "rename", lambda x, y: (x == own and twin.unlink(), rename(x, y)))
    succeed("study", study(STUDY.replace("teens", "Teens")))
    assert "tables/Teens_treated.csv" in results(Path("results"))["files"]


def test_private_rows_are_the_owners_and_stay_beside_their_rules(study, monkeypatch):
    freeze = frozen.freeze

    def with_rows(found, target, record):
        name = f"../private/{record['methods']['teens']['treat'][-2:] * 8}.npz"
        return freeze(found, target, record | {"rows": name}) | {name: b"rows"}

    monkeypatch.setattr(frozen, "freeze", with_rows)
    succeed("study", "study.toml")
    succeed("study", study(OTHER))
    succeed(*effect())
    assert len(list(Path("results").glob("rules*"))) == 2
    found = {x for x in contents() if "private" in x}
    first, second = (f"private/{age * 8}.npz" for age in ("13", "12"))
    assert found == {first, second, f"earlier/study/{second}"}
    if os.name != "nt":
        assert {stat.S_IMODE(Path("results", x).stat().st_mode) for x in found} == {0o600}


def test_the_demo_writes_nothing_in_a_folder_that_it_cannot_use(tmp_path, no_fits):
    no_fits()
    put(tmp_path / "report.html")
    assert invoke("demo", "--out", tmp_path, "--children", 1000).returncode == 2
    assert contents(tmp_path) == {"report.html": b"mine"}


def test_names_that_any_system_allows():
    from dpsjax.files import file_stem

    changed = {"con": "_con", "NUL:tree": "_NUL.tree", "com1 .x": "_com1 .x", "a.": "a_"}
    changed |= {"a ": "a_", "..": "__", "": "_", "a/b": "a_b", "学" * 99: "学" * 66}
    assert {name: file_stem(name) for name in changed} == changed
    assert all(file_stem(name) == name for name in ("control", "com10", "age_sex", "São Paulo"))
