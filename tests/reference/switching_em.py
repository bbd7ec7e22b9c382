"""The switching model's M-step in plain NumPy, as docs/switching-mathematics.md states it.

It works on the complete data of one run, by dense least squares, and uses no sufficient statistic.
`model` is anything with the attributes of `SwitchingModel`. `x` (T,) and `z` (T, D) are a draw of
the states and the activity.
"""

import numpy as np
from scipy.linalg import toeplitz
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import chi2

from reference.switching import convolution, noise_correlations


def noise(model, y, z):
    """(T, D), with zeros at missing frames."""
    return np.nan_to_num(
        y - model.baseline - (convolution(model, len(y)) @ z.ravel()).reshape(y.shape)
    )


def innovation_filter(model, y):
    """(observed frames, T): takes a series to its innovations (S4)."""
    seen = ~np.isnan(y[:, 0])
    root = np.linalg.cholesky(noise_correlations(model, len(y))[seen][:, seen])
    return np.linalg.solve(root, np.eye(len(y))[seen])


def whitened_lags(model, y, z):
    """For each feature, the whitened innovations of z at each lag, (D, n, L), and of the noise."""
    W, whiten = innovation_filter(model, y), np.linalg.inv(np.linalg.cholesky(model.noise_cov))
    lags = [W @ np.eye(len(y), k=-l) @ z @ whiten.T for l in range(len(model.response))]
    return np.transpose(lags), (W @ noise(model, y, z) @ whiten.T).T


def variogram(model, y, z):
    """The sums and counts of the whitened noise's square, then of its squared changes by lag."""
    e = noise(model, y, z) @ np.linalg.inv(np.linalg.cholesky(model.noise_cov)).T
    if model.noise_autocorrelation is None:
        return np.zeros(1), np.zeros(1)
    terms = [e, *(e[l:] - e[:-l] for l in range(1, len(model.noise_autocorrelation) + 1))]
    return np.array([np.sum(t**2) for t in terms]), np.array([float(t.size) for t in terms])


def statistics(model, y, x, z):
    """What the E-step sums, in its order. Correlated noise must have no missing frames."""
    (K, _), L, W = model.means.shape, len(model.response), innovation_filter(model, y)
    member, deviations, e = np.eye(K)[x], z - model.means[x], W @ noise(model, y, z)
    indicators = W @ np.eye(L)[np.minimum(np.arange(len(y)), L - 1)]
    lags, white = whitened_lags(model, y, z)
    return [
        member.sum(axis=0),
        member.T @ deviations,
        np.einsum("tk,td,te->kde", member, deviations, deviations),
        member[0],
        member[:-1].T @ member[1:],
        indicators.T @ indicators,
        indicators.T @ e,
        e.T @ e,
        *variogram(model, y, z),
        lags.swapaxes(1, 2) @ lags,
        np.einsum("dtl,dt->dl", lags, white),
    ]


def states(x, z, K, covariance, floor):
    """The means (S12) and covariances (S13)."""
    D, own = z.shape[1], [z[x == k] for k in range(K)]
    means = np.array([(a.sum(axis=0) + 0.05 * z.mean(axis=0)) / (len(a) + 0.05) for a in own])
    scatters = [(a - mean).T @ (a - mean) for a, mean in zip(own, means, strict=True)]
    pooled, prior = (sum(scatters) + floor) / len(z), 1.5 * (D + 2)
    covs = np.array(
        [(S + prior * pooled) / (len(a) + prior) for S, a in zip(scatters, own, strict=True)]
    )
    return means, {"full": covs, "diag": covs * np.eye(D), "tied": np.array([pooled] * K)}[
        covariance
    ]


def noise_parameters(model, y, z, floor):
    """The covariance (S14) and the autocorrelation, where no weight of that comes out negative."""
    e = innovation_filter(model, y) @ noise(model, y, z)
    cov, old = (e.T @ e + floor) / len(e), model.noise_autocorrelation
    if old is None:
        return cov, None
    squares, counts = variogram(model, y, z)
    variance = squares[0] / counts[0]
    halves = (squares[1:] / 2 + variance * (1 - old)) / (counts[1:] + 1)
    measured, present = toeplitz(variance - np.append(0, halves)), toeplitz(np.append(1, old))
    # Yule-Walker reproduces the measured covariances. The old filter left this variance.
    last = np.linalg.inv(np.linalg.cholesky(present))[-1]
    return cov * variance / (last @ measured @ last), measured[0, 1:] / variance


def transitions(x, K):
    """The first state's probabilities and the transition matrix (S15)."""
    counts = np.eye(K) + 1 / K
    np.add.at(counts, (x[:-1], x[1:]), 1)
    first = np.eye(K)[x[0]] + K * (np.bincount(x, minlength=K) + 1) / (len(x) + K)
    return first / first.sum(), counts / counts.sum(axis=1, keepdims=True)


def transition_regression(x, stimulus, K, ridge):
    """The logits and stimulus weights that maximise (S16), each summing to zero over a row."""
    mean, std = stimulus.mean(axis=0), stimulus.std(axis=0)
    design = np.column_stack([np.ones(len(x)), (stimulus - mean) / std])[1:]

    def loss(flat):
        theta = flat.reshape(-1, K, K)
        log_p = log_softmax(np.einsum("ts,sij->tij", design, theta), axis=2)
        prior = np.sum((np.eye(K) + 1 / K) * log_softmax(theta[0], axis=1))
        return (
            ridge / 2 * np.sum(theta[1:] ** 2)
            - prior
            - log_p[range(len(design)), x[:-1], x[1:]].sum()
        )

    theta = minimize(loss, np.zeros(design.shape[1] * K * K), jac="3-point").x.reshape(-1, K, K)
    theta -= theta.mean(axis=2, keepdims=True)
    weights = theta[1:] / std[:, None, None]
    return theta[0] - np.tensordot(mean, weights, 1), weights


def offsets(model, y, z):
    """A shift of all the means, and a change of the baseline (S17), for a shared response."""
    (T, D), whiten = y.shape, np.linalg.inv(np.linalg.cholesky(model.noise_cov))
    W, constant = np.kron(innovation_filter(model, y), whiten), np.tile(np.eye(D), (T, 1))
    damping = np.diag(np.linalg.norm(model.response) * np.linalg.norm(whiten, axis=0))
    design = np.block(
        [
            [W @ convolution(model, T) @ constant, W @ constant],
            [damping, 0 * whiten],
            [0 * whiten, whiten],
        ]
    )
    target = np.append(W @ noise(model, y, z).ravel(), np.zeros(2 * D))
    (both, misfit), (shift, misfit_without) = (
        np.linalg.lstsq(columns, target, rcond=None)[:2] for columns in (design, design[:, :D])
    )
    if model.baseline.any() or misfit_without[0] - misfit[0] > chi2.isf(1e-4, D):
        return both[:D], both[D:]
    return shift, np.zeros(D)


def response(model, y, z, given, smoothness):
    """The posterior mean (S18), before its norm is restored, in the shape of `given`."""
    L = len(given)
    lags, white = whitened_lags(model, y, z)
    if given.ndim == 1:
        lags, white = lags.reshape(1, -1, L), white.reshape(1, -1)
    correlations = np.exp(-0.5 * (np.subtract.outer(range(L), range(L)) / smoothness) ** 2)
    columns = []
    for A, e, old, mean in zip(
        lags, white, model.response.reshape(L, -1).T, given.reshape(L, -1).T, strict=True
    ):
        prior = (0.4 * np.abs(mean).max()) ** 2 * correlations
        marginal = A @ prior @ A.T + np.eye(len(A))
        columns.append(mean + prior @ A.T @ np.linalg.solve(marginal, e + A @ (old - mean)))
    return np.transpose(columns).reshape(given.shape)
