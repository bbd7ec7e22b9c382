"""Time indexes, repeated timestamps and coarse clocks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gaussprop
from gaussprop import Linear, fit_dynamics, pieces, resample_log
from reference.loops_problems import gentle_gp, pendulum_log

STATES, TORQUES = pendulum_log(40)
STAMPS = pd.date_range("2024-03-31 00:59:59", periods=41, freq="50ms")
MODEL = gaussprop.Dynamics(gentle_gp(10, 3, 2), dt=0.1)


@pytest.mark.parametrize(
    ("index", "dt"),
    [
        (STAMPS, pd.Timedelta("100ms")),
        (STAMPS.tz_localize("UTC").tz_convert("Europe/Berlin"), 0.1),
        (STAMPS - STAMPS[0], 0.1),
        (STAMPS.to_period("ms"), 0.1),
        (pd.Index(0.05 * np.arange(41)), 0.1),
        (pd.Index(50 * np.arange(41), name="Time (ms)"), 100),
        (pd.MultiIndex.from_product([["run"], STAMPS]), 0.1),
        (pd.MultiIndex.from_product([STAMPS, [1]]), 0.1),
        (STAMPS, 2 * STAMPS.freq),
    ],
)
def test_a_time_index_serves_as_times(index, dt):
    frames = pd.DataFrame(STATES, index=index), pd.DataFrame(TORQUES, index=index[:-1])
    for states, torques in frames, (frames[0], TORQUES), (STATES, frames[1]):
        found = resample_log(states, torques, dt=dt)
        assert_allclose(found[0], STATES[::2], atol=1e-9)
        assert_allclose(found[1], (TORQUES[::2] + TORQUES[1::2]) / 2, atol=1e-9)


def test_a_fit_takes_its_step_from_the_index_or_resamples_to_dt():
    log = pd.DataFrame(STATES, index=STAMPS)
    assert fit_dynamics(log, TORQUES).dt == pytest.approx(0.05)
    slower = fit_dynamics([log, log], [TORQUES, TORQUES], dt=0.2)
    assert_allclose(slower.gp.targets[:10], np.diff(STATES[::4], axis=0), atol=1e-9)


def test_no_step_is_learned_across_dropped_rows_or_from_one_run_to_the_next():
    log = pd.DataFrame(STATES)
    joined = pd.concat([log[:20].drop(7), log[25:].reset_index(drop=True)])
    expected = np.diff(STATES, axis=0)[np.r_[0:6, 8:19, 25:40]]
    assert_allclose(fit_dynamics(joined, None, dt=0.05).gp.targets, expected)
    shuffled = log.set_axis(np.random.default_rng(0).permutation(41))
    assert len(fit_dynamics(shuffled, None).gp.targets) == 40


@pytest.mark.parametrize("every", [1, 5, 100])
def test_of_several_readings_at_one_instant_the_last_counts(every):
    rows = np.sort(np.r_[0:41, 0:41:every])
    stale = np.r_[np.diff(rows) == 0, False]
    noise = 0.01 * np.random.default_rng(0).standard_normal((len(rows), 2))
    torques = np.where(stale, 99, np.append(TORQUES, 0)[rows])
    found = resample_log(STATES[rows] + stale[:, None] * noise, torques, 0.05 * rows)
    assert_allclose(found[0], STATES, atol=1e-9)
    assert_allclose(found[1], TORQUES, atol=1e-9)


@pytest.mark.parametrize("tick", [0.015625, 0.1, 1.0])
def test_a_clock_that_ticks_more_slowly_than_the_samples_is_filled_in(tick):
    times = 0.003 + 0.01 * np.arange(3000)
    found, _ = resample_log(np.sin(times), None, np.floor(times / tick) * tick, 0.05)
    speed = np.diff(found[:, 0]) / 0.05
    assert_allclose(np.hypot((found[1:, 0] + found[:-1, 0]) / 2, speed), 1, atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resample_log(STATES, TORQUES, dt=0.1), "times must be given"),
        (lambda: fit_dynamics(pd.DataFrame(STATES, STAMPS.astype(str)), None), "pd.to_datetime"),
        (
            lambda: fit_dynamics(
                pd.DataFrame(STATES, STAMPS), pd.DataFrame(TORQUES, STAMPS[:0:-1])
            ),
            "controls must have the times of states",
        ),
        (
            lambda: fit_dynamics(pd.DataFrame(STATES, STAMPS), pd.DataFrame(TORQUES, STAMPS[1:])),
            "controls must have the times of states",
        ),
        (lambda: fit_dynamics(STATES, TORQUES, dt=0.05, known=MODEL), "its own dt is 0.1"),
        (lambda: pieces.Sum(MODEL, gaussprop.Dynamics(MODEL.gp, dt=0.2)), "the same dt"),
        (
            lambda: gaussprop.filter_states(
                *(MODEL, Linear([1, 0], noise_std=1), [0, 0], np.eye(2)),
                pd.Series(0.0, STAMPS[:20:2]),
                pd.Series(0.0, STAMPS[20:40:2]),
            ),
            "controls must have the times of measurements",
        ),
        (
            lambda: gaussprop.rollout(
                pieces.Chain(MODEL), [0, 0], np.eye(2), pd.DataFrame(TORQUES, STAMPS[:-1])
            ),
            "controls must have a row for each of the model's steps of dt=0.1",
        ),
        (
            lambda: gaussprop.filter_states(
                *(MODEL, Linear([1, 0], noise_std=1), [0, 0], np.eye(2)),
                pd.Series(0.0, STAMPS[::2].delete(18)),
                np.zeros(20),
            ),
            "from 0.1 to 0.2 apart",
        ),
    ],
)
def test_rows_that_are_not_the_steps_asked_for_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_controls_at_the_models_rate_may_jitter():
    times = 0.1 * (np.arange(40) + np.random.default_rng(0).uniform(-0.2, 0.2, 40))
    found, expected = (
        gaussprop.rollout(MODEL, [0, 0], np.eye(2), u)
        for u in (pd.DataFrame(TORQUES, times), TORQUES)
    )
    assert_allclose(found.means, expected.means)


def test_missing_times_and_times_as_text_are_named():
    for stamps in STAMPS, STAMPS.tz_localize("UTC"):
        with pytest.raises(ValueError, match="times has no time in row 5"):
            resample_log(STATES, TORQUES, stamps.where(np.arange(41) != 5))
    with pytest.raises(TypeError, match="times holds times as text"):
        resample_log(STATES, TORQUES, STAMPS.astype(str))


def test_a_filter_refuses_measurements_whose_missing_rows_were_dropped():
    seen = pd.Series(STATES[1:, 0]).drop([5, 6])
    with pytest.raises(ValueError, match="jumps from 4 to 7: keep such rows as NaN"):
        gaussprop.filter_states(MODEL, Linear([1, 0], 0, 1), [0, 0], np.eye(2), seen, TORQUES[2:])


def test_each_frame_in_a_batch_of_controls_must_have_the_models_step():
    controls = pd.DataFrame(TORQUES, index=STAMPS[:-1])
    with pytest.raises(ValueError, match=r"controls\[1\] must have a row for each"):
        gaussprop.rollout(MODEL, [0, 0], np.eye(2), [controls[::2], controls[:20]])
