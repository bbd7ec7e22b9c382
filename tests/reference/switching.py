"""The switching model in plain NumPy, as docs/switching-mathematics.md states it.

`model` is anything with the attributes of `SwitchingModel`.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, toeplitz
from scipy.special import log_softmax, logsumexp, softmax, xlogy
from scipy.stats import multivariate_normal


def response_matrices(model):
    """H_l, shape (L, D, D)."""
    h, D = model.response, model.means.shape[1]
    return h if h.ndim == 3 else h.reshape(len(h), -1, 1) * np.eye(D)


def convolution(model, T):
    """The (T D, T D) matrix that takes all the activity to all the observations."""
    H = response_matrices(model)
    return sum(np.kron(np.eye(T, k=-l), H[l]) for l in range(len(H)))


def log_transitions(model, stimulus, T):
    """log P_t(i, j), shape (T, K, K). Entry 0 is never used."""
    logits = np.tile(model.transition_logits, (T, 1, 1))
    if stimulus is not None:
        logits += np.einsum("ts,sij->tij", stimulus, model.stimulus_weights)
    return log_softmax(logits, axis=-1)


def expectation(q, log_p):
    """The sum over the last axis of q log p, where 0 log 0 = 0."""
    return np.sum(q * np.where(q > 0, log_p, 0), axis=-1)


class MeanField:
    """The product over frames of q(x_t) q(z_t | x_t), from a given q(x) and E[z]."""

    def __init__(self, model, y, stimulus, probs, activity):
        (T, D), K = y.shape, len(model.means)
        self.model, self.y = model, y
        self.H = response_matrices(model)
        self.noise_precision = np.linalg.inv(model.noise_cov)
        self.log_P = log_transitions(model, stimulus, T)
        with np.errstate(divide="ignore"):
            self.log_initial = np.log(model.initial)
        self.q = np.array(probs)
        self.mu = np.repeat(np.asarray(activity)[:, None], K, axis=1)
        self.cov = np.zeros((T, K, D, D))
        self.log_q = np.zeros((T, K))

    def activity(self):
        return np.einsum("tk,tkd->td", self.q, self.mu)

    def lags(self, t):
        return range(min(len(self.H), len(self.y) - t))

    def G(self, t):
        return sum(self.H[l].T @ self.noise_precision @ self.H[l] for l in self.lags(t))

    def residual(self, z, t):
        return self.y[t] - sum(self.H[m] @ z[t - m] for m in range(min(len(self.H), t + 1)))

    def from_previous(self, t):
        return expectation(self.q[t - 1], self.log_P[t].T) if t else self.log_initial

    def update(self, t):
        others = self.activity()
        others[t] = 0
        b = sum(
            self.H[l].T @ self.noise_precision @ self.residual(others, t + l) for l in self.lags(t)
        )
        log_q = self.from_previous(t).copy()
        if t + 1 < len(self.y):
            log_q += expectation(self.q[t + 1], self.log_P[t + 1])
        for k, (mean, cov) in enumerate(zip(self.model.means, self.model.covs, strict=True)):
            shift, precision = np.linalg.solve(cov, mean), np.linalg.inv(cov) + self.G(t)
            self.cov[t, k] = np.linalg.inv(precision)
            self.mu[t, k] = mu = self.cov[t, k] @ (shift + b)
            log_dets = np.linalg.slogdet(precision)[1] + np.linalg.slogdet(cov)[1]
            log_q[k] += 0.5 * (mu @ precision @ mu - mean @ shift - log_dets)
        self.log_q[t], self.q[t] = log_q, softmax(log_q)

    def sweep(self):
        for t in range(len(self.y)):
            self.update(t)
        return self

    def bound(self):
        """E[log p(x, z, y)] plus the entropy of q. Needs one sweep first."""
        z, total = self.activity(), 0.0
        for t, q in enumerate(self.q):
            total += expectation(q, self.from_previous(t)) - xlogy(q, q).sum()
            total += multivariate_normal.logpdf(self.residual(z, t), cov=self.model.noise_cov)
            for k, (mean, cov) in enumerate(zip(self.model.means, self.model.covs, strict=True)):
                mu, spread = self.mu[t, k], self.cov[t, k]
                total += q[k] * (
                    multivariate_normal.logpdf(mu, mean, cov)
                    - 0.5 * np.trace(np.linalg.solve(cov, spread))
                    + 0.5 * np.linalg.slogdet(2 * np.pi * np.e * spread)[1]
                    - 0.5 * np.trace(self.G(t) @ (spread + np.outer(mu - z[t], mu - z[t])))
                )
        return total


def noise_correlations(model, T):
    """(T, T). Past the given lags, they follow the Yule-Walker equations."""
    given = [] if model.noise_autocorrelation is None else list(model.noise_autocorrelation)
    rho, p = [1.0, *given], len(given)
    weights = np.linalg.solve(toeplitz(rho)[:p, :p], given)
    while len(rho) < T:
        rho.append(weights @ rho[: -p - 1 : -1])
    return toeplitz(rho[:T])


class Exact(NamedTuple):
    probs: np.ndarray
    mean: np.ndarray
    log_evidence: float
    variance: np.ndarray
    pairs: np.ndarray
    path_probs: np.ndarray


def exact_posterior(model, y, stimulus=None):
    """By a sum over every path. `path_probs` has an axis for each frame, if there are few."""
    (T, D), K = y.shape, len(model.means)
    seen = ~np.isnan(y.ravel())
    H, log_P = convolution(model, T)[seen], log_transitions(model, stimulus, T)
    noise = np.kron(noise_correlations(model, T), model.noise_cov)[seen][:, seen]
    paths = np.array(list(itertools.product(range(K), repeat=T)))
    log_joint, means, variances = [], [], []
    for path in paths:
        mean, cov = model.means[path].ravel(), block_diag(*model.covs[path])
        marginal = H @ cov @ H.T + noise
        error = (y - model.baseline).ravel()[seen] - H @ mean
        gain = np.linalg.solve(marginal, H @ cov).T
        log_joint.append(
            xlogy(1, model.initial[path[0]])
            + log_P[np.arange(1, T), path[:-1], path[1:]].sum()
            - 0.5 * error @ np.linalg.solve(marginal, error)
            - 0.5 * np.linalg.slogdet(2 * np.pi * marginal)[1]
        )
        means.append(mean + gain @ error)
        variances.append(np.diag(cov - gain @ H @ cov))
    weights, visits = softmax(log_joint), np.eye(K)[paths]
    mean = weights @ means
    return Exact(
        np.einsum("p,ptk->tk", weights, visits),
        mean.reshape(T, D),
        logsumexp(log_joint),
        (weights @ (variances + (means - mean) ** 2)).reshape(T, D),
        np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:]),
        weights.reshape([K] * T) if T < 20 else weights,
    )


def log_loss(probs, states):
    """The mean of -log(probability of the true state), with probabilities floored at 1e-4."""
    return -np.log(np.maximum(probs[np.arange(len(states)), states], 1e-4)).mean()


def random_problem(T, D, K, L, S=0, *, coupling="shared", separation=1.0, seed=0):
    """The arguments of a `SwitchingModel`, and a stimulus for T frames (None if S is 0).

    `coupling` is "shared", "separate" (a response for each feature, with independent noise),
    "correlated" (the same with correlated noise) or "full".
    """
    rng = np.random.default_rng(seed)

    def covariance():
        factor = rng.standard_normal((D, 2 * D + 2))
        return 0.3 * factor @ factor.T / factor.shape[1] + 0.05 * np.eye(D)

    response = np.sin(np.pi * np.arange(1, L + 1) / (L + 1)) / np.sqrt(L)
    if coupling == "full":
        response = response[:, None, None] * (np.eye(D) + rng.normal(0, 0.4 / D**0.5, (L, D, D)))
    elif coupling != "shared":
        response = response[:, None] * rng.uniform(0.5, 1.5, (L, D))
    noise_cov = covariance()
    arguments = {
        "means": separation * rng.standard_normal((K, D)),
        "covs": np.array([covariance() for _ in range(K)]),
        "response": response,
        "noise_cov": np.diag(np.diag(noise_cov)) if coupling == "separate" else noise_cov,
        "transition_logits": 2 * np.eye(K) + 0.5 * rng.standard_normal((K, K)),
        "stimulus_weights": 0.5 * rng.standard_normal((S, K, K)) if S else None,
        "initial": rng.dirichlet(np.full(K, 3.0)),
    }
    return arguments, rng.standard_normal((T, S)) if S else None
