"""The core of identification, against NumPy, finite differences and known parameters."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from gaussprop import _core
from gaussprop.dynamics.identification._candidates import ONE_STEP, SIMULATION, Training, fitted
from gaussprop.dynamics.identification._starts import Subspace
from gaussprop.dynamics.identification._state_space import JoinedLogs
from reference.identification import predictions, random_model

SIZES = [(1, 1, 0, 0, False), (3, 2, 1, 1, True), (7, 3, 2, 2, True), (10, 1, 1, 0, False)]


def random_logs(model, rows):
    rng, P = np.random.default_rng(1), len(model.noise_var)
    outputs = np.where(rng.random((rows, P)) < 0.2, np.nan, 0.3 * rng.normal(size=(rows, P)))
    return JoinedLogs(outputs, rng.normal(size=(rows, len(model.delays))), [rows], model.n_angles)


def forecast(model, logs, origins, lengths, deviations=None, shifts=None):
    which = [0] * len(origins)
    return _core.identification.forecast(model, logs, which, origins, lengths, deviations, shifts)


@pytest.mark.parametrize("sizes", SIZES)
def test_forecasts_are_those_of_the_extended_kalman_filter(sizes):
    model = random_model(*sizes)
    logs = random_logs(model, 130)
    means, covs, _, states, state_covs = forecast(model, logs, [0, 20], [0, 110])
    hidden = np.where(np.arange(130)[:, None] < 20, logs.outputs, np.nan)
    expected = predictions(model, states[0], state_covs[0], hidden, logs.controls)
    assert_allclose(means, expected[0][19:], rtol=1e-6, atol=1e-8)
    assert_allclose(covs, expected[1][19:], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("sizes", SIZES)
def test_sensitivities_match_finite_differences(sizes):
    model = random_model(*sizes)
    logs, rng = random_logs(model, 12), np.random.default_rng(2)
    direction = rng.normal(size=(1, len(model.parameters)))
    _, plain, _, _, _ = forecast(model, logs, [0], [12])
    _, covs, changes, _, _ = forecast(model, logs, [0], [12], direction, direction)
    up, down = (
        forecast(model.with_parameters(model.parameters + h * direction[0]), logs, [0], [12])[0]
        for h in (1e-6, -1e-6)
    )
    assert_allclose(changes, (up - down) / 2e-6, rtol=1e-4, atol=1e-5)
    assert_allclose(covs - plain, changes[:, :, None] * changes[:, None], rtol=1e-9, atol=1e-12)


def noisy_lag(rows, process_std, sensor_std):
    u, w, v = np.random.default_rng(0).normal(size=(3, rows, 1))
    y = lfilter([0, 1], [1, -0.8], 0.5 * u + process_std * w, axis=0) + sensor_std * v
    logs = JoinedLogs(y, u, [rows], 0)
    return Subspace(logs, (0,), 10, 1, 0).model(1, direct=False, stable=True), logs


def test_one_step_training_finds_the_pole_and_both_noises():
    model = fitted(*noisy_lag(20_000, 0.3, 0.2), Training(ONE_STEP), 30).model
    (pole, gain, _), scale = model.transition.linear[0], model.observation.linear[0, 0]
    found = (
        pole,
        gain * scale,
        abs(scale) * model.process_cov[0, 0] ** 0.5,
        model.noise_var[0] ** 0.5,
    )
    assert_allclose(found, [0.8, 0.5, 0.3, 0.2], atol=0.015)


def test_a_held_out_shift_is_the_change_that_refitting_makes():
    start, logs = noisy_lag(400, 0, 0.3)
    whole = fitted(start, logs, Training(SIMULATION), 30, 4)
    outputs = logs.outputs.copy()
    outputs[100:200] = np.nan
    without = fitted(whole.model, logs._replace(outputs=outputs), Training(SIMULATION), 30)
    change = forecast(whole.model, logs, [50], [350], None, whole.held_out_shifts)[2][50:150]
    before, after = (forecast(fit.model, logs, [50], [350])[0][50:150] for fit in (whole, without))
    assert np.linalg.norm(after - before - change) < 0.2 * np.linalg.norm(change)


def test_standardising_the_state_changes_no_forecast():
    model = random_model(3, 2, 1, 1, False)
    logs, states = random_logs(model, 60), np.random.default_rng(3).normal(2, 3, (50, 3))
    found = [forecast(each, logs, [30], [30]) for each in (model, model.standardised(states))]
    assert_allclose(found[0][0], found[1][0], atol=1e-9)
    assert_allclose(found[0][1], found[1][1], atol=1e-9)


def test_arrays_that_do_not_fit_together_are_refused():
    model = random_model(3, 2, 1, 1, True)
    logs = random_logs(model, 20)
    for arguments, message in [
        ((replace(model, noise_var=np.ones(3)), logs, [0], [1]), "noise_var must have shape"),
        ((replace(model, n_integrators=3), logs, [0], [1]), "no more integrators"),
        ((model, logs._replace(ends=[21]), [0], [1]), "within 20 rows"),
        ((model, logs, [15], [6]), "within its log"),
        ((model, logs, [0], [1], np.ones((2, 5))), "deviations and shifts must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            forecast(*arguments)
