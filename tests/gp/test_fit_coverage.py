"""Fits of data that covers its inputs unevenly, or whose noise is uneven or absent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaussprop import GaussianProcess, fit_dynamics, fit_gp, rollout

every_kind = pytest.mark.parametrize(
    "options",
    [{}, {"n_inducing": 25}, {"n_inducing": 25, "approximation": "fitc"}],
    ids=["exact", "variational", "fitc"],
)


@every_kind
def test_each_points_noise_is_used_and_the_rest_is_learned(options):
    rng = np.random.default_rng(0)
    x, own = rng.uniform(-2, 2, 400), np.where(np.arange(400) % 2, 1.0, 0.0)
    y = np.sin(2 * x) + np.sqrt(own + 0.05**2) * rng.standard_normal(400)
    y[1], own[1] = 1e9, 1e20
    model = fit_gp(x, y, extra_noise_var=own, **options)
    assert_array_equal(model.extra_noise_var[:, 0], own)
    assert_allclose(model.noise_std, 0.05, rtol=0.15)
    assert np.std(model.predict(x[:, None]).mean[:, 0] - np.sin(2 * x)) < 0.02


@pytest.mark.parametrize("limits", [{}, {"noise_std": 0.1}, {"bounds": {"noise_std": (0.1, 1)}}])
def test_no_small_change_improves_a_fit_with_each_points_noise(limits):
    rng = np.random.default_rng(0)
    x, own = rng.uniform(-2, 2, 100), rng.exponential(0.02, (100, 1))
    y = np.sin(2 * x) + np.sqrt(own[:, 0] + 0.05**2) * rng.standard_normal(100)
    model = fit_gp(x, y, extra_noise_var=own, **limits)
    scales = np.array([model.lengthscales[0], model.signal_std, model.noise_std])
    for change in np.exp(0.05 * np.vstack([np.eye(3), -np.eye(3)[: 2 if limits else 3]])):
        if "noise_std" in limits and change[2] != 1:
            continue
        other = GaussianProcess(
            x, y, *scales * change[:, None], prior_mean=model.prior_mean, extra_noise_var=own
        )
        assert other.log_likelihood < model.log_likelihood + 1e-3


@every_kind
@pytest.mark.parametrize("n", [100, 700])
@pytest.mark.parametrize("function", [np.square, lambda x: x**3 - x, np.sin])
def test_more_noiseless_rows_do_not_make_an_extrapolation_confidently_wrong(options, n, function):
    x = np.random.default_rng(0).uniform(-2, 2, n)
    model = fit_gp(x, function(x), progress=False, **options)
    mean, variance = model.predict([3.0])
    assert abs(mean - function(3.0)) < 7 * np.sqrt(variance)
    assert np.std(model.predict(x[:, None]).mean[:, 0] - function(x)) < 1e-3


@every_kind
@pytest.mark.parametrize(("held", "other"), [(0, 0.1), (50, 0), (293.15, 300)])
def test_an_input_that_never_varied_is_unknown_at_other_values(options, held, other):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(-2, 2, 100), np.full(100, held)])
    y = np.sin(x[:, 0]) + 0.05 * rng.standard_normal(100)
    model = fit_gp(x, y, **options)
    assert_allclose(model.predict([1, held]).mean, np.sin(1), atol=0.05)
    assert_allclose(model.predict([1, other], noise=False).variance, model.signal_std**2)

    # Once it does vary, a fit that starts from that model learns what it does.
    x[50:, 1] = rng.uniform(held, held + 10, 50)
    later = fit_gp(x, y + (x[:, 1] - held) / 10, start=model, restarts=0, **options)
    assert_allclose(later.predict([1, held + 5]).mean, np.sin(1) + 0.5, atol=0.07)


def test_a_rollout_covers_the_truth_when_a_held_control_changes():
    noise = 0.1 * np.random.default_rng(0).standard_normal(81)
    model = fit_dynamics(21 + 35 * (1 - 0.93 ** np.arange(81)) + noise, np.full(80, 50.0))
    off = rollout(model, [21.0], [[0.0]], np.zeros(60))
    assert abs(off.means[-1, 0] - 21) < 2 * np.sqrt(off.covs[-1, 0, 0])


@pytest.mark.parametrize(("n", "n_inducing"), [(200, None), (800, None), (8000, 30)])
@pytest.mark.parametrize("effect", [2, 50])
def test_an_input_that_is_active_in_four_rows_is_found(n, n_inducing, effect):
    rng = np.random.default_rng(4)
    x = np.column_stack([rng.uniform(-2, 2, (n, 2)), np.zeros(n)])
    x[rng.choice(n, 4, replace=False), 2] = 1
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1] + effect * x[:, 2] + 0.05 * rng.standard_normal(n)
    model = fit_gp(x, y, n_inducing=n_inducing, progress=False)
    assert not model.outliers.any()
    assert_allclose(np.diff(model.predict([[0, 0, 0], [0, 0, 1]]).mean[:, 0]), effect, rtol=0.1)
