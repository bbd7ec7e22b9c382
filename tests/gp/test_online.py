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
    keep=st.sampled_from(["informative", "newest"]),
)
def test_any_sequence_of_updates_gives_a_fresh_build(capacity, steps, extra, keep):
    x, y, *scales = problem(140, 3, 2)

    def build(rows):
        return GaussianProcess(x[rows], y[rows], *scales, prior_mean=0.3, extra_noise_var=extra)

    held, used = [0], 1
    online = OnlineGaussianProcess(build(held), capacity, keep=keep)
    for adding, number in steps:
        if adding:
            online.add(x[used : used + number], y[used : used + number])
            held = [*held, *range(used, used + number)][-capacity:]
            used += number
            if keep == "informative":
                held = np.flatnonzero(np.isin(x[:, 0], online.snapshot().inputs[:, 0])).tolist()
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
    online = OnlineGaussianProcess(
        GaussianProcess(x[:60], y[:60], 1.5, 1, 1 / snr), 60, keep="newest"
    )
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
    online = OnlineGaussianProcess(
        GaussianProcess([0, 1, 2], [1, 0, 1], 1, 1, 1e-9), 3, keep="newest"
    )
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
    with pytest.raises(ValueError, match="keep must be 'informative' or 'newest', got 'all'"):
        OnlineGaussianProcess(model, 2, keep="all")
    online = OnlineGaussianProcess(model, 2)
    with pytest.raises(ValueError, match="index must lie between -2 and 1, got 2"):
        online.drop(2)
    online.drop()
    with pytest.raises(ValueError, match="only point"):
        online.drop()


def test_threads_take_turns():
    x, y, *scales = problem(150, 3, 2)
    online = OnlineGaussianProcess(GaussianProcess(x[:1], y[:1], *scales), 150, keep="newest")

    def step(row):
        online.add(x[row], y[row])
        online.propagate(x[row], np.eye(3))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(1, 150)))
    assert_allclose(online.predict(x), GaussianProcess(x, y, *scales).predict(x), atol=1e-9)


def wave(x):
    return np.sin(2 * x[:, :1]) * np.cos(x[:, 1:])


def raised_on_the_right(x):
    return wave(x) + 1 / (1 + np.exp(-4 * (x[:, :1] - 1)))


class Stream:
    """A full model of `wave`, and noisy points to offer it."""

    def __init__(self, lengthscales=(1, 1.8)):
        self.rng = np.random.default_rng(1)
        self.gp = GaussianProcess(*self.points(wave, 100), lengthscales, 1, 0.02)
        self.online = OnlineGaussianProcess(self.gp, 100)

    def points(self, function, count, low=-3, high=3):
        x = self.rng.uniform(low, high, (count, 2))
        return x, function(x) + 0.02 * self.rng.standard_normal((count, 1))

    def error(self, function, low=-3, high=3, model=None):
        x = np.random.default_rng(2).uniform(low, high, (300, 2))
        return np.sqrt(np.mean(((model or self.online).predict(x).mean - function(x)) ** 2))


def test_standing_still_evicts_nothing_that_matters():
    stream = Stream()
    stream.online.add(*stream.points(wave, 5000, -0.01, 0.01))
    assert stream.error(wave) < 1.1 * stream.error(wave, model=stream.gp)


def test_it_gathers_the_informative_points_and_ignores_glitches():
    stream = Stream()
    x, y = stream.points(wave, 500)
    y[::20] += 30
    x[1::20], y[1::20] = 999, -30
    stream.online.add(x, y)
    assert abs(stream.online.snapshot().targets).max() < 1.1
    assert stream.error(wave) < 0.02


def test_it_forgets_only_where_it_is_contradicted():
    stream, left, right = Stream(), (-3, [-0.5, 3]), ([1.5, -3], 3)
    stream.online.add(*stream.points(raised_on_the_right, 400, *right))
    assert stream.error(raised_on_the_right, *right) < 0.04
    assert stream.error(wave, *left) < 1.5 * stream.error(wave, *left, model=stream.gp)


@pytest.mark.parametrize("changed", [lambda x: -wave(x), lambda x: wave(x) + 20])
def test_it_follows_a_change_of_the_whole_function(changed):
    stream = Stream()
    x, y = stream.points(changed, 500)
    stream.online.add(x, y)
    latest = GaussianProcess(x[-100:], y[-100:], [1, 1.8], 1, 0.02)
    assert stream.error(changed) < 1.2 * stream.error(changed, model=latest)


def test_a_kernel_that_cannot_fit_the_points_keeps_them():
    stream = Stream(lengthscales=3)
    stream.online.add(*stream.points(wave, 1000))
    assert len(stream.online) == 100


def test_a_copy_and_a_refused_batch_keep_the_evidence_for_a_change():
    stream = Stream()
    x, y = stream.points(lambda x: -wave(x), 60)
    stream.online.add(x[:20], y[:20])
    other = copy.copy(stream.online)
    with pytest.raises(ValueError, match="row 60: inputs must be finite"):
        other.add(np.r_[x, [[0, np.nan]]], np.r_[y, [[0]]])
    for each in stream.online, other:
        each.add(x[20:], y[20:])
    assert_array_equal(other.predict(x), stream.online.predict(x))
