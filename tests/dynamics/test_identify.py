"""`identify` on simulated machines whose truth is known, and on bad logs."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import gaussprop
from gaussprop import identify, pieces
from gaussprop.dynamics._resampling import read_series


def rms(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def simulate(step, state, controls):
    states = []
    for control in controls:
        states.append(state)
        state = step(*state, control)
    return np.array(states)


def windows(table, origins, first, end):
    return np.c_[table][origins[:, None] + np.arange(first, end)]


def errors_and_coverage(model, y, u, steps):
    """At each step ahead, from origins throughout a log."""
    origins = np.arange(50, len(y) - steps, 10)
    history = windows(y, origins, -50, 0), windows(u, origins, -50, 0)
    found = model.forecast(*history, windows(u, origins, 0, steps))
    errors = found.means - windows(y, origins, 0, steps)
    return np.sqrt(np.mean(errors**2, axis=0)), np.mean(abs(errors) < 1.96 * found.stds, axis=0)


def spring(rows, seed):
    """A hardening spring, with a control in newtons around 20 and a reading around 1000."""
    u = lfilter([0.6], [1, -0.6], noise(rows, seed=seed))

    def step(x, v, force):
        v += 0.3 * (force - 0.5 * v - x - x**3)
        return x + 0.3 * v, v

    y = simulate(step, (0, 0), u)[:, 0] + 0.01 * noise(rows, seed=seed + 1)
    index = pd.to_timedelta(0.1 * np.arange(rows), unit="s")
    return pd.DataFrame({"position": 1000 + 50 * y, "force": 20 + 4 * u}, index)


@pytest.fixture(scope="module")
def model():
    log = spring(600, 0)
    return identify(log[["position"]], log[["force"]])


@pytest.fixture(scope="module")
def test_log():
    log = spring(400, 10)
    return log.position.to_numpy(), log.force.to_numpy()


def test_a_nonlinear_machine_is_simulated_to_near_its_noise(model, test_log):
    y, u = test_log
    found = model.forecast(y[:50], u[:50], u[50:])
    assert (found.means.shape, found.covs.shape) == ((350, 1), (350, 1, 1))
    assert rms(found.means[:, 0] - y[50:]) < 1.5
    assert np.mean(abs(found.means[:, 0] - y[50:]) < 1.96 * found.stds[:, 0]) > 0.9
    assert (model.order, model.feedthrough, model.dt) == (2, False, pytest.approx(0.1))
    assert (model.output_names, model.control_names) == (("position",), ("force",))
    assert found.names == ("position",)
    assert "order=2, nonlinear" in repr(model)


def test_the_pieces_roll_out_filter_and_plan(model, test_log):
    y, u = test_log
    mean, cov = model.estimate_state(y[:50], u[:50])
    path = gaussprop.rollout(model.transition, mean, cov, u[50:150])
    assert rms(model.observation.propagate(*path).mean[:-1, 0] - y[50:150]) < 1.5
    draws = gaussprop.sample_rollouts(model.transition, mean, cov, u[50:60], particles=400)
    assert_allclose(np.mean(draws, axis=0), path.means[:11], atol=0.03)
    states = gaussprop.filter_states(
        model.transition, model.observation, mean, cov, y[51:], u[50:-1]
    )
    assert rms(model.observation.propagate(*states[:2]).mean[:, 0] - y[51:]) < 0.7
    assert_allclose(model.estimate_state(y, u[:-1])[0], states.means[-1], atol=0.05)
    cost = pieces.Chain(model.observation, pieces.QuadraticCost([1020.0], 0.01))
    plan = gaussprop.Planner(model.transition, cost, 25, 12, 28).step(mean, cov)
    path = gaussprop.rollout(model.transition, mean, cov, plan.controls)
    assert model.observation.propagate(*path).mean[15, 0] == pytest.approx(1020, abs=3)


def test_a_batch_is_its_items(model, test_log):
    y, u = (each[:, None] for each in test_log)
    found = model.forecast(
        np.stack([y[:50], y[9:59]]), u[:50], np.stack([u[50:60]] * 6).reshape(3, 2, 10, 1)
    )
    assert_allclose(found.covs[2, 1], model.forecast(y[9:59], u[:50], u[50:60]).covs, rtol=1e-12)
    assert model.forecast(y[:0], u[:0], u[:3]).stds[0, 0] > 10
    assert model.forecast(y[:9], u[:9], u[:0]).means.shape == (0, 1)
    assert model.forecast(np.ones((0, 9, 1)), u[:9], u[:4]).means.shape == (0, 4, 1)


def test_files_and_pickles_keep_everything(model, test_log, tmp_path):
    y, u = test_log
    model.save(tmp_path / "model")
    model.transition.save(tmp_path / "transition")
    for loaded in gaussprop.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert repr(loaded) == repr(model)
        found, expected = (each.forecast(y[:50], u[:50], u[50:]) for each in (loaded, model))
        assert_array_equal(found.covs, expected.covs)
    point = np.ones(model.n_states + 1)
    assert_array_equal(
        gaussprop.load(tmp_path / "transition").predict(point), model.transition.predict(point)
    )


def test_a_file_of_version_1_still_loads():
    kept = gaussprop.load(Path(__file__).parents[1] / "files" / "identified-version-1.gaussprop")
    u = np.sin(np.arange(80.0) ** 2)
    y = np.tanh(2 * np.convolve(u, 0.6 ** np.arange(20))[:80])
    assert rms(kept.forecast(y[:20], u[:20], u[20:]).means[:, 0] - y[20:]) < 0.02


def test_bands_cover_a_noisy_machine_at_every_horizon():
    u, w, v = noise(3, 5000)
    y = lfilter([0, 0.5, 0.3], [1, -1.5, 0.7], u + 0.3 * w) + 0.2 * v
    _, coverage = errors_and_coverage(identify(y[:800], u[:800]), y[800:], u[800:], 100)
    assert np.all((coverage[[0, 9, 99]] > 0.9) & (coverage[[0, 9, 99]] < 0.99))


def test_a_long_delay_and_feedthrough_reach_the_pieces():
    u = noise(700, 2)
    y = (
        lfilter(np.r_[np.zeros(21), 1], [1, -0.7], u[:, 0])
        + 0.8 * u[:, 1]
        + 0.02 * noise(700, seed=1)
    )
    model = identify(y[:500], u[:500], n_states=1)
    assert (model.delays, model.feedthrough) == ((20, 0), True)
    history = y[500:550], u[500:550]
    assert rms(model.forecast(*history, u[550:]).means[:, 0] - y[550:]) < 0.03
    path = gaussprop.rollout(model.transition, *model.estimate_state(*history), u[550:])
    assert rms(model.observation.propagate(*path).mean[1:, 0] - y[550:]) < 0.03


def test_an_unstable_machine_is_learned_and_not_its_controller():
    dither, sensor = noise(2, 500)
    x = simulate(
        lambda x, k: (1.1 * x - 0.5 * (x + 0.02 * sensor[k]) + dither[k],), (0,), range(500)
    )
    y = x[:, 0] + 0.02 * sensor
    model = identify(y, dither - 0.5 * y)
    assert not model.feedthrough
    # With the controller off, it runs away.
    found = model.forecast(y[-50:], (dither - 0.5 * y)[-50:], np.r_[3.0, np.zeros(14)]).means[:, 0]
    assert_allclose(found[2:] / found[1:-1], 1.1, atol=0.02)


def test_an_integrator_is_followed_far_beyond_its_logs():
    u = noise(600)
    u[400:] += 1
    y = lfilter([0, 0, 0.1], np.poly([1, 0.7]), u) + 0.02 * noise(600, seed=1)
    found = identify(y[:400], u[:400]).forecast(y[350:400], u[350:400], u[400:])
    assert np.ptp(y[400:]) > 4 * np.ptp(y[:400])
    assert rms(found.means[:, 0] - y[400:]) < 0.05 * np.ptp(y[400:])


def test_bands_cover_a_noisy_integrator_that_drifts_out_of_its_logs():
    u, w, v = noise(3, 4000, seed=1)
    y = lfilter([0, 0, 0.03], np.poly([1, 0.8]), u + 0.2 * w) + 0.05 * v
    y[600:] += 20 * y[:600].std()
    _, coverage = errors_and_coverage(identify(y[:600], u[:600]), y[600:], u[600:], 100)
    assert np.all(coverage[[0, 9, 99]] > 0.9)


def test_a_wrapped_angle_is_followed_through_its_turns():
    def step(angle, speed, torque):
        speed += 0.1 * (3 * torque + 1 - 2 * np.sin(angle) - 0.5 * speed)
        return angle + 0.1 * speed, speed

    u = lfilter([0.7], [1, -0.7], noise(700))
    angle = simulate(step, (0, 0), u)[:, 0] + 0.005 * noise(700, seed=1)
    logged = (angle + np.pi) % (2 * np.pi) - np.pi
    model = identify(logged[:600], u[:600], angles=[0], n_states=2)
    assert np.ptp(angle) > 20
    assert model.angles == model.transition.angles == (0,)
    found = model.forecast(logged[600:650], u[600:650], u[650:680]).means[:, 0]
    assert_allclose(found - logged[649], angle[650:680] - angle[649], atol=0.1)


def motor(rows, seed):
    """Its volts, and its current and wrapped angle. Nothing depends on the angle."""
    volts = np.repeat(np.random.default_rng(seed).uniform(-3, 5, rows // 5), 5)
    push, amps_noise, angle_noise = noise(3, rows, seed=seed + 1)
    speed = lfilter([0, 1], [1, -0.85], 0.3 * volts + 0.02 * push)
    angle = lfilter([0, 0.05], [1, -1], speed) + 0.01 * angle_noise
    return np.c_[2 * volts - 0.3 * speed + 0.05 * amps_noise, angle % (2 * np.pi)], volts


def test_an_angle_that_only_counts_turns_acts_on_nothing_and_drifts_by_its_noise():
    model = identify(*motor(300, 0), angles=[1])
    changes = model.transition.predict(np.outer([0, 1, 2], np.eye(model.n_states + 1)[0])).mean
    assert_allclose(changes - changes[0], 0, atol=1e-12)
    y, u = motor(3000, 10)
    report = gaussprop.validate(model, y, u, horizon=10)
    assert report.coverage[[0, 9]].min() > 0.85
    start = model.estimate_state(y[:50], u[:50])
    variances = gaussprop.rollout(model.transition, *start, u[50:450]).covs[:, 0, 0]
    assert variances[400] == pytest.approx(4 * variances[100], rel=0.1)
    states = gaussprop.filter_states(model.transition, model.observation, *start, y[50:], u[50:])
    assert states.log_likelihood / len(y) > 4


def test_the_transition_shows_its_noise(model):
    point = np.zeros(model.n_states + 1)
    variances = (
        model.transition.predict(point).variance,
        model.transition.gp.predict(point).variance,
    )
    assert model.transition.noise_std[: model.order].all()
    assert_allclose(model.transition.noise_std**2, np.subtract(*variances), atol=1e-15)


def test_a_delay_is_found_in_a_short_log_of_a_nonlinear_machine():
    u = np.repeat(np.random.default_rng(0).uniform(0, 100, 20), 10)
    y = lfilter(np.r_[np.zeros(8), 0.16], np.poly([0.8, 0.8]), np.sqrt(u) - 7) + 0.1 * noise(200)
    assert identify(y, u).delays == (7,)


def test_the_order_follows_the_machine_and_not_the_number_of_its_sensors():
    u = noise(200)
    states = np.transpose([lfilter([0, 1], [1, -pole], u) for pole in (0.9, -0.5)])
    assert identify(states @ noise(2, 4, seed=1) + 0.05 * noise(200, 4, seed=2), u).order == 2


def test_a_sensor_without_a_sign_does_not_hide_the_dynamics():
    u = np.sign(lfilter([1], [1, -0.7], noise(500)))
    y = abs(lfilter([0, 0.2], [1, -1.5, 0.7], u)) + 0.01 * noise(500, seed=1)
    found = identify(y[:300], u[:300]).forecast(y[250:300], u[250:300], u[300:])
    assert rms(found.means[:, 0] - y[300:]) < 0.2 * y.std()


def test_a_machine_without_controls_is_forecast_as_well_as_by_its_true_model():
    y = lfilter([1], [1, -1.6, 0.8], noise(3000))
    model = identify(y[:500], None)
    errors, coverage = errors_and_coverage(model, y[500:], np.empty((2500, 1))[:, :0], 1)
    assert errors[0, 0] < 1.1
    assert 0.9 < coverage[0, 0] < 0.99
    assert model.forecast(y[:50], steps=7).means.shape == (7, 1)
    with pytest.raises(ValueError, match="steps must be given"):
        model.forecast(y[:50])


def test_several_logs_with_gaps_are_matched_by_name():
    def log(seed):
        u = noise(150, seed=seed)
        a = lfilter([0, 1], [1, -0.8], u)
        table = pd.DataFrame({"a": a, "b": 100 * lfilter([0, 1], [1, -0.5], a), "u": u})
        return table + 0.01 * noise(150, 3, seed=seed + 9) * [1, 100, 0]

    logs = [
        log(k).mask(np.c_[noise(150, 2, seed=k + 20) > 1, np.zeros(150, bool)]) for k in range(3)
    ]
    outputs = [logs[0][["a", "b"]], logs[1][["b", "a"]], logs[2][["a", "b"]]]
    model, test = identify(outputs, [each.u for each in logs], n_states=2), log(5)
    found = model.forecast(logs[0][["b", "a"]], logs[0].u, test.u)
    assert_allclose(found.means[40:] / [1, 100], test[["a", "b"]][40:] / [1, 100], atol=0.06)


def test_uneven_times_are_resampled_and_lost_rows_are_missing():
    times = 0.1 * np.r_[0:10, 11:20, 40:50] + 0.01 * np.r_[0, np.sin(np.arange(28))]
    series = read_series(np.sin(times), np.ones(29), times, 0.1, ())
    first, second = series.outputs
    assert np.flatnonzero(np.isnan(first)).tolist() == [10]
    assert_allclose(np.delete(first, 10), np.sin(0.1 * np.r_[0:10, 11 : len(first)]), atol=0.003)
    assert 8 <= len(second) <= 10
    assert [each.tolist() for each in series.controls] == [[[1.0]] * len(y) for y in series.outputs]


def test_rows_dropped_from_a_frame_are_missing_and_long_gaps_in_controls_split_it():
    frame = pd.DataFrame({"y": np.arange(40.0), "u": np.arange(40.0)}).drop(5)
    frame.loc[20:26, "u"] = np.nan
    series = read_series(frame.y, frame.u, None, None, ())
    assert_array_equal(series.outputs[0][:, 0], np.r_[0:5, np.nan, 6:20])
    assert [each[:, 0].tolist() for each in series.controls] == [[*range(20)], [*range(27, 40)]]


def test_threads_do_not_change_the_model(run_python):
    script = (
        "import gaussprop, numpy as np; u = np.sin(np.arange(120.0) ** 2)\n"
        "y = np.tanh(np.convolve(u, [0, 1, 0.5])[:120]) + 0.01 * np.cos(np.arange(120.0) ** 3)\n"
        "print(gaussprop.identify(y, u).forecast(y, u, u).covs.tobytes().hex())"
    )
    assert run_python("-c", script, OMP_NUM_THREADS="1") == run_python(
        "-c", script, OMP_NUM_THREADS="3"
    )


Y, U = noise(2, 100)
FRAME = pd.DataFrame({"y": Y, "z": U, "valve": 3.0})


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (
            (Y[:20], U[:20]),
            {},
            "too short: it needs at least 40 rows, but column 0 of outputs has 20",
        ),
        ((Y[:1], U[:1]), {}, "too short"),
        ((np.where(U > 1, Y, np.nan), U), {}, "too short"),
        ((Y, FRAME.valve), {}, "no excitation: column 'valve' of controls is constant"),
        ((0 * Y, U), {}, "no excitation: column 0 of outputs is constant"),
        ((Y, U[:-1]), {}, r"controls must have 100 rows to match outputs of shape \(100, 1\)"),
        (([Y, Y], [U]), {}, "an entry for each of the 2 logs in outputs"),
        (([FRAME[["y"]], FRAME[["z"]]], None), {}, r"outputs\[1\] must have the columns \['y'\]"),
        ((np.r_[np.inf, Y[1:]], U), {}, "outputs must be finite, or NaN where missing, but row 0"),
        ((noise(3, 100), None), {}, "samples go in rows"),
        ((Y, U), {"n_states": 0}, "n_states must be at least 1"),
        ((Y, U), {"n_states": 65}, "n_states must be from 1 to 64"),
        ((Y, U), {"feedthrough": "yes"}, "feedthrough must be True, False or 'auto'"),
        ((Y, U), {"times": np.arange(99)}, "times must have shape"),
    ],
)
def test_a_bad_log_is_refused_with_its_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        identify(*arguments, **options)


def test_a_bad_forecast_is_refused_with_its_cause(model):
    log = spring(60, 3)
    y, u = log.position, log.force
    for arguments, message in [
        ((y, u[:-1], u), "past_controls must have the 60 rows of past_outputs"),
        ((u, u, u), r"past_outputs must have the columns \['position'\]"),
        ((y[::2], u[::2], u), "a row for each of the model's steps of dt=0.1"),
        ((y, u, np.nan * u), "controls must be finite"),
        ((y, u, None), "controls must be given"),
        ((np.ones((60, 2)), u, u), r"past_outputs must have shape \(rows, 1\)"),
        ((np.ones((2, 60, 1)), np.ones((3, 60, 1)), u), "batch axes must broadcast"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.forecast(*arguments)


@pytest.mark.parametrize("clock", ["durations", "timestamps", "seconds"])
def test_a_forecast_refuses_rows_whose_times_do_not_belong_together(model, clock):
    log = spring(80, 3)
    if clock != "durations":
        log.index = log.index + pd.Timestamp(2026) if clock == "timestamps" else np.arange(80) / 10
    y, u = log.position.iloc[:50], log.force.iloc
    expected = model.forecast(y.to_numpy(), u[:50].to_numpy(), u[50:60].to_numpy()).means
    assert_array_equal(model.forecast(y, u[:50], u[50:60]).means, expected)
    plan = pd.Series(u[50:60].to_numpy(), np.arange(10) / 10)
    assert_array_equal(model.forecast(y, u[:50], plan).means, expected)
    for first in 49, 51:
        with pytest.raises(ValueError, match="controls must start one step after the history"):
            model.forecast(y, u[:50], u[first:])
    with pytest.raises(ValueError, match="past_controls must have the times of past_outputs"):
        model.estimate_state(y, u[1:51])


def test_a_forecast_refuses_a_history_with_dropped_rows(model):
    past = spring(50, 3).reset_index().drop([44, 45])
    with pytest.raises(ValueError, match=r"past_outputs .* jumps from 43 to 46"):
        model.forecast(past.position, past.force, np.full(5, 20))


def test_the_model_in_place_of_a_piece_is_told_of_its_pieces(model):
    with pytest.raises(TypeError, match="pass its transition"):
        gaussprop.rollout(model, [0], [[1]], np.zeros((3, 1)))


def test_validation_needs_a_measurement(model):
    with pytest.raises(ValueError, match="all NaN"):
        gaussprop.validate(model, np.full(40, np.nan), np.full(40, 20))
