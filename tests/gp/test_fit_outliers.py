import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussprop
from gaussprop import GaussianProcess, OnlineGaussianProcess, fit_dynamics, fit_gp

KINDS = {
    "exact": (200, {}),
    "variational": (700, {"n_inducing": 20}),
    "fitc": (700, {"n_inducing": 20, "approximation": "fitc"}),
}
TEST = np.random.default_rng(99).uniform(-1.6, 1.6, (300, 2))


def function(x):
    return np.sin(2 * x[:, 0]) + 0.5 * x[:, 1]


def data(n, noise=0.05):
    rng = np.random.default_rng(n)
    x = rng.uniform(-2, 2, (n, 2))
    return x, function(x) + noise * rng.standard_normal(n), rng


def error(model, output=0):
    return np.sqrt(np.mean((model.predict(TEST).mean[:, output] - function(TEST)) ** 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("where", "size"), [("scattered", 0.4), ("scattered", 1e12), ("wall", -2), ("patch", 3)]
)
def test_outliers_in_a_twentieth_of_the_rows_are_named_and_do_no_harm(kind, where, size):
    n, options = KINDS[kind]
    x, y, rng = data(n)
    distance = {
        "scattered": rng.random(n),
        "wall": -x[:, 0],
        "patch": np.linalg.norm(x - [-1.9, 1.9], axis=1),
    }[where]
    bad = distance <= np.sort(distance)[n // 20 - 1]
    model = fit_gp(x, y + size * bad, progress=False, **options)
    assert model.outliers[bad].all()
    assert model.outliers[~bad].sum() <= 2
    assert error(model) < 2 * error(fit_gp(x, y, progress=False, **options))
    assert_allclose(model.predict(TEST).variance.mean() ** 0.5, 0.05, rtol=0.2)


def test_a_model_with_outliers_predicts_as_one_that_never_saw_them():
    x, y, _ = data(150)
    targets = np.column_stack([y, y])
    targets[[7, 90], 1] = 30, -9999
    model = fit_gp(x, targets)
    assert_array_equal(np.argwhere(model.outliers), [[7, 1], [90, 1]])
    assert_array_equal(model.targets, targets)
    rest = ~model.outliers[:, 1]
    for e, expected in enumerate([fit_gp(x, y), fit_gp(x[rest], y[rest])]):
        found = np.array(model.predict(TEST))[..., [e]]
        assert_allclose(found, expected.predict(TEST), atol=1e-5)
    assert not fit_gp(x, targets, robust=False).outliers.any()


def test_outliers_survive_files_pickles_online_updates_and_a_refit(tmp_path):
    x, y, _ = data(110)
    y[[3, 50]] += 10
    model = fit_gp(x[:100], y[:100])
    model.save(tmp_path / "model")
    for copy in gaussprop.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(np.flatnonzero(copy.outliers), [3, 50])

    online = pickle.loads(pickle.dumps(OnlineGaussianProcess(model, 100, keep="newest")))
    online.add(x[100:], y[100:])
    later, rest = online.snapshot(), np.setdiff1d(np.arange(10, 110), [50])
    assert_array_equal(np.flatnonzero(later.outliers), [40])
    scales = model.lengthscales, model.signal_std, model.noise_std
    expected = GaussianProcess(x[rest], y[rest], *scales, prior_mean=model.prior_mean)
    assert_allclose(later.predict(TEST), expected.predict(TEST), atol=1e-8)
    assert_array_equal(fit_gp(later.inputs, later.targets, start=later).outliers, later.outliers)


@pytest.mark.parametrize("noise", [0.03, 0])
@pytest.mark.parametrize(
    "shape",
    [
        np.sin,
        np.abs,
        np.sign,
        lambda x: np.exp(2 * x),
        lambda x: np.clip(x, -1, 1),
        lambda x: x + 2 * np.exp(-200 * x**2),
    ],
    ids=["smooth", "kink", "step", "growth", "saturation", "peak"],
)
def test_sharp_features_and_noiseless_targets_are_not_outliers(shape, noise):
    x, _, rng = data(200)
    y = shape(x[:, 0]) + noise * rng.standard_normal(200)
    model = fit_gp(x[:, 0], y)
    assert model.extra_noise_var is None
    assert_array_equal(model.lengthscales, fit_gp(x[:, 0], y, robust=False).lengthscales)


def test_heavy_tails_and_uneven_noise_are_not_outliers():
    x, y, rng = data(300, noise=0)
    for noise in rng.laplace(size=300), np.exp(0.5 * x[:, 0]) * rng.standard_normal(300):
        assert not fit_gp(x, y + 0.05 * noise).outliers.any()


def test_the_rare_steps_of_a_coarse_sensor_are_not_outliers_but_its_glitches_are():
    readings = np.round(20 + 0.006 * np.arange(301), 1)
    readings[200] = 85
    model = fit_dynamics(readings, None)
    assert_array_equal(np.flatnonzero(model.gp.outliers), [199, 200])
    assert_allclose(model.predict([21.0]).mean, 0.006, rtol=0.2)


def swing(rng, steps, wall=np.inf):
    """A pendulum's states and torques, and the changes that it would have made without noise."""
    torques, states, changes = rng.uniform(-3, 3, steps), [np.zeros(2)], []
    for torque in torques:
        angle, speed = states[-1]
        acceleration = torque - 6 * np.sin(angle) - 0.4 * speed
        changes.append(0.1 * np.array([speed + 0.1 * acceleration, acceleration]))
        states.append(states[-1] + changes[-1] + 0.01 * rng.standard_normal(2))
        if states[-1][0] > wall:
            states[-1] = np.array([wall, -0.6 * states[-1][1]])
    return np.array(states), torques, np.array(changes)


@pytest.mark.parametrize(("steps", "n_inducing"), [(200, None), (600, 15)])
@pytest.mark.parametrize("glitch", [1, -9999])
def test_glitches_in_a_log_do_no_harm_to_any_state(steps, n_inducing, glitch):
    rng = np.random.default_rng(0)
    states, torques, changes = swing(rng, steps)
    rows, logged = np.arange(20, steps, 40), states.copy()
    logged[rows, 1] += glitch

    def errors(model):
        found = model.predict(np.column_stack([states[:-1], torques])).mean
        return np.sqrt(np.mean((found - changes) ** 2, axis=0))

    options = {"n_inducing": n_inducing, "progress": False}
    model = fit_dynamics(logged, torques, **options)
    assert np.all(errors(model) < 2 * errors(fit_dynamics(states, torques, **options)))
    assert model.gp.outliers[rows].all()
    assert model.gp.outliers[rows - 1, 1].all()


@pytest.mark.parametrize(("steps", "n_inducing"), [(300, None), (1000, 15)])
def test_bounces_off_a_wall_are_named_and_do_no_harm_away_from_it(steps, n_inducing):
    states, torques, changes = swing(np.random.default_rng(1), steps, wall=0.3)
    bounced = states[1:, 0] == 0.3
    model = fit_dynamics(states, torques, n_inducing=n_inducing, progress=False)
    x = np.column_stack([states[:-1], torques])[~bounced]
    clean = fit_gp(x, np.diff(states, axis=0)[~bounced], n_inducing=n_inducing, progress=False)
    errors = [np.std(each.predict(x).mean - changes[~bounced], axis=0) for each in (model, clean)]
    assert np.all(errors[0] < 2 * errors[1])
    assert model.gp.outliers[bounced, 1].all()
    assert model.gp.outliers[~bounced].sum() <= 2
