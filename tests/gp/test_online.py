import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gaussprop import GaussianProcess, OnlineGaussianProcess
from reference.gp_problems import errors, problem, queries


@given(
    capacity=st.integers(1, 20),
    steps=st.lists(st.tuples(st.booleans(), st.integers(0, 11)), max_size=12),
    extra=st.sampled_from([None, [0.01, 0.02]]),
)
def test_any_sequence_of_updates_gives_a_fresh_build(capacity, steps, extra):
    x, y, *scales = problem(140, 3, 2)

    def build(rows):
        return GaussianProcess(x[rows], y[rows], *scales, prior_mean=0.3, extra_noise_var=extra)

    held, used = [0], 1
    online = OnlineGaussianProcess(build(held), capacity)
    for adding, number in steps:
        if adding:
            online.add(x[used : used + number], y[used : used + number])
            held = [*held, *range(used, used + number)][-capacity:]
            used += number
        elif len(held) > 1:
            index = number % (2 * len(held)) - len(held)
            online.drop(index)
            del held[index]
    fresh, snapshot = build(held), online.snapshot()
    m, s = queries(x, [0, 0.1, 2])
    assert len(online) == len(held)
    assert_array_equal(snapshot.inputs, x[held])
    assert_allclose(snapshot.log_likelihood, fresh.log_likelihood, rtol=1e-10)
    for model in online, snapshot:
        assert errors(model.propagate(m, s), fresh.propagate(m, s), s, scales[1]).max() < 1e-9
        assert_allclose(model.predict(m), fresh.predict(m), atol=1e-11)


@pytest.mark.parametrize(("snr", "tolerance"), [(30, 1e-9), (1e4, 1e-5)])
@pytest.mark.parametrize("path", ["scattered", "orbit"])
def test_ten_thousand_updates_do_not_drift(snr, tolerance, path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((10_060, 2))
    if path == "orbit":
        t = 0.05 * np.arange(len(x))
        x = np.stack([np.sin(t), np.cos(1.3 * t)], 1)
    y = np.sin(x[:, :1] + x[:, 1:]) + rng.standard_normal((len(x), 1)) / snr
    online = OnlineGaussianProcess(GaussianProcess(x[:60], y[:60], 1.5, 1, 1 / snr), 60)
    for point in zip(x[60:], y[60:], strict=True):
        online.add(*point)
    fresh = GaussianProcess(x[-60:], y[-60:], 1.5, 1, 1 / snr)
    m, s = queries(x[-60:], [0, 1e-6, 1e-3, 0.1, 1, 10])
    found, expected = (model.propagate(m, s, noise=False) for model in (online, fresh))
    assert errors(found, expected, s, 1).max() < tolerance


def test_a_snapshot_and_a_copy_ignore_later_updates():
    x, y, *scales = problem(12, 2, 1)
    online = OnlineGaussianProcess(GaussianProcess(x[:10], y[:10], *scales), 10)
    others, before = (online.snapshot(), copy.copy(online)), online.predict(x)
    online.add(x[10:], y[10:])
    for other in others:
        assert_array_equal(other.predict(x), before)
    assert not np.allclose(online.predict(x), before)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (1.0, 0.0, "singular to working precision"),
        ([10.0, 20.0, 10.0], [0.0, 0.0, 0.0], "row 2: .*singular"),
        ([10.0, np.nan], [0.0, 0.0], "row 1: inputs must be finite"),
        (10.0, np.inf, "targets must be finite"),
        (10.0, 1e9, "far larger than signal_std"),
        ([[1.0, 2.0]], [0.0], r"must have shapes.*got \(1, 2\) and \(1,\)"),
    ],
)
def test_a_refused_update_changes_nothing(inputs, targets, message):
    online = OnlineGaussianProcess(GaussianProcess([0, 1, 2], [1, 0, 1], 1, 1, 1e-9), 3)
    untouched = copy.copy(online)
    with pytest.raises(ValueError, match=message):
        online.add(inputs, targets)
    for _ in range(2):
        assert online.propagate([0.5], [[1]]) == untouched.propagate([0.5], [[1]])
        assert_array_equal(online.snapshot().inputs, untouched.snapshot().inputs)
        online.drop()
        untouched.drop()


def test_misuse_is_named():
    model = GaussianProcess([0, 1], [1, 0], 1, 1, 0.1)
    for start, capacity, message in [
        (model, 1, "capacity must be at least the model's 2 points"),
        (model, 10**7, "GB of memory"),
        (GaussianProcess([0, 1], [1, 0], 1, 1, 0.1, inducing_inputs=[0]), 5, "not sparse"),
        (GaussianProcess([0, 1], [1, 0], 1, 1, 0.1, extra_noise_var=[[0], [1]]), 5, "same extra"),
    ]:
        with pytest.raises(ValueError, match=message):
            OnlineGaussianProcess(start, capacity)
    online = OnlineGaussianProcess(model, 2)
    with pytest.raises(ValueError, match="index must lie between -2 and 1, got 2"):
        online.drop(2)
    online.drop()
    with pytest.raises(ValueError, match="only point"):
        online.drop()


def test_threads_take_turns():
    x, y, *scales = problem(150, 3, 2)
    online = OnlineGaussianProcess(GaussianProcess(x[:1], y[:1], *scales), 150)

    def step(row):
        online.add(x[row], y[row])
        online.propagate(x[row], np.eye(3))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(1, 150)))
    assert_allclose(online.predict(x), GaussianProcess(x, y, *scales).predict(x), atol=1e-9)
