"""Small systems for the tests of loops."""

import numpy as np

import gaussprop
from gaussprop.pieces import CustomPiece
from reference.gp_problems import problem


def gaussian(D, scale=0.3, seed=0):
    rng = np.random.default_rng(seed)
    root = scale * rng.standard_normal((D, 2 * D)) / np.sqrt(2 * D)
    return 0.5 * rng.standard_normal(D), root @ root.T


def gentle_problem(n, D, E, snr=30.0, seed=0):
    """GaussianProcess's arguments, for changes small enough to keep a rollout near the data."""
    inputs, targets, lengthscales, signal_std, noise_std = problem(n, D, E, snr, seed)
    return inputs, 0.15 * targets, lengthscales, 0.15 * signal_std, 0.15 * noise_std


def gentle_gp(n, D, E, **options):
    return gaussprop.GaussianProcess(*gentle_problem(n, D, E, **options))


def pendulum_log(steps, dt=0.05, seed=0):
    """States (angle, velocity) and torques of a damped pendulum that swings over the top."""
    rng = np.random.default_rng(seed)
    torques = np.repeat(rng.uniform(-9, 9, steps // 5 + 1), 5)[:steps]
    states = [np.array([2.0, 0.0])]
    for torque in torques:
        angle, velocity = states[-1]
        for _ in range(10):
            velocity += dt / 10 * (torque - 9.81 * np.sin(angle) - 0.3 * velocity)
            angle += dt / 10 * velocity
        states.append(np.array([angle, velocity]))
    return np.array(states), torques[:, None]


class Square(CustomPiece):
    """The square of one input."""

    def __init__(self):
        super().__init__(1, 1)

    def moments(self, mean, cov, noise):
        return mean**2 + cov[0], 2 * cov**2 + 4 * mean**2 * cov, 2 * mean[None]

    def moments_vjp(self, mean, cov, by_mean, by_cov, by_slope):
        wrt_mean = 2 * mean * by_mean + 8 * mean * (cov * by_cov)[0] + 2 * by_slope[0]
        return wrt_mean, by_mean + 4 * (cov + mean**2) * by_cov
