"""Rollouts and filters by the textbook formulas. A model is a function (m, s) -> (M, S, V)."""

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from reference import gp


def gp_model(*arguments, noise=True):
    outputs, noise_var = gp.exact_posterior(*arguments), np.diag(arguments[4] ** 2)

    def model(m, s):
        M, S, V = gp.moments(outputs, m, s)
        return M, S + noise * noise_var, V

    return model


def linear_model(matrix, offset=0.0, noise_std=0.0):
    noise_var = np.eye(len(matrix)) * np.square(noise_std)
    return lambda m, s: (matrix @ m + offset, matrix @ s @ matrix.T + noise_var, s @ matrix.T)


def step(model, m, s, control=(), policy=None, differences=True):
    """The next mean and covariance, and the covariance of this state with the next."""
    E = len(m)
    if policy is None:
        joint = np.r_[m, control], block_diag(s, np.zeros((len(control),) * 2))
    else:
        M, S, V = policy(m, s)
        joint = np.r_[m, M], np.block([[s, V], [V.T, S]])
    M, S, V = model(*joint)
    V = V[:E]
    return (m + M, s + S + V + V.T, s + V) if differences else (M, S, V)


def rollout(model, m, s, controls, **options):
    states = [(m, s)]
    for control in controls:
        states.append(step(model, *states[-1], control, **options)[:2])
    return tuple(map(np.array, zip(*states, strict=True)))


def estimate(transition, observation, m, s, measurements, controls, differences=True):
    """The filtered and the smoothed (means, covs), and the log likelihood."""
    filtered, predictions, log_likelihood = [], [], 0.0
    for y, control in zip(measurements, controls, strict=True):
        predictions.append(step(transition, m, s, control, differences=differences))
        m, s, _ = predictions[-1]
        seen = ~np.isnan(y)
        if seen.any():
            M, S, V = observation(m, s)
            M, S, V = M[seen], S[np.ix_(seen, seen)], V[:, seen]
            gain = V @ np.linalg.inv(S)
            m, s = m + gain @ (y[seen] - M), s - gain @ V.T
            log_likelihood += multivariate_normal(M, S).logpdf(y[seen])
        filtered.append((m, s))

    smoothed = [filtered[-1]]
    for (m, s), (M, S, C) in zip(filtered[-2::-1], predictions[:0:-1], strict=True):
        gain, (later_m, later_s) = C @ np.linalg.pinv(S), smoothed[0]
        smoothed.insert(0, (m + gain @ (later_m - M), s + gain @ (later_s - S) @ gain.T))
    stacked = [tuple(map(np.array, zip(*each, strict=True))) for each in (filtered, smoothed)]
    return *stacked, log_likelihood


def posterior_cov(output, x):
    """The posterior covariance of one of `gp.exact_posterior`'s outputs between the rows of x."""
    points, ell, sf, _, W = output
    k = gp.kernel(x, points, ell, sf)
    return gp.kernel(x, x, ell, sf) - k @ W @ k.T


def central_difference(function, x, step=1e-5):
    """The gradient of a scalar function of an array."""
    moves = step * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [(function(x + move) - function(x - move)) / (2 * step) for move in moves]
    return np.reshape(slopes, x.shape)


def symmetric_difference(function, s):
    """The symmetric gradient of a scalar function of a symmetric matrix."""
    return central_difference(lambda a: function((a + a.T) / 2), s)
