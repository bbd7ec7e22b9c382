"""Angles in logs and in filters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gaussprop import Dynamics, Linear, filter_states, fit_dynamics, resample_log
from gaussprop.pieces import AngleFeatures, Append, Chain, Saturation, Select, Stack, Sum
from reference.loops_problems import pendulum_log

DEGREES, TURN = 180 / np.pi, 2 * np.pi
STATES, TORQUES = pendulum_log(120, seed=5)


def wrap(angle):
    return np.angle(np.exp(1j * angle))


def machine(gravity, torque, seed, steps=300):
    """A noisy log of a pendulum, or without gravity of a motor."""
    rng = np.random.default_rng(seed)
    torques, states = np.repeat(rng.uniform(-torque, torque, steps // 4), 4), [(0.0, 0.0)]
    for u in torques:
        angle, speed = states[-1]
        speed += 0.05 * (u - gravity * np.sin(angle) - 0.3 * speed - 0.02 * speed * abs(speed))
        states.append((angle + 0.05 * speed, speed))
    return np.array(states) + 0.002 * rng.standard_normal((steps + 1, 2)), torques


@pytest.mark.parametrize("torque", [1, 4, 25])
@pytest.mark.parametrize("units", [(DEGREES, 1), (DEGREES, DEGREES)])
@pytest.mark.parametrize("wrapped", [False, True])
def test_degrees_are_refused_whether_or_not_they_wrap(torque, units, wrapped):
    states, torques = machine(9.81, torque, seed=torque)
    states = states * units
    states[:, 0] = states[:, 0] % 360 if wrapped else states[:, 0]
    with pytest.raises(ValueError, match="must be in radians"):
        fit_dynamics(states, torques, angles=[0])


def test_degrees_that_have_no_effect_are_caught_by_their_rate():
    states, torques = machine(0, 5, seed=0)
    with pytest.raises(ValueError, match=r"57\.3 times as fast as column 1"):
        fit_dynamics(states * [DEGREES, 1], torques, angles=[0], dt=0.05)


@given(
    st.sampled_from([0, 0.5, 9.81]), st.floats(10, 100), st.integers(0, 10**6), st.integers(8, 80)
)
def test_many_turns_in_radians_are_not_taken_for_degrees(gravity, torque, seed, length):
    states, torques = machine(gravity, torque, seed, 4 * length)
    found, _ = resample_log(states, torques, np.arange(len(states)), angles=[0])
    assert_allclose(found, states, atol=1e-9)


@pytest.mark.parametrize("glitch", [9.99, -40, 362, 65535, 3.4e38])
@pytest.mark.parametrize("rows", [[0], [50], [20, 21, 22, 90]])
def test_glitches_leave_the_other_rows_unwrapped(glitch, rows):
    logged = wrap(STATES[:, 0])
    logged[rows] = glitch
    found, _ = resample_log(logged, None, np.arange(121), angles=[0])
    steps = np.setdiff1d(np.arange(120), np.r_[rows, np.subtract(rows, 1)])
    assert_allclose(np.diff(found[:, 0])[steps], np.diff(STATES[:, 0])[steps], atol=1e-9)


@pytest.fixture(scope="module")
def model():
    return fit_dynamics(STATES, TORQUES, angles=[0])


def estimates(transition, sensor, seen, unit=(1, 1)):
    start = STATES[0] * unit, 0.01 * np.diag(unit) ** 2
    return filter_states(transition, sensor, *start, seen, TORQUES).means


@pytest.mark.parametrize(
    "compose",
    [
        lambda f: Sum(Linear(np.zeros((2, 3)), noise_std=1e-3), f),
        lambda f: Chain(Append(f), Select(5, [3, 4])),
        lambda f: Chain(AngleFeatures(3, [0]), f.gp),
        lambda f: Chain(Stack(Select(3, [0, 1]), Chain(Select(3, [2]), Saturation(9))), f),
        lambda f: Chain(Append(Linear([0, -0.1, 1])), Select(4, [0, 1, 3]), f),
        lambda f: Dynamics(Linear(np.zeros((2, 3))), known=f),
    ],
)
def test_a_composition_keeps_its_angles(model, compose):
    system = compose(model), Linear([1, 0], noise_std=0.02)
    found, expected = (estimates(*system, y) for y in (wrap(STATES[1:, 0]), STATES[1:, 0]))
    assert np.ptp(STATES[:, 0]) > 2 * np.pi
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("gain", [DEGREES, -4096 / (2 * np.pi), 0.1])
@pytest.mark.parametrize("unit", [1, DEGREES])
def test_an_angle_keeps_its_turn_in_any_unit(model, gain, unit):
    transition = Chain(Linear(np.diag([1 / unit, 1, 1])), model, Linear(np.diag([unit, 1])))
    sensor = Linear([gain / unit, 0], 5, 0.02 * abs(gain))
    found = estimates(transition, sensor, 5 + gain * wrap(STATES[1:, 0]), (unit, 1))
    expected = estimates(model, Linear([1, 0], noise_std=0.02), STATES[1:, 0])
    assert_allclose(found / [unit, 1], expected, atol=1e-5)


@pytest.mark.parametrize("gain", [1, DEGREES])
def test_an_angle_with_another_state_added_is_still_unwrapped(model, gain):
    late = gain * np.array([1, -0.01])
    system, angle = (model, Linear(late, noise_std=0.02 * gain)), STATES[1:] @ late / gain
    found, expected = (estimates(*system, gain * y) for y in (wrap(angle), angle))
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("gear", [3, -20])
def test_an_encoder_behind_a_gear_wraps_on_its_own_turn(model, gear):
    system = model, Linear([gear, 0], noise_std=0.03)
    start, shaft = (STATES[0], 1e-6 * np.eye(2)), gear * STATES[1:, 0]
    found, expected = (filter_states(*system, *start, y, TORQUES) for y in (shaft % TURN, shaft))
    assert_allclose(found.means, expected.means, atol=1e-6)


def test_a_sine_of_an_angle_is_not_unwrapped(model):
    sine = Chain(AngleFeatures(2, [0]), Linear([0, 1, 0], noise_std=0.01))
    start = np.array([1.5, 0]), 1e-4 * np.eye(2)
    ordinary, wild = (
        filter_states(model, sine, *start, [y], [0]).log_likelihood for y in (1, 1 + 3)
    )
    assert wild < ordinary - 0.4 * (3 / 0.01) ** 2


def test_a_fit_keeps_the_angles_of_its_start_and_of_a_model_within_known():
    states, torques = pendulum_log(40)
    first = fit_dynamics(states, torques, angles=[0])
    wrapped = np.c_[states[:, 0] % (2 * np.pi), states[:, 1]]
    assert np.abs(np.diff(wrapped[:, 0])).max() > 6
    refitted = fit_dynamics(wrapped, torques, start=first.with_names(["angle", "rate", "torque"]))
    assert refitted.angles == (0,)
    changes = refitted.predict(np.c_[states[:-1], torques]).mean
    assert_allclose(changes, np.diff(states, axis=0), atol=1e-3)

    swap = Select(3, [1, 0, 2]), Select(2, [1, 0])
    known = Sum(Linear(np.zeros((2, 3))), Chain(swap[0], first, swap[1]))
    residual = fit_dynamics(wrapped[:, ::-1], torques, known=known)
    assert residual.angles == (1,)
    assert np.abs(residual.gp.targets).max() < 0.1
