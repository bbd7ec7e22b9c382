"""Simulated machines for the tests and benchmarks of learning, with effects that no model has."""

import numpy as np


def held(rng, steps, size, hold=4):
    return np.repeat(rng.uniform(-size, size, steps // hold + 1), hold)[:steps]


def _pendulum(x, u):
    v = x[1] + 0.05 * (6 * u - 9.81 * np.sin(x[0]) - 1.0 * x[1])
    return x[0] + 0.05 * v, v


def _duffing(x, u):
    v = x[1] + 0.1 * (2 * u - x[0] - x[0] ** 3 - 0.7 * x[1])
    return x[0] + 0.1 * v, v


def _tanks(x, u):
    flow = 0.15 * np.sqrt(np.maximum(x + 1, 0))
    return x[0] + 0.15 + 0.1 * u - flow[0], x[1] + flow[0] - flow[1]


def _lag(x, u):
    return (0.95 * x[0] + 0.1 * u,)


# The step of each machine whose state is whole, its number of states, and its angles.
WHOLE = {
    "pendulum": (_pendulum, 2, [0]),
    "duffing": (_duffing, 2, []),
    "tanks": (_tanks, 2, []),
    "lag": (_lag, 1, []),
}


def whole_state_log(name, steps, seed, process_std=0.0):
    """The true states and the controls."""
    step, E, _ = WHOLE[name]
    rng = np.random.default_rng(seed)
    controls, states = held(rng, steps, 1), [np.zeros(E)]
    for u in controls:
        states.append(rng.normal(step(states[-1], u), process_std))
    return np.array(states), controls[:, None]


def arm_logs(seed, released, runs=4, steps=200):
    """Runs of a two-link arm, every 50 ms, with dry friction, lagging motors and noisy rates.

    Each run tracks its own path under feedback. If `released`, the motors then stop and it swings.
    """
    rng = np.random.default_rng(seed)
    a, b, c, g1, g2 = np.array([0.1, 0.025, 0.035, 3.2, 1.1]) * rng.uniform(0.85, 1.15, 5)
    dry, h = rng.uniform(0.03, 0.15, 2), 0.0025
    goal = rng.uniform(0.9, 1.7, (runs, 2)) * rng.choice([-1, 1], (runs, 2))
    rate, stop = rng.uniform(0.7, 3.5, (runs, 2)), rng.uniform(3, 6, (runs, 1))
    q, v, torque = np.zeros((3, runs, 2))
    states, controls = [], []
    for k in range(20 * steps + 1):
        t, seen = k * h, v + 0.12 * rng.standard_normal(v.shape)
        path = goal * (t / stop if released else np.sin(rate * t))
        command = (np.array([12, 6]) * (path - q) - np.array([0.7, 0.2]) * seen) * (
            (t < stop) | (not released)
        )
        states.append(np.c_[q + 3e-4 * rng.standard_normal(q.shape), seen])
        controls.append(command)
        torque += h / 0.015 * (command * (1 + 0.04 * np.sin(9 * q)) - torque)
        sin, cos, outer = np.sin(q[:, 1]), np.cos(q[:, 1]), g2 * np.sin(q.sum(1))
        force = torque - dry * np.tanh(v / 0.1) - 0.01 * v
        f1 = (
            force[:, 0] + c * sin * v[:, 1] * (2 * v[:, 0] + v[:, 1]) - g1 * np.sin(q[:, 0]) - outer
        )
        f2 = force[:, 1] - c * sin * v[:, 0] ** 2 - outer
        m11, m12 = a + b + 2 * c * cos, b + c * cos
        v = v + h * np.c_[b * f1 - m12 * f2, m11 * f2 - m12 * f1] / (m11 * b - m12**2)[:, None]
        q = q + h * v
    means = np.array(controls[:-1]).reshape(steps, 20, runs, 2).mean(1)
    return list(np.array(states[::20]).swapaxes(0, 1)), list(means.swapaxes(0, 1))
