"""What holds for every kind of model, and through every loop."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gaussprop
from gaussprop import GaussianProcess, Linear
from gaussprop.pieces import QuadraticCost
from reference.loops_problems import gaussian, gentle_problem

KINDS = ["exact", "online", "variational", "fitc"]


def model_of(kind, inputs, targets, *hyperparameters):
    if kind == "online":
        first = GaussianProcess(inputs[:1], targets[:1], *hyperparameters)
        model = gaussprop.OnlineGaussianProcess(first, max(len(inputs) - 2, 1), keep="newest")
        model.add(inputs[1:], targets[1:])
        return model
    sparse = {} if kind == "exact" else {"inducing_inputs": inputs[:9], "approximation": kind}
    return GaussianProcess(inputs, targets, *hyperparameters, **sparse)


def assert_semidefinite(covs):
    assert_array_equal(covs, covs.swapaxes(-1, -2))
    std = np.sqrt(np.einsum("...ii->...i", covs)) + 1e-150
    assert np.linalg.eigvalsh(covs / std[..., None] / std[..., None, :]).min() > -1e-10


@given(
    kind=st.sampled_from(KINDS),
    snr=st.sampled_from([1e2, 1e4, 1e5]),
    crowding=st.sampled_from([1, 1e-3, 1e-9, 0]),
    width=st.sampled_from([0, 1e-16, 1e-8, 1]),
    seed=st.integers(0, 1000),
)
def test_no_variance_is_negative_even_on_crowded_noiseless_points(kind, snr, crowding, width, seed):
    inputs = np.random.default_rng(seed).standard_normal((60, 2))
    inputs[5:] = inputs[0] + crowding * inputs[5:]
    model = model_of(kind, inputs, np.sin(inputs), 3.0, 1.0, 1 / snr)
    assert model.predict(inputs, noise=False).variance.min() >= 0
    assert_semidefinite(model.propagate(inputs[:9], width * np.eye(2), noise=False).cov)


@settings(max_examples=30)
@given(kind=st.sampled_from(KINDS), E=st.integers(1, 4), seed=st.integers(0, 1000))
def test_loops_give_valid_covariances_that_follow_a_permutation_of_the_state(kind, E, seed):
    rng = np.random.default_rng(seed)
    inputs, targets, lengthscales, signal_std, noise_std = gentle_problem(25, E + 1, E, seed=seed)
    (mean, cov), u, y = gaussian(E, seed=seed), *rng.standard_normal((2, 6))
    sensor = rng.standard_normal(E)

    def estimates(e):
        d = np.append(e, E)
        hyperparameters = lengthscales[e][:, d], signal_std[e], noise_std[e]
        model = model_of(kind, inputs[:, d], targets[:, e], *hyperparameters)
        start, seen = (mean[e], cov[e][:, e]), Linear(sensor[e], noise_std=0.3)
        return (
            gaussprop.rollout(model, *start, u),
            gaussprop.rollout(model, *start, u, model_error="independent"),
            gaussprop.filter_states(model, seen, *start, y, u),
            gaussprop.smooth_states(model, seen, *start, y, u),
        )

    e = rng.permutation(E)
    for plain, moved in zip(estimates(np.arange(E)), estimates(e), strict=True):
        assert_semidefinite(moved.covs)
        assert_allclose(moved.means, plain.means[:, e], atol=1e-8)
        assert_allclose(moved.covs, plain.covs[:, e][:, :, e], atol=1e-8)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: a.astype(np.float32),
    ],
    ids=["fortran", "list", "read-only", "strided", "float32"],
)
def test_every_loop_takes_any_layout_of_its_arrays(convert):
    rng = np.random.default_rng(0)
    log, u, matrix = (rng.integers(-8, 8, shape) / 8 for shape in [(12, 2), (12, 2), (2, 4)])

    def results(form):
        x, controls, start = form(log), form(u), (form(log[0]), form(np.eye(2) + 0.5))
        model = gaussprop.fit_dynamics(x, controls, known=Linear(form(matrix)), restarts=0)
        cost, online = QuadraticCost(*start), gaussprop.OnlineGaussianProcess(model.gp, 20)
        online.add(form(np.c_[log, u]), x)
        return (
            *gaussprop.rollout(model, *start, controls),
            *gaussprop.expected_cost(model, cost, *start, controls),
            *gaussprop.smooth_states(model, Linear(start[1], noise_std=1), *start, x, controls),
            *online.predict(form(matrix)),
            gaussprop.sample_rollouts(model, *start, controls, particles=3),
            gaussprop.Planner(model, cost, 3, -1, form(np.ones(2))).step(*start).controls,
        )

    for found, expected in zip(results(convert), results(np.asarray), strict=True):
        assert_array_equal(found, expected)


def test_an_empty_batch_goes_through_every_loop():
    model = gaussprop.Dynamics(GaussianProcess(*gentle_problem(9, 3, 2)))
    none = model, np.empty((0, 2)), np.eye(2), np.zeros(4)
    assert gaussprop.rollout(*none).covs.shape == (0, 5, 2, 2)
    assert gaussprop.sample_rollouts(*none, particles=3).shape == (0, 3, 5, 2)
    cost = gaussprop.expected_cost(model, QuadraticCost([0, 0]), *none[1:])
    assert cost.wrt_controls.shape == (0, 4, 1)
    assert model.jacobians(np.empty((0, 3)), np.eye(3)).cov_wrt_cov.shape == (0, 2, 2, 3, 3)
    assert model.predict(np.empty((4, 0, 3))).variance.shape == (4, 0, 2)


@pytest.mark.parametrize("rows", [9, 45])
def test_a_log_with_fewer_rows_than_inducing_points_gets_the_exact_model(rows):
    states = np.sin(np.arange(rows)[:, None] + [0, 1])
    sparse, exact = (gaussprop.fit_dynamics(states, None, n_inducing=m) for m in (50, None))
    assert_array_equal(sparse.predict(states), exact.predict(states))
    given = gaussprop.fit_gp(states, states, inducing_inputs=np.linspace([-1, 1], [1, -1], 50))
    assert_semidefinite(given.propagate(states, np.eye(2)).cov)
