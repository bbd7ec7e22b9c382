"""Random state-space models, and their extended Kalman filter in plain NumPy."""

import numpy as np

import gaussprop
from gaussprop.dynamics.identification._state_space import FeatureMap, StateSpace


def random_model(n, P, U, angles, disturbances, seed=0):
    rng, F, N = np.random.default_rng(seed), n + angles + U + 1, n + P * disturbances

    def feature_map(rows, m, r):
        shapes = (rows, F), (rows, m), (r, F), (m, r)
        sizes = 0.5 / np.sqrt(F), 0.1, 0.5, 1
        return FeatureMap(
            *(size * rng.normal(size=s) for size, s in zip(sizes, shapes, strict=True))
        )

    root = 0.05 * rng.normal(size=(N, N)) * (np.arange(N) < n)[:, None]
    noise = root @ root.T + 0.01 * np.eye(N), rng.uniform(0.2, 0.4, P), 7.0
    maps = feature_map(n, 9, 2), feature_map(P, 5, 1)
    start = np.zeros((1, n)), 0.3 * np.eye(n)
    return StateSpace(angles, angles, (0,) * U, True, *maps, *noise, *start)


def evaluate(model, own, state, controls):
    a, n = model.n_integrators, model.order
    z = np.r_[np.sin(state[:a]), np.cos(state[:a]), state[a:n], controls, 1]
    kernel = np.exp(-0.5 * ((own.centres[:, None] - own.centres) ** 2).sum(-1))
    root = np.linalg.cholesky(kernel + 1e-6 * np.eye(len(kernel)))
    k = np.exp(-0.5 * ((own.projection @ z - own.centres) ** 2).sum(-1))
    return (
        own.linear @ z
        + own.weights @ np.linalg.solve(root, k)
        + np.eye(len(own.linear), a) @ state[:a]
    )


def step(model, state, controls):
    disturbances = np.exp(-1 / model.disturbance_time) * state[model.order :]
    return np.r_[evaluate(model, model.transition, state, controls), disturbances]


def observe(model, state, controls):
    disturbances = state[model.order :] if len(state) > model.order else 0
    return evaluate(model, model.observation, state, controls) + disturbances


def slope(function, model, state, controls):
    """By the complex step, which is exact to rounding."""
    steps = 1e-30j * np.eye(len(state))
    return np.transpose([function(model, state + each, controls).imag * 1e30 for each in steps])


def predictions(model, mean, cov, outputs, controls):
    """Each row's mean and covariance from the rows before, for a state that has seen row 0."""
    found = []
    for y, before, u in zip(outputs[1:], controls, controls[1:], strict=False):
        A = slope(step, model, mean, before)
        mean, cov = step(model, mean, before), A @ cov @ A.T + model.process_cov
        C, predicted = slope(observe, model, mean, u), observe(model, mean, u)
        S, seen = C @ cov @ C.T + np.diag(model.noise_var), ~np.isnan(y)
        found.append((predicted, S))
        gain = cov @ C[seen].T @ np.linalg.inv(S[np.ix_(seen, seen)])
        mean, cov = mean + gain @ (y - predicted)[seen], cov - gain @ C[seen] @ cov
    return tuple(map(np.array, zip(*found, strict=True)))


def small_identified_model():
    """One quick fit, for the tests of files."""
    u = np.sin(np.arange(80.0) ** 2)
    y = np.tanh(2 * np.convolve(u, 0.6 ** np.arange(20))[:80]) + 0.01 * np.cos(np.arange(80.0) ** 3)
    return gaussprop.identify(y, u, dt=0.1, n_states=1)
