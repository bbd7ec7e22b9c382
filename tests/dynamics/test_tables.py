"""Logs as engineers bring them: CSV files read by pandas or NumPy, with names and timestamps."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussprop
from gaussprop import Linear, fit_dynamics, resample_log
from gaussprop.pieces import Select
from reference.loops_problems import pendulum_log

STATES, TORQUES = pendulum_log(30)
LOG = pd.DataFrame(
    {
        "time": 0.05 * np.arange(31),
        "velocity": STATES[:, 1],
        "angle": (STATES[:, 0] + np.pi) % (2 * np.pi) - np.pi,
        "torque": np.append(TORQUES, 0),
    }
)
NAMES = ["velocity", "angle"]
FEATURES = np.c_[STATES[:-1, 1], TORQUES, np.sin(STATES[:-1, 0]), np.cos(STATES[:-1, 0])]
ELAPSED = pd.to_timedelta(50 * np.arange(31), unit="ms")
STAMPS = pd.Series(pd.Timestamp("2024-03-31 00:59:59") + ELAPSED)


@pytest.mark.parametrize(
    "read", [pd.read_csv, lambda path: np.genfromtxt(path, delimiter=",", names=True)]
)
def test_a_csv_file_fits_by_the_names_of_its_columns(tmp_path, read):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    log = read(tmp_path / "log.csv")
    model = fit_dynamics(log[NAMES], log["torque"], times=log["time"], angles=["angle"])
    assert model.angles == (1,)
    assert_allclose(model.gp.inputs, FEATURES, atol=1e-12)
    assert_allclose(model.gp.targets, np.diff(STATES[:, ::-1], axis=0), atol=1e-12)


@pytest.mark.parametrize(
    "times",
    [
        STAMPS,
        STAMPS.to_numpy().astype("datetime64[ms]"),
        STAMPS.tolist(),
        # These clocks go forward an hour part of the way through.
        STAMPS.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
        STAMPS.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin").tolist(),
        ELAPSED,
    ],
)
@pytest.mark.parametrize(
    "dt", [0.1, datetime.timedelta(seconds=0.1), pd.Timedelta("100ms"), np.timedelta64(100, "ms")]
)
def test_timestamps_and_durations_are_taken_in_seconds(times, dt):
    assert_allclose(resample_log(STATES, None, times, dt)[0], STATES[::2], atol=1e-12)


def test_a_clock_that_jumps_by_years_costs_only_the_step_across():
    times = 0.0625 * np.arange(31) + 1.7e9 * (np.arange(31) > 10)
    model = fit_dynamics(LOG[NAMES], LOG["torque"], times=times, angles=[1])
    assert_allclose(model.gp.inputs, np.delete(FEATURES, 10, axis=0), atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_fit_sees_the_steps_that_resample_log_shows(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.5, 1.5, 31) * rng.choice([1, 1, 1, 1, 1, 5, 9, 40], 31))
    states, controls = resample_log(STATES, TORQUES, times, 1.5)
    whole = np.isfinite(np.diff(states[:, 0]))
    model = fit_dynamics(STATES, TORQUES, times=times, dt=1.5)
    assert_allclose(model.gp.inputs, np.c_[states[:-1], controls][whole], atol=1e-12)


@pytest.mark.parametrize(
    "mark",
    [
        lambda y: pd.DataFrame(y).convert_dtypes(),
        lambda y: np.ma.array(np.nan_to_num(y), mask=np.isnan(y)),
        lambda y: list(np.ma.array(np.nan_to_num(y), mask=np.isnan(y))),
    ],
)
def test_every_mark_of_a_missing_measurement_is_heeded(mark):
    seen = np.array([[1.5, 2.5], [np.nan, 3.5], [4.5, np.nan]])
    system = Linear(np.zeros((2, 2)), noise_std=1), Linear(np.eye(2), noise_std=1)
    found, expected = (
        gaussprop.filter_states(*system, np.zeros(2), np.eye(2), y) for y in (mark(seen), seen)
    )
    assert_array_equal(found.means, expected.means)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"angles": ["theta"]}, r"names from \['velocity', 'angle'\], got 'theta'"),
        ({"states": STATES, "angles": "angle"}, "indices or a data frame's names"),
        ({"angles": [False, True]}, r"indices, got a mask: pass \[1\]"),
        (
            {"states": np.degrees(LOG[NAMES]), "angles": [1]},
            "column 'angle' of states must be in radians",
        ),
        ({"states": [LOG[NAMES], LOG[["time", "angle"]]], "controls": None}, "lacks .'velocity'"),
        ({"states": [LOG["velocity"], LOG["angle"]]}, "np.column_stack"),
        ({"states": LOG[NAMES].drop(3).reindex(LOG.index)}, "row 3 .* drop such rows"),
        ({"times": STAMPS.drop(3).reindex(LOG.index)}, "times has no time in row 3"),
        ({"times": STAMPS.astype(str)}, "times holds times as text"),
        ({"times": 1000 * LOG["time"], "dt": 0.05}, "dt must be in the units of times"),
        ({"dt": "50ms"}, "dt must hold real numbers"),
    ],
)
def test_a_slip_with_a_table_is_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_dynamics(**{"states": LOG[NAMES], "controls": LOG["torque"]} | changes)


def test_a_mask_is_not_taken_for_the_indices_zero_and_one():
    with pytest.raises(TypeError, match=r"indices must hold indices, got a mask: pass \[0, 2\]"):
        Select(3, [True, False, True])
