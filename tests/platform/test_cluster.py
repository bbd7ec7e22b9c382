"""Work that is spread over processes gives what it gives here."""

import os

import joblib
import numpy as np
import pytest

import gaussprop
from gaussprop._cluster import run_on_workers
from reference.loops_problems import gentle_problem

GP = gaussprop.GaussianProcess(*gentle_problem(40, 3, 2))
RNG = np.random.default_rng(0)
MEANS, CONTROLS = RNG.normal(size=(3, 1, 2)), RNG.normal(size=(5, 12, 1))


@pytest.fixture(scope="module", params=["loky", "dask"])
def backend(request):
    if request.param == "loky":
        yield
        return
    distributed = pytest.importorskip("dask.distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(**options, host="127.0.0.1"), joblib.parallel_config("dask"):
        yield


def test_tasks_run_in_other_processes_on_one_thread(backend):
    for process, threads in run_on_workers(
        [lambda: (os.getpid(), gaussprop.get_config()["threads"])] * 2, 2
    ):
        assert (process != os.getpid(), threads) == (True, 1)


def test_a_batch_of_rollouts_is_the_same(backend):
    arguments = GP, MEANS, 0.01 * np.eye(2), CONTROLS
    spread = gaussprop.rollout(*arguments, n_jobs=2)
    for theirs, ours in zip(spread, gaussprop.rollout(*arguments), strict=True):
        np.testing.assert_array_equal(theirs, ours, strict=True)


def test_a_fit_is_the_same(backend):
    spread = gaussprop.fit_gp(GP.inputs, GP.targets, restarts=4, n_jobs=2)
    local = gaussprop.fit_gp(GP.inputs, GP.targets, restarts=4)
    np.testing.assert_array_equal(spread.lengthscales, local.lengthscales)


def test_an_error_on_a_worker_says_where_in_the_batch(backend):
    covs = np.tile(np.eye(2), (6, 1, 1))
    covs[4] *= -1
    with pytest.raises(ValueError, match=r"semi-definite.*batch\[1\].*counting from item 3"):
        gaussprop.rollout(GP, np.zeros(2), covs, CONTROLS[0], n_jobs=2)


def test_no_workers_is_refused():
    with pytest.raises(ValueError, match="n_jobs must be a number of workers"):
        gaussprop.rollout(GP, MEANS, np.eye(2), CONTROLS, n_jobs=0)
