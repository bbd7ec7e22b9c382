import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import gamma

from gaussprop import SwitchingModel, hrf
from reference.switching import (
    log_transitions,
    noise_correlations,
    random_problem,
    response_matrices,
)


@pytest.mark.parametrize("coupling", ["shared", "correlated", "full"])
def test_a_long_run_has_the_models_moments(coupling):
    T = 100_000
    model = SwitchingModel(**random_problem(T, 3, 2, 4, coupling=coupling)[0])
    y, states, activity = model.simulate(T)
    for k in range(2):
        assert_allclose(activity[states == k].mean(axis=0), model.means[k], atol=0.02)
        assert_allclose(np.cov(activity[states == k].T), model.covs[k], atol=0.02)
    for lag, H in enumerate(response_matrices(model)):
        y[lag:] -= activity[: T - lag] @ H.T
    assert_allclose(y.T @ y / T, model.noise_cov, atol=0.01)


def test_the_noise_has_its_autocorrelation_and_covariance():
    arguments, _ = random_problem(1, 2, 1, 1)
    arguments |= {"means": [[0, 0]], "covs": np.zeros((1, 2, 2))}
    model = SwitchingModel(**arguments, noise_autocorrelation=[0.5, 0.6])
    y = model.simulate(400_000).y
    for lag, correlation in enumerate(noise_correlations(model, 6)[0]):
        products = y[lag:].T @ y[: len(y) - lag] / len(y)
        assert_allclose(products, correlation * model.noise_cov, atol=0.006)


def test_each_frames_stimulus_drives_the_transition_into_it():
    T = 200_000
    arguments, _ = random_problem(T, 1, 3, 1, 1)
    arguments["transition_logits"][0, 2] = -np.inf
    model, on = SwitchingModel(**arguments), np.arange(T) % 2
    states = model.simulate(T, 2.0 * on[:, None]).states
    counts = np.zeros((2, 3, 3))
    np.add.at(counts, (on[1:], states[:-1], states[1:]), 1)
    expected = np.exp(log_transitions(model, [[0], [2]], 2))
    assert_allclose(counts / counts.sum(axis=2, keepdims=True), expected, atol=0.02)
    assert not counts[:, 0, 2].any()


def test_the_first_state_follows_initial():
    model = SwitchingModel(**{**random_problem(1, 1, 3, 1)[0], "initial": [0.25, 0, 0.75]})
    firsts = [model.simulate(1, seed=seed).states[0] for seed in range(2000)]
    assert_allclose(np.bincount(firsts) / 2000, model.initial, rtol=0.15)


def test_the_seed_decides_the_run():
    model = SwitchingModel(**random_problem(9, 2, 2, 3)[0])
    assert_array_equal(model.simulate(9, seed=1).y, model.simulate(9, seed=1).y)
    assert (model.simulate(9, seed=1).y != model.simulate(9, seed=2).y).all()


@pytest.mark.parametrize(("tr", "length"), [(2, 17), (2.5, 13), (0.72, 45), (0.1, 321), (10, 4)])
def test_hrf_is_the_double_gamma_over_32_seconds(tr, length):
    seconds = tr * np.arange(length)
    expected = gamma.pdf(seconds, 6) - gamma.pdf(seconds, 16) / 6
    assert_allclose(hrf(tr), expected / expected.sum(), atol=1e-14)
