"""Fits on joblib's processes and on a Dask cluster equal the local ones."""

import os
import pickle

import joblib
import pytest
from numpy.testing import assert_array_equal

from gaussprop import SwitchingModel, fit_switching
from gaussprop.switching import choose_n_states
from gaussprop.switching._workers import cluster
from reference.switching import random_problem

ARGUMENTS, STIMULUS = random_problem(90, 3, 2, 4, 1)
STIMULI = [STIMULUS[:frames] for frames in (90, 40, 65)]
RUNS = [SwitchingModel(**ARGUMENTS).simulate(len(s), s, seed=len(s)).y for s in STIMULI]


def assert_as_local(n_jobs):
    for count in 3, 1:
        options = {"stimulus": STIMULI[:count], "n_restarts": 2, "max_iter": 60, "tol": 1}
        local, remote = (
            fit_switching(RUNS[:count], 2, ARGUMENTS["response"], n_jobs=jobs, **options)
            for jobs in (None, n_jobs)
        )
        assert pickle.dumps(remote) == pickle.dumps(local)
    local, remote = (
        choose_n_states(RUNS, [1, 2], ARGUMENTS["response"], n_restarts=1, tol=1, n_jobs=jobs)
        for jobs in (None, n_jobs)
    )
    assert_array_equal(remote.scores, local.scores)


def test_local_processes_give_the_local_result_from_mapped_runs():
    assert_as_local(2)
    with cluster([(y, None) for y in RUNS], 2) as workers:
        seen = list(workers.map(lambda _, run, own: type(run[0]).__name__, None, [None] * 3))
    assert seen == ["memmap"] * 3


@pytest.mark.filterwarnings("ignore:.*(dashboard|Port 8787|fork)")
def test_a_dask_cluster_gives_the_local_result_and_keeps_the_runs():
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as processes,
        distributed.Client(processes),
        joblib.parallel_config(backend="dask"),
    ):
        assert_as_local(-1)

        def mark(_, run, own):
            """Counts the visits to this process's copy of a run, in its first element."""
            run[0][0, 0] += 1
            return os.getpid(), run[0][0, 0]

        with cluster([(0 * y, None) for y in RUNS], -1) as workers:
            visits = [list(workers.map(mark, None, [None] * 3)) for _ in range(6)]
    for of_run in zip(*visits, strict=True):
        pids, counts = zip(*of_run, strict=True)
        assert os.getpid() not in pids
        assert counts.count(1) <= len(set(pids))
