"""A limit on cores binds every kind of work, and changes no result."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import dpsjax
from dpsjax.runtime import threads
from reduced_form.forest.trees import in_threads
from tests import logit


def threads_used():
    """By the engine's tasks, by preparatory work, and by forests within those tasks."""
    seen = set()

    def note(_=None):
        time.sleep(0.005)
        seen.add(threading.get_ident())

    with threads.in_background(note):
        time.sleep(0.02)
    threads.parallel_map(lambda _: in_threads(note, range(3), -1), range(4))
    in_threads(note, range(3), 2)
    return len(seen)


def libraries():
    return {x["filepath"]: x["num_threads"] for x in threadpool_info()}


@pytest.mark.skipif(threads.cores() < 2, reason="one core")
def test_a_limit_binds_until_it_is_lifted():
    before = libraries()
    with dpsjax.set_cores(1):
        with dpsjax.set_cores(None):
            assert threads_used() > 1
        assert threads_used() == 1
        assert set(libraries().values()) == {1}
    assert threads_used() > 1 and libraries() == before


def test_forests_within_tasks_share_the_cores():
    running, most = set(), []

    def note(_):
        running.add(threading.get_ident())
        time.sleep(0.005)
        most.append(len(running))
        running.remove(threading.get_ident())

    with dpsjax.set_cores(2):
        threads.parallel_map(lambda _: in_threads(note, range(4), 4), range(4))
    assert max(most) <= 2


@pytest.mark.slow
def test_a_limit_changes_no_result():
    def results():
        problem = dpsjax.Problem(logit.model(), logit.people(), choice="y")
        fit, X = problem.fit(starts=4), np.random.default_rng(0).normal(size=(600, 2))
        smoother = dpsjax.KernelRegression(bandwidths=[0.3, 0.5]).fit(X, np.sin(X[:, 0]))
        return [
            *fit.theta,
            *np.ravel(dpsjax.bootstrap(problem, fit, 4).draws),
            *smoother.predict(X),
        ]

    with dpsjax.set_cores(1):
        alone = results()
    assert alone == results()


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_a_wrong_number_is_refused(count):
    with pytest.raises(dpsjax.InputError, match="number of cores"):
        dpsjax.set_cores(count)


SHOW = "from evaluation.cores import cores; print(cores())"
COMMAND = (
    "from dpsjax.cli import app; app('power --n 99 --sd 1 --cores 1'.split(), standalone_mode=0)"
)


@pytest.mark.parametrize(("setting", "code"), [("1", SHOW), ("8", f"{COMMAND}; {SHOW}")])
def test_the_environment_and_the_command_line(setting, code):
    environment = os.environ | {"DPSJAX_CORES": setting}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.stdout.split()[-1:] == [b"1"], done.stderr
