"""Simulated machines that are not of the model's own class. Each gives controls and outputs."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import signal

Log = tuple[ArrayLike, ArrayLike]


def smooth(rng: Generator, rows: int, cutoff: float, order: int = 2) -> np.ndarray:
    """Low-pass noise of unit variance."""
    noise = signal.lfilter(*signal.butter(order, cutoff), rng.standard_normal(rows + 300))[300:]
    return noise / noise.std()


def steps(rng: Generator, rows: int, hold: int, levels: list[float] | None = None) -> np.ndarray:
    """Random levels, each held for about `hold` rows."""
    values = rng.uniform(-1, 1, rows) if levels is None else rng.choice(levels, rows)
    return values[np.cumsum(rng.random(rows) < 1 / hold) % rows]


def actuator(rng: Generator, rows: int = 1024) -> Log:
    """A valve with a dead zone that feeds a springy load, whose stiffness depends on the flow."""
    u = signal.lfilter(*signal.butter(2, 0.1), steps(rng, rows, 45))
    x = v = lag = 0.0
    y = []
    for valve, push in zip(u, 0.012 * smooth(rng, rows, 0.3), strict=True):
        y.append(x)
        for _ in range(4):
            flow = np.sign(valve) * max(abs(valve) - 0.1, 0) * (1.5 if valve > 0 else 0.8)
            lag += 0.006 * (flow - lag)
            damping = 0.03 + 0.25 * max(flow, 0)
            v += (
                -(0.07 + 0.04 * np.tanh(flow)) * (x + flow - 0.5 * lag) - damping * v + push / 4
            ) / 4
            x += v / 4
    return u, y + 0.01 * rng.standard_normal(rows)


def ball(rng: Generator, rows: int = 1000) -> Log:
    """A double integrator with rolling friction, which a sluggish hand keeps on its beam."""
    x = v = tilt = 0.0
    u, y = [], []
    for wish, bump in zip(smooth(rng, rows, 0.05), smooth(rng, rows, 0.1), strict=True):
        tilt += 0.2 * (0.7 * wish - 0.5 * x - 8 * v - tilt)
        u.append(tilt)
        y.append(x)
        v += 0.004 * (tilt + 0.05 + 0.08 * bump - 0.05 * np.tanh(100 * v))
        x += v
    return np.array(u), y + 0.008 * rng.standard_normal(rows)


def heater(rng: Generator, rows: int = 1000) -> Log:
    """A delay and two lags under a binary control, with a slow drift."""
    u = steps(rng, rows, 6, [-1.0, 1.0])
    heat = signal.lfilter([0, 0, 0, 0.07, 0.045], [1, -1.27, 0.4], u)
    drift = signal.lfilter([0.005], [1, -0.997], rng.standard_normal(rows))
    return u, heat + 0.06 * heat**2 + drift + 0.04 * smooth(rng, rows, 0.4, 1)


def tanks(rng: Generator, rows: int = 2048) -> Log:
    """Two tanks in series that drain by Torricelli's law, and overflow."""
    u = np.maximum(2.8 + smooth(rng, rows, 0.022, 4), 0.3)
    upper = lower = 5.0
    y = []
    for pump, splash in zip(u, smooth(rng, rows, 0.05), strict=True):
        y.append(lower)
        upper += 0.16 * pump - 0.19 * upper**0.5
        spill, upper = max(upper - 10, 0), np.clip(upper, 0, 10)
        lower += (
            0.19 * upper**0.5 - 0.185 * lower**0.5 + spill * (0.5 + 0.2 * splash) + 0.004 * splash
        )
        lower = np.clip(lower, 0, 10)
    return u, y + 0.02 * rng.standard_normal(rows)


def duffing(rng: Generator, rows: int = 5000) -> Log:
    """A hardening spring, measured precisely."""
    fine = smooth(rng, 8 * rows, 0.07, 6)
    x = v = 0.0
    y = []
    for force in fine.tolist():
        y.append(x)
        v += 0.125 * (0.15 * force - 0.07 * v - 0.5 * x - 0.15 * x**3)
        x += 0.125 * v
    return fine[::8], y[::8] + 0.002 * rng.standard_normal(rows)


def drives(rng: Generator, rows: int = 500) -> Log:
    """A belt drive whose sensor gives the speed without its sign."""
    u = steps(rng, rows, 5, [-1.0, 1.0])
    poles = np.poly([0.88, 0.85 * np.exp(0.55j), 0.85 * np.exp(-0.55j)]).real
    speed = signal.lfilter([0, poles.sum() / 2, poles.sum() / 2], poles, u)
    return u, signal.lfilter([0.6], [1, -0.4], abs(speed)) + 0.015 * smooth(rng, rows, 0.5)


def furnace(rng: Generator, rows: int = 296) -> Log:
    """A short log with a delay, a smooth control and strongly coloured noise."""
    u = signal.lfilter([0.19], [1, -1.97, 1.37, -0.34], rng.standard_normal(rows))
    noise = signal.lfilter([0.2], [1, -1.5, 0.62], rng.standard_normal(rows))
    return u, signal.lfilter([0, 0, 0, -0.5, -0.4, -0.5], [1, -0.55], u) + noise


def _modes(u: np.ndarray, modes: list[tuple[float, float, float]]) -> np.ndarray:
    return sum(
        signal.lfilter(*signal.bilinear([gain, 0, 0], [1, 2 * damping * w, w * w]), u)
        for w, damping, gain in modes
    )


def wing(rng: Generator, rows: int = 1024) -> Log:
    """Close, lightly damped modes in turbulence, under a sweep that then moves on."""
    t = np.arange(rows)
    u = np.sin(0.25 * t + 0.00022 * t**2) + 0.05 * smooth(rng, rows, 0.4)
    modes = [(0.36, 0.04, 0.1), (0.44, 0.03, -0.07), (0.6, 0.05, 0.05)]
    y = _modes(u + 0.05 * rng.standard_normal(rows), modes)
    return u + 0.005 * rng.standard_normal(rows), y + 0.01 * rng.standard_normal(rows)


def arm(rng: Generator, rows: int = 1024) -> Log:
    """The acceleration of a flexible arm, which feels the torque at once."""
    u = smooth(rng, rows, 0.6, 6)
    modes = [(0.25, 0.01, 0.05), (0.9, 0.008, -0.1), (1.7, 0.02, 0.2), (2.6, 0.03, 0.1)]
    return u, _modes(u + 0.01 * u**3, modes) + 0.003 * rng.standard_normal(rows)


def exchanger(rng: Generator, rows: int = 4000) -> Log:
    """A heated pipe in cells, with the flow as the control."""
    u = 0.4 + 0.28 * steps(rng, rows, 2)
    cells, wall, y = np.zeros(8), 1.0, []
    for flow, steam in zip(u, 1 + 0.012 * smooth(rng, rows, 0.01), strict=True):
        cells = cells + flow * (np.r_[0, cells[:-1]] - cells) + 0.07 * (wall - cells)
        wall += 0.05 * (steam - wall) - 0.03 * (wall - cells.mean())
        y.append(cells[-1])
    return u, np.r_[[y[60]] * 60, y[60:]] + 0.003 * rng.standard_normal(rows)


def wiener_hammerstein(rng: Generator, rows: int = 10000) -> Log:
    """A diode between two filters."""
    u = smooth(rng, rows, 0.4, 6)
    inner = signal.lfilter(*signal.cheby1(3, 0.5, 0.17), u)
    clipped = inner - 0.7 * np.logaddexp(0, 8 * (inner - 0.4)) / 8
    return u, signal.lfilter(*signal.cheby2(3, 40, 0.2), clipped) + 0.001 * rng.standard_normal(
        rows
    )


def positioner(rng: Generator, rows: int = 10000) -> Log:
    """A carriage with dry friction under a position loop, sampled fast."""
    target = np.cumsum(signal.lfilter(*signal.butter(2, 0.02), steps(rng, rows, 250))) / 400
    x = v = 0.0
    u, y = [], []
    for wanted in target.tolist():
        force = 60 * (wanted - x) - 1500 * v + 0.01 * rng.standard_normal()
        u.append(force)
        y.append(x)
        v += 4e-5 * (force - 0.5 * np.tanh(v / 1e-4) - 200 * v + 0.08)
        x += v
    return np.array(u), y + 1e-5 * rng.standard_normal(rows)


def neutraliser(rng: Generator, rows: int = 1200) -> Log:
    """A stirred tank and a titration curve, behind a valve that saturates."""
    u = steps(rng, rows, 12)
    mixed = signal.lfilter([0, 0.1], [1, -0.9], np.tanh(1.5 * u) + 0.1 * smooth(rng, rows, 0.1))
    return u, signal.lfilter([0.5], [1, -0.5], np.arcsinh(8 * mixed)) + 0.03 * rng.standard_normal(
        rows
    )


def motor(rng: Generator, rows: int) -> Log:
    """A motor's current, and its shaft's wrapped angle, on which nothing depends."""
    u = np.repeat(rng.uniform(-3, 5, rows // 5 + 1), 5)[:rows]
    speed = signal.lfilter([0, 1], [1, -0.85], rng.normal(0.3 * u, 0.02))
    angle = rng.normal(signal.lfilter([0, 0.05], [1, -1], speed), 0.01)
    return u, np.c_[rng.normal(2 * u - 0.3 * speed, 0.05), angle % (2 * np.pi)]


def spinner(rng: Generator, rows: int) -> Log:
    """The wrapped angle of a pendulum that is driven over the top, or just fails to get there."""
    u = signal.lfilter([0.7], [1, -0.7], rng.standard_normal(rows))
    x = v = 0.0
    y = []
    for torque in u:
        y.append(x)
        v += 0.1 * (3 * torque + 0.5 - 2 * np.sin(x) - 0.3 * v)
        x, v = x + 0.1 * v, rng.normal(v, 0.01)
    return u, rng.normal(y, 0.01) % (2 * np.pi)


def resonance(rng: Generator, rows: int) -> Log:
    """An autoregression of order two, without controls."""
    return np.empty((rows, 0)), signal.lfilter([1], [1, -1.6, 0.8], rng.standard_normal(rows))


MACHINES = (
    actuator, ball, heater, tanks, duffing, drives, furnace, wing, arm, exchanger,
    wiener_hammerstein, positioner, neutraliser,
)  # fmt: skip


def split(machine: Callable[[Generator], Log], seed: int) -> tuple[np.ndarray, ...]:
    """Controls and outputs for training, then for testing, with 50 rows of history, each (T, 1)."""
    u, y = (np.asarray(each)[:, None] for each in machine(np.random.default_rng(seed)))
    half = len(u) // 2
    return u[:half], y[:half], u[half - 50 :], y[half - 50 :]
