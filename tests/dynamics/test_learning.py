"""What `fit_dynamics` does beyond a fit of single steps, on machines whose truth is known."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gaussprop
from gaussprop import fit_dynamics, rollout
from gaussprop.dynamics._learning.basis import Basis, Kernel
from gaussprop.dynamics._learning.least_squares import Fit
from gaussprop.dynamics._learning.process import from_weights
from gaussprop.dynamics._learning.sensors import Filter, Noise
from reference.loops_problems import gentle_gp, pendulum_log
from reference.machines import WHOLE, arm_logs, whole_state_log


def measured(states, std, seed=50):
    return states + std * np.random.default_rng(seed).standard_normal(states.shape)


def test_noisy_sensors_neither_bias_the_slope_nor_count_as_process_noise():
    states, controls = whole_state_log("lag", 600, 0)
    model = fit_dynamics(measured(states, 0.1), controls)
    found = model.predict([[-0.2, 0], [0.2, 0]])
    assert np.diff(found.mean[:, 0])[0] / 0.4 == pytest.approx(-0.05, abs=0.008)
    assert model.measurement_std[0] == pytest.approx(0.1, rel=0.1)
    assert np.sqrt(found.variance).max() < 0.02


@pytest.mark.parametrize("sensor_std", [0, 0.02])
@pytest.mark.parametrize("name", ["pendulum", "duffing"])
def test_bands_cover_the_true_state_at_1_10_and_100_steps(name, sensor_std):
    states, controls = whole_state_log(name, 300, 0, 0.01)
    model = fit_dynamics(measured(states, sensor_std), controls, angles=WHOLE[name][2])
    logs = [whole_state_log(name, 130, 100 + k, 0.01) for k in range(30)]
    truth, controls = (np.array([each[30:] for each in part]) for part in zip(*logs, strict=True))
    means, covs = rollout(model, truth[:, 0], np.zeros((2, 2)), controls)
    inside = (means - truth) ** 2 < 1.96**2 * np.einsum("whee->whe", covs)
    step = model.predict(np.dstack([truth[:, :-1], controls]))
    first = (step.mean - np.diff(truth, axis=1)) ** 2 < 1.96**2 * step.variance
    for share in first.mean(), inside[:, 7:14].mean(), inside[:, 70:].mean():
        assert 0.9 <= share <= 0.99
    np.testing.assert_allclose(model.measurement_std, sensor_std, atol=0.004)


def test_a_clean_simulator_gets_an_exact_process_that_is_no_worse():
    (states, torques), (truth, controls) = pendulum_log(150), pendulum_log(40, seed=1)
    errors = []
    for horizon in 10, None:
        model = fit_dynamics(states, torques, angles=[0], horizon=horizon)
        assert (model.gp.approximation, len(model.gp.inputs)) == (None, 150)
        means = rollout(model, truth[0], np.zeros((2, 2)), controls).means
        errors.append(np.abs(means - truth).max())
    assert errors[0] < min(errors[1], 0.02)


def test_white_process_noise_leaves_the_fitted_process_as_it_is():
    log = whole_state_log("tanks", 200, 0, 0.01)
    model, plain = fit_dynamics(*log), fit_dynamics(*log, horizon=None)
    np.testing.assert_equal(model.predict([0.1, 0.2, 0.3]), plain.predict([0.1, 0.2, 0.3]))


def test_an_arm_with_effects_that_no_model_has_beats_least_squares_on_another_run():
    states, controls = arm_logs(1, released=True, steps=140)
    model = fit_dynamics(states[1:], controls[1:], angles=[0, 1], restarts=0)
    truth = sliding_window_view(states[0], 11, axis=0).swapaxes(1, 2)[::3]
    applied = sliding_window_view(controls[0], 10, axis=0).swapaxes(1, 2)[::3]
    means, covs = rollout(model, truth[:, 0], np.zeros((4, 4)), applied)

    def features(x, u):
        return np.c_[np.ones(len(x)), np.sin(x[:, :2]), np.cos(x[:, :2]), x[:, 2:], u]

    design = np.vstack([features(states[k][:-1], controls[k]) for k in (1, 2, 3)])
    changes = np.vstack([np.diff(run, axis=0) for run in states[1:]])
    weights, linear = np.linalg.lstsq(design, changes, rcond=None)[0], truth[:, 0]
    for h in range(10):
        linear = linear + features(linear, applied[:, h]) @ weights
    ours, theirs = ((x - truth[:, -1]) / states[0].std(0) for x in (means[:, -1], linear))
    assert np.linalg.norm(ours) < 0.85 * np.linalg.norm(theirs)
    assert np.mean((means - truth)[:, -1] ** 2 < 1.96**2 * np.einsum("wee->we", covs[:, -1])) > 0.9


@pytest.mark.parametrize("fault", ["glitches", "wall"])
def test_outliers_do_not_spoil_the_linear_part(fault):
    rng, x = np.random.default_rng(0), [np.zeros(2)]
    controls = np.repeat(rng.uniform(-1, 1, 100), 4)
    matrix = np.array([[0, 0.1, 0], [-0.1, -0.05, 0.2]])
    for u in controls:
        x.append(x[-1] + matrix @ [*x[-1], u])
        if fault == "wall" and x[-1][0] > 0.9:
            x[-1] = np.array([0.9, -0.5 * x[-1][1]])
    seen = measured(np.array(x), 0.005)
    if fault == "glitches":
        seen[rng.choice(400, 8, replace=False), 1] += rng.choice([-3, 3], 8)
    else:
        assert 0.01 < np.mean(np.array(x)[:, 0] == 0.9) <= 0.05
    model, at = fit_dynamics(seen, controls), rng.uniform(-0.7, 0.7, (50, 3))
    assert np.abs(model.predict(at).mean - at @ matrix.T).max() < 0.005
    assert model.linear is not None
    assert model.gp.outliers[:400][np.array(x)[1:, 0] == 0.9, 1].all()


def test_units_and_offsets_do_not_change_the_model():
    states, controls = whole_state_log("tanks", 120, 0, 0.005)
    seen, scale, shift = measured(states, 0.02), np.array([1e4, 1e-3]), np.array([3e5, 1])
    one, other = fit_dynamics(seen, controls), fit_dynamics(seen * scale + shift, 50 * controls)
    x = np.c_[states[:-1], controls][::10]
    found, expected = other.predict(x * [*scale, 50] + [*shift, 0]), one.predict(x)
    np.testing.assert_allclose(found.mean / scale, expected.mean, atol=2e-4)
    np.testing.assert_allclose(found.variance / scale**2, expected.variance, rtol=0.05)


def test_a_step_test_is_fitted_and_claims_nothing_of_other_controls():
    heating = 21 + 35 * (1 - 0.93 ** np.arange(81))
    model = fit_dynamics(measured(heating, 0.1), np.full(80, 50.0))
    on, off = (rollout(model, [21.0], [[0.0]], np.full(60, power)) for power in (50.0, 0.0))
    assert on.means[-1, 0] == pytest.approx(heating[60], abs=0.2)
    assert abs(off.means[-1, 0] - 21) < 2 * np.sqrt(off.covs[-1, 0, 0])


@pytest.mark.parametrize("missing", ["velocity", "delay"])
def test_columns_that_are_not_a_whole_state_give_a_warning_that_names_identify(missing):
    states, controls = whole_state_log("duffing", 200, 0)
    log = (states[:, 0], controls) if missing == "velocity" else (states[:-2], controls[2:])
    with pytest.warns(gaussprop.HiddenStateWarning, match="whole state.*gaussprop.identify"):
        fit_dynamics(measured(log[0], 0.005), log[1])


@pytest.mark.parametrize("sensor_std", [0.005, 0.02])
def test_a_tank_that_is_not_measured_gives_the_warning_too(sensor_std):
    states, controls = whole_state_log("tanks", 300, 0, 0.002)
    with pytest.warns(gaussprop.HiddenStateWarning):
        fit_dynamics(measured(states[:, 1], sensor_std), controls)


@pytest.mark.parametrize(
    ("states", "controls", "message"),
    [
        (*pendulum_log(5), "too short: it has 5 steps"),
        (np.ones((50, 2)), np.sin(np.arange(49)), "no excitation, as its states never change"),
        (measured(np.ones((100, 2)), 0.01), np.zeros(99), "no excitation, as no control varies"),
        (measured(np.zeros(100), 0.01), None, "no excitation"),
    ],
)
def test_a_log_that_can_teach_nothing_is_refused(states, controls, message):
    with pytest.raises(ValueError, match=message):
        fit_dynamics(states, controls)


def test_separate_single_steps_and_a_state_that_never_moves_are_fitted():
    states, controls = whole_state_log("tanks", 200, 0, 0.01)
    states = np.c_[states, np.full(201, 7.0)]
    pairs = np.array([states[t : t + 2] for t in range(0, 200, 3)]), controls[::3, None]
    for model in fit_dynamics(*pairs), fit_dynamics(states, controls):
        np.testing.assert_allclose(model.predict([0, 0, 7, 1]).mean, [0.1, 0, 0], atol=0.012)


def test_a_chaotic_map_is_not_taken_for_noise():
    x = [0.3]
    for _ in range(80):
        x.append(4 * x[-1] * (1 - x[-1]))
    assert fit_dynamics(x, None).predict([0.2]).mean[0] == pytest.approx(0.44, abs=1e-3)


def test_fixed_hyperparameters_and_the_number_of_inducing_inputs_are_kept():
    states, controls = whole_state_log("duffing", 150, 0)
    seen = measured(states, 0.02)
    np.testing.assert_array_equal(fit_dynamics(seen, controls, noise_std=0.05).gp.noise_std, 0.05)
    sparse = fit_dynamics(seen, controls, n_inducing=15)
    again = fit_dynamics(seen, controls, n_inducing=15, start=sparse)
    assert sparse.gp.inducing_inputs.shape == again.gp.inducing_inputs.shape == (2, 15, 3)
    np.testing.assert_allclose(sparse.measurement_std, 0.02, rtol=0.25)


def test_the_banded_filter_is_the_kalman_filter():
    rng, n = np.random.default_rng(0), 7
    slope, errors = rng.standard_normal((n, 2, 2)), rng.standard_normal((n, 2))
    noise = Noise(np.array([[0.3, 0.1], [0.1, 0.2]]), np.array([0.5, 0.1]))
    linked = np.arange(n) % 4 != 3
    linked[-1] = False
    found, sensors = Filter(slope, linked, noise).starts(errors), np.diag(noise.sensors)
    for t in range(n):
        if t % 4 == 0:
            offset, cov = np.zeros(2), sensors
        np.testing.assert_allclose(found.offsets[t], offset, atol=1e-12)
        np.testing.assert_allclose(found.covs[t], cov, atol=1e-12)
        offset, cov = errors[t] + slope[t] @ offset, slope[t] @ cov @ slope[t].T + noise.process
        gain = cov @ np.linalg.inv(cov + sensors)
        offset, cov = offset - gain @ offset, cov - gain @ cov


@pytest.mark.parametrize("mirror", [None, "sparse", np.array([-1.0, -1, 1])])
def test_a_process_is_given_the_mean_of_any_weights(mirror):
    gp, rng = gentle_gp(40, 3, 2), np.random.default_rng(0)
    kernel = Kernel(gp.lengthscales, gp.signal_std, gp.noise_std)
    basis = Basis.at_rows(gp.inputs, kernel, 8, None if isinstance(mirror, str) else mirror)
    fit = Fit(basis, rng.standard_normal(basis.shape), np.empty(0))
    points = None if mirror is None else basis.centres
    process, matrix = from_weights(gp, np.arange(40), fit, points, np.array([2, 0.5]), gp.noise_std)
    x = 2 * rng.standard_normal((20, 3))
    expected = np.einsum("enk,ek->ne", basis.design(x), fit.weights)
    np.testing.assert_allclose(process.predict(x).mean + x @ matrix.T, expected, atol=1e-5)
