import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dpsjax
from benchmarks.progresa import STUDY as FIT
from dpsjax.studies import frozen
from evaluation import InputError
from tests.commands import results, run
from tests.test_fit_command import CHILDREN
from tests.test_studies import write  # noqa: F401


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
@pytest.mark.skipif(sys.platform == "win32", reason="it cannot send these signals")
def test_a_stopped_fit_resumes_to_the_same_numbers(tmp_path, unbroken, stop):
    study, out = unbroken / "fit.toml", tmp_path
    command = [sys.executable, "-m", "dpsjax", "fit", study, "--out", out]
    # A job in the background ignores Ctrl-C, and so would its child.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    while not list(out.glob("finished-starts/start-*")):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(getattr(signal, stop))
    assert "Traceback" not in process.communicate()[1]
    assert not (out / "results.json").exists()
    assert run("fit", study, "--out", out).returncode == 0
    assert results(out) == results(unbroken)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    CHILDREN.to_csv(folder / "simulated-mexico.csv", index=False)
    (folder / "fit.toml").write_text(FIT + "[estimation]\nstarts = 8\n")
    assert run("fit", folder / "fit.toml", "--out", folder).returncode == 0
    return folder


@pytest.mark.parametrize("room", [1, 3, 12])
def test_a_full_disk_leaves_nothing_and_a_rerun_finishes(write, tmp_path, monkeypatch, room):  # noqa: F811
    dpsjax.run_study(write(), tmp_path / "unbroken")
    plain, count = Path.write_bytes, iter(range(1000))

    def filling_up(path, content):
        if next(count) < room:
            return plain(path, content)
        plain(path, content[:5])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling_up)
        with pytest.raises(OSError, match=r"Cannot write .*No space left"):
            dpsjax.run_study(write(), tmp_path / "out")
    assert not list((tmp_path / "out").glob("[!.]*"))
    dpsjax.run_study(write(), tmp_path / "out")
    assert results(tmp_path / "out") == results(tmp_path / "unbroken")


@pytest.mark.parametrize("place", ["tables/ranking.csv", "rules/teens.csv"])
def test_inputs_are_never_overwritten(write, tmp_path, place):  # noqa: F811
    study = write()
    (tmp_path / place).parent.mkdir()
    before = (tmp_path / "old.csv").rename(tmp_path / place).read_bytes()
    study.write_text(study.read_text().replace("old.csv", place))
    with pytest.raises(InputError, match="another --out"):
        dpsjax.run_study(study, tmp_path)
    assert (tmp_path / place).read_bytes() == before


def test_stored_results_open_and_newer_formats_are_refused(write, tmp_path, monkeypatch):  # noqa: F811
    stored = dpsjax.load_results("tests/stored/results-format-1.json")
    dpsjax.run_study(write(), tmp_path / "now")
    now = dpsjax.load_results(tmp_path / "now")
    assert stored.keys() <= now.keys()
    assert stored["contrasts"][0].keys() <= now["contrasts"][0].keys()
    (tmp_path / "results.json").write_text(json.dumps(stored | {"format": 99}))
    with monkeypatch.context() as patch:
        patch.setattr(frozen, "FORMAT", 99)
        dpsjax.run_study(write(), tmp_path / "later")
    for load, path in (dpsjax.load_results, tmp_path), (dpsjax.load_rules, tmp_path / "later"):
        with pytest.raises(InputError, match=r"has format 99.*Upgrade dpsjax"):
            load(path)
