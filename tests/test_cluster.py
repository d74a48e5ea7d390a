"""A real Dask cluster on this machine gives exactly the numbers of a local run."""

import os
import signal
import socket
import sys

import dask.config
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import dpsjax
from dpsjax.runtime import cluster
from dpsjax.studies.demo.files import write_demo
from tests import logit
from tests.commands import results, run
from tests.manual import run_samples
from tests.test_studies import STUDY
from tests.trials import trial

HERE = "127.0.0.1"


@pytest.fixture(scope="module")
def client():
    addresses = {"host": HERE, "dashboard_address": f"{HERE}:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def problem():
    return dpsjax.Problem(logit.model(), logit.people(), choice="y", cluster="group")


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_starts_and_draws_from_the_command_line(client, tmp_path):
    file = write_demo(tmp_path, 1000, seed=1).with_name("fit.toml")
    text = file.read_text().replace("types = 3", "types = 2")
    file.write_text(text + "[estimation]\nstarts = 5\n")
    before, out = tasks_run(client), tmp_path / "out"
    done = run("fit", file, "--bootstrap", 4, "--out", out, "--scheduler", client.scheduler.address)
    assert done.returncode == 0, done.stderr
    assert tasks_run(client) >= before + 5 + 4
    problem, found = dpsjax.load_problem(file), dpsjax.Fit.load(out / "fit.json")
    fit = problem.fit()
    assert (found.optima, found.std_errors) == (fit.optima, fit.std_errors)
    expected = dpsjax.bootstrap(problem, fit, 4, seed=1).table().loc["mean_effect"]
    assert results(out)["bootstrap"]["std_error"] == expected["std_error"]


def test_left_out_contexts(client, tmp_path):
    trial(80).to_csv(tmp_path / "new.csv", index=False)
    text = STUDY.replace('[reference]\npath = "old.csv"\n', "")
    text = text.replace("holdout = 0.5", 'context = "province"')
    text += '[methods.wrong]\nkind = "strata"\nby = "height"\n'
    (tmp_path / "study.toml").write_text(text)
    before = tasks_run(client)
    found = dpsjax.run_study(tmp_path / "study.toml", tmp_path / "there", scheduler=client)
    assert tasks_run(client) >= before + len(found.contexts)
    expected = dpsjax.run_study(tmp_path / "study.toml", tmp_path / "here")
    assert results(tmp_path / "there") == results(tmp_path / "here")
    assert len(found.failures) == len(found.contexts) > 1
    assert [x.sha256 for x in found.contexts.values()] == [
        x.sha256 for x in expected.contexts.values()
    ]


def test_monte_carlo_draws(client):
    truth = {"a": 0.3, "b": 0.8, "c": -0.5}

    def fit_of(number):
        rows = dpsjax.simulate(logit.model(), truth, logit.people(), seed=number)
        return dpsjax.Problem(logit.model(), rows, choice="choice").fit()

    found, expected = (dpsjax.monte_carlo(fit_of, truth, 6, scheduler=x) for x in (client, None))
    pd.testing.assert_frame_equal(found.estimates, expected.estimates, check_exact=True)
    pd.testing.assert_frame_equal(found.table(), expected.table(), check_exact=True)


def test_a_worker_is_killed_in_the_middle_of_a_draw(client, problem, tmp_path):
    here, killed, fit = os.getpid(), tmp_path / "killed", problem.fit()
    fatal = dpsjax.bootstrap(problem, fit, 6).draws.at[5, "b"]

    def statistic(drawn):
        if os.getpid() != here and drawn.params["b"] == fatal and not killed.exists():
            killed.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return {"ratio": drawn.params["b"] / drawn.params["c"]}

    expected = dpsjax.bootstrap(problem, fit, 12, statistic=statistic)
    found = dpsjax.bootstrap(problem, fit, 12, statistic=statistic, scheduler=client)
    assert int(killed.read_text()) not in client.run(os.getpid).values()
    pd.testing.assert_frame_equal(found.draws, expected.draws, check_exact=True)


def test_the_manuals_sample(client, problem, capsys):
    fit = problem.fit()
    run_samples("docs/scaling.md", dpsjax=dpsjax, problem=problem, fit=fit, client=client)
    assert capsys.readouterr().out == f"{dpsjax.bootstrap(problem, fit, 50)}\n"


def test_a_model_that_changed_since_it_was_traced_is_refused(client):
    slope = np.ones(1)

    def utility(s, p):
        return {"no": 0.0, "yes": p["a"] + slope[0] * p["b"] * s.x + p["c"] * s.z}

    problem = dpsjax.Problem(logit.model(utility=utility), logit.people(), choice="y")
    slope[0] = 2
    with pytest.raises(dpsjax.InputError, match="compute something else"):
        problem.fit(scheduler=client)


def test_other_versions_are_refused(client, problem, monkeypatch):
    versions = cluster._versions() | {"jax": "0.1"}
    monkeypatch.setattr(cluster, "_versions", lambda: versions)
    with pytest.raises(dpsjax.InputError, match=r"this machine has 0\.1"):
        problem.fit(scheduler=client)


def test_no_scheduler_and_no_dask_are_named(problem, monkeypatch):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind((HERE, 0))
        address = f"tcp://{HERE}:{closed.getsockname()[1]}"
        with pytest.raises(dpsjax.InputError, match=f"No Dask scheduler answers at {address}"):
            problem.fit(scheduler=address)
    monkeypatch.delitem(sys.modules, cluster.__name__)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(dpsjax.InputError, match=r"\[dask\]"):
        problem.fit(scheduler=address)
