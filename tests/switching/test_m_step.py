"""One EM iteration, against least squares on the complete data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from gaussprop import SwitchingModel
from gaussprop.switching._em import Restart, Statistics, expect
from gaussprop.switching._noise import Autoregression
from gaussprop.switching._problem import Problem
from reference import switching_em as reference
from reference.switching import random_problem

T, D, K, L = 90, 2, 3, 4
CORRELATIONS = np.array([0.7, 0.6])


def complete_data(coupling="shared", correlated=False, S=0, offset=0.0, **changes):
    """A model, and a draw from it whose frames are moved by `offset`."""
    arguments, stimulus = random_problem(T, D, K, L, S, coupling=coupling)
    noise = {"noise_autocorrelation": CORRELATIONS if correlated else None}
    model = SwitchingModel(**{**arguments, **noise, **changes})
    y, x, z = model.simulate(T, stimulus)
    if not correlated:
        y[[2, 40, 41]] = np.nan
    return model, y + offset, x, z, stimulus


def iterate(model, y, x, z, stimulus, covariance="full", learn=False, given=None, steps=1):
    given = model.response if given is None else given
    problem = Problem([(y, stimulus)], K, given, covariance, learn, shrinkage=2.0)
    restart = Restart(problem, model._parameters, covariance, np.random.default_rng(0))
    restart.learning, restart.iterations = problem.learning, 1
    restart.expected_response = problem.response
    if model.noise_autocorrelation is not None:
        correlations = reference.noise_correlations(model, len(CORRELATIONS) + 1)
        restart.autoregression = Autoregression.predicting(np.linalg.cholesky(correlations).T)
    for _ in range(steps):
        restart.maximise([(reference.statistics(model, y, x, z), (0, x[None]))])
    return restart


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
@pytest.mark.parametrize(
    ("correlated", "offset", "baseline"),
    [(False, 0, 0), (False, 5, 0), (True, 0, 0), (True, 0.3, 4)],
)
def test_the_updates_are_those_of_the_complete_data(covariance, correlated, offset, baseline):
    model, y, x, z, _ = data = complete_data(
        "shared", correlated, 0, offset, baseline=[baseline] * D
    )
    restart = iterate(*data, covariance)
    new = restart.parameters
    means, covs = reference.states(x, z, K, covariance, restart.activity_floor)
    shift, change = reference.offsets(model, y, z)
    noise_cov, autocorrelation = reference.noise_parameters(model, y, z, restart.noise_floor)
    initial, matrix = reference.transitions(x, K)
    assert change.any() == bool(offset)
    assert_allclose(new.means, means + shift, atol=1e-10)
    assert_allclose(new.baseline, model.baseline + change, atol=1e-10)
    assert_allclose(new.covs, covs, atol=1e-10)
    assert_allclose(new.noise_cov, noise_cov, atol=1e-10)
    assert_allclose(new.initial, initial, atol=1e-12)
    assert_allclose(softmax(new.transition_logits, axis=1), matrix, atol=1e-12)
    if correlated:
        assert_allclose(new.noise_autocorrelation, autocorrelation, atol=1e-10)


@pytest.mark.parametrize(("coupling", "learn"), [("shared", "shared"), ("separate", "per_feature")])
@pytest.mark.parametrize("correlated", [False, True])
def test_a_learned_response_is_the_posterior_mean_at_the_given_norm(coupling, learn, correlated):
    model, y, x, z, _ = data = complete_data(coupling, correlated)
    given = np.roll(model.response, 1, axis=0)
    restart = iterate(*data, learn=learn, given=given)
    response = reference.response(model, y, z, given, restart.problem.smoothness)
    scale = np.linalg.norm(response, axis=0) / np.linalg.norm(given, axis=0)
    means, covs = reference.states(x, z, K, "full", restart.activity_floor)
    assert_allclose(restart.parameters.response, response / scale, atol=1e-10)
    assert_allclose(restart.parameters.means, means * scale, atol=1e-10)
    assert_allclose(restart.parameters.covs, covs * np.outer(scale, scale), atol=1e-10)


def test_the_newton_steps_converge_to_the_penalised_regression():
    _, _, x, _, stimulus = data = complete_data(S=2)
    new = iterate(*data, steps=20).parameters
    logits, weights = reference.transition_regression(x, stimulus, K, 2.0)
    assert_allclose(new.transition_logits, logits, atol=1e-4)
    assert_allclose(new.stimulus_weights, weights, atol=1e-4)


@pytest.mark.parametrize("correlated", [False, True])
def test_the_core_sums_the_same_statistics_when_the_posterior_is_one_point(correlated):
    means, covs = 200 * np.eye(K, D), np.zeros((K, D, D))
    model, y, x, z, _ = complete_data(
        "separate", correlated, means=means, covs=covs, baseline=[4, 5]
    )
    chains = [(0, np.tile(x, (8, 1)))]
    [(sums, _)] = expect((model._parameters, "per_feature"), [(y, None)], chains, 1)
    expected = reference.statistics(model, y, x, z)
    for name, got, right in zip(Statistics._fields, sums, expected, strict=True):
        assert_allclose(got, right, atol=1e-7, err_msg=name)
