"""A planar quadrotor that follows a figure of eight, past an obstacle and above a floor.

The state is (x, z, tilt) and their rates. The controls are thrust / mass and torque / inertia. The
plant has weak motors, drag and a wind, which the nominal model lacks.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# From the measured state, the previous controls and the horizon's reference, to the next controls.
Controller = Callable[[Array, Array, Array], Array]

E, U, DT, STEPS, HORIZON = 6, 2, 0.04, 300, 25
WEIGHTS = np.array([50, 50, 0.1, 1, 1, 0.02, 0.01, 0.001])  # Of the state, then the controls.
LOWER, UPPER, RATE_LIMITS = np.array([2.0, -25]), np.array([18.0, 25]), np.array([1.0, 8])
FLOOR, MOST_TILT = 0.62, 0.55
SENSOR_STD, GUST_STD = np.repeat([0.001, 0.005], 3), np.array([0, 0, 0, 0.005, 0.005, 0.01])
# What the Gaussian process takes of the state and controls, and which changes it gives.
FEATURES, OUTPUTS, INDUCING = [2, 3, 4, 6], [3, 4], 30

x, u = ca.SX.sym("x", E), ca.SX.sym("u", U)


def next_state(real: bool) -> ca.Function:
    def rate(x: ca.SX) -> ca.SX:
        thrust = u[0] * (0.88 if real else 1)
        push = ca.vertcat(-thrust * ca.sin(x[2]), thrust * ca.cos(x[2]) - 9.81)
        if real:
            air = x[3:5] - ca.DM([1.0, 0])
            push -= 0.2 * air + 0.25 * ca.sqrt(ca.sumsqr(air) + 1e-6) * air
        return ca.vertcat(x[3:6], push, u[1])

    a = rate(x)
    b = rate(x + DT / 2 * a)
    c = rate(x + DT / 2 * b)
    return ca.Function("next_state", [x, u], [x + DT / 6 * (a + 2 * b + 2 * c + rate(x + DT * c))])


NOMINAL, PLANT = next_state(real=False), next_state(real=True)
OBSTACLE_DEPTH = 0.25 - ca.norm_2(x[:2] - ca.DM([1.12, 1.42]))
# Each must stay below zero.
LIMITS = ca.Function(
    "limits", [x], [ca.vertcat(OBSTACLE_DEPTH, FLOOR - x[1], x[2] - MOST_TILT, -x[2] - MOST_TILT)]
)


def figure_of_eight(steps: int) -> Array:
    turn = 2 * np.pi / 6
    t, reference = turn * DT * np.arange(steps), np.zeros((steps, E + U))
    reference[:, :2] = np.c_[1.5 * np.sin(t), 1 + 0.5 * np.sin(2 * t)]
    reference[:, 3:5], reference[:, 6] = turn * np.c_[1.5 * np.cos(t), np.cos(2 * t)], 9.81
    return reference


class Flight(NamedTuple):
    given: list[tuple[Array, Array, Array]]  # The controller's arguments at each step.
    seconds: Array  # The time of each of its calls.
    measured: Array
    controls: Array
    error: float  # The root mean square distance from the reference.
    cost: float  # The mean for a step.
    violations: float  # The share of steps past the limit that is passed most often.
    control_excess: float  # How far the controls or their rates ever passed their limits.


def fly(controller: Controller, seed: int, horizon: int = HORIZON) -> Flight:
    rng, reference = np.random.default_rng(seed), figure_of_eight(STEPS + horizon + 1)
    points, given, seconds = reference[: STEPS + 1].copy(), [], np.zeros(STEPS)
    for k in range(STEPS):
        state, previous = points[k, :E], points[k, E:]
        given.append((rng.normal(state, SENSOR_STD), previous, reference[k + 1 : k + 1 + horizon]))
        start = time.perf_counter()
        control = controller(*given[-1])
        seconds[k] = time.perf_counter() - start
        points[k + 1] = np.r_[rng.normal(PLANT(state, control).full()[:, 0], GUST_STD), control]
    squares, controls = (points - reference[: STEPS + 1])[1:] ** 2, points[1:, E:]
    rates = abs(np.diff(points[:, E:], axis=0))
    return Flight(
        given,
        seconds,
        np.array([measured for measured, _, _ in given]),
        controls,
        error=np.sqrt(squares[:, :2].sum(1).mean()),
        cost=(squares @ WEIGHTS).mean(),
        violations=(LIMITS.map(STEPS)(points[1:, :E].T).full() > 1e-4).mean(1).max(),
        control_excess=np.r_[rates - RATE_LIMITS, controls - UPPER, LOWER - controls].max(),
    )
