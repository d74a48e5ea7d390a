"""Several devices, and a GPU's way of working, against one CPU device."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dpsjax
from dpsjax.runtime import batching, threads
from dpsjax.runtime.compiler import on_cpu
from dpsjax.solver import kernels, solver
from tests import careers, devices


def elsewhere(kind, count):
    command = [sys.executable, "-m", "tests.devices", kind, str(count)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_people_are_sharded_with_no_change_of_results(monkeypatch):
    found = elsewhere("sharded", 3)
    assert (found["shards"], found["device"]) == ([0, 1, 2], "3 x cpu")
    assert found["tiles"] > 3 and found["tiles"] % 3, "the last call should be padded"
    monkeypatch.setattr(solver, "sizes_for_device", lambda: devices.SMALL_TILES)
    for name, expected in devices.in_many_tiles()[1].items():
        assert_allclose(found[name], expected, rtol=1e-10 if on_cpu() else 1e-5, err_msg=name)


def test_batches_and_a_gpus_tiles_change_nothing():
    found = elsewhere("as_on_a_gpu", 1)
    assert found["largest_batch"] > 1
    for name, expected in devices.in_batches().items():
        assert_allclose(found[name], expected, rtol=1e-9, err_msg=name)


def test_each_gpu_gets_as_many_tiles(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_device_count", lambda: 4)
    count = solver.sizes_for_device().tile_count
    assert [count(work, 10**6) for work in (10**6, 10**8, 10**9)] == [1, 4, 8]


def test_the_likelihood_lowers_for_cuda():
    problem = dpsjax.Problem(careers.model(), careers.people(50), choice="choice")
    of, theta = problem._likelihood.runner, problem._theta(careers.PARAMS)
    call = theta, of.tables, of.tiles[0].covariates, problem._weighted.placed[0]
    with jax.enable_x64():
        function = jax.jit(kernels.lane_scores_together, static_argnums=0)
        traced = function.trace(of.program, of.tiles[0], [call, call])
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "xf64>" in text and "f32>" not in text


def test_an_error_in_a_batch_reaches_every_thread_in_it():
    batches, outcomes = [], []

    def fails_once(calls):
        batches.append(sorted(calls))
        if len(batches) == 1:
            raise ZeroDivisionError
        return [np.array(calls)]

    def call(number):
        try:
            outcomes.append(batcher(number))
        except Exception as error:
            outcomes.append(type(error))

    batcher = batching.Batcher(fails_once, 3)
    callers = [threading.Thread(target=call, args=[x], daemon=True) for x in range(3)]
    with batcher._turn:  # as while an earlier batch runs, so that all three gather in the next
        for caller in callers:
            caller.start()
        while len(batcher._waiting) < 3:
            time.sleep(1e-3)
    for caller in callers:
        caller.join(timeout=3)
    assert (batches, outcomes) == ([[0, 1, 2]], [ZeroDivisionError] * 3)
    assert batcher(7) == [7]


@pytest.mark.slow
def test_the_pure_likelihood_runs_under_pmap():
    found = elsewhere("in_parallel_chains", 4)
    assert found["tiles"] > 1
    assert_allclose(found["mapped"], found["expected"], rtol=1e-10)


@pytest.mark.skipif(threads.cores() < 2, reason="one core")
def test_a_core_that_falls_idle_helps_the_last_task():
    both = threading.Barrier(2, timeout=0.05)

    def meets(_):
        try:
            return both.wait() >= 0
        except threading.BrokenBarrierError:
            both.reset()
            return False

    def task(last):
        return last and any(all(threads.parallel_map(meets, [0, 1])) for _ in range(200))

    for tasks in ([True, False], [False, True]):
        assert threads.parallel_map(task, tasks) == tasks
    assert threads.parallel_map(np.square, range(50)) == [x * x for x in range(50)]


def test_deep_work_from_many_threads_ends_and_frees_every_core():
    def leaves(depth):
        return (
            sum(threads.parallel_map(leaves, [depth - 1] * 3)) if depth else time.sleep(1e-4) or 1
        )

    with ThreadPoolExecutor(12) as callers:
        assert list(callers.map(leaves, [5] * 12, timeout=60)) == [3**5] * 12
    assert threads.spare.taken == 0
