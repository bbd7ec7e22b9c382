"""The switching model's mean field in tuned Numba: the peer that bench/switching.py times."""

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax


def mean_field(
    model: dict[str, NDArray], y: NDArray, stimulus: NDArray | None, sweeps: int
) -> tuple[NDArray, NDArray]:
    """The state probabilities and mean activity after `sweeps`, from a uniform start.

    `model` holds the arguments of `SwitchingModel`. The response is (L,) or (L, D).
    """
    means, covs, response = model["means"], model["covs"], model["response"][: len(y)]
    (T, D), K, L = y.shape, len(means), len(response)
    h = np.broadcast_to(response.reshape(L, -1), (L, D)).copy()
    noise_prec = np.linalg.inv(model["noise_cov"])

    # Entry n is for a frame that n + 1 observations see.
    G = np.cumsum(h[:, :, None] * noise_prec * h[:, None, :], axis=0)
    prec = np.linalg.inv(covs)
    shift = np.einsum("kij,kj->ki", prec, means)
    post_cov = np.linalg.inv(prec + G[:, None])
    post_mean = np.einsum("nkij,kj->nki", post_cov, shift)
    log_dets = np.linalg.slogdet(post_cov)[1] - np.linalg.slogdet(covs)[1]
    offset = 0.5 * (np.sum((post_mean - means) * shift, axis=-1) + log_dets)

    logits = model["transition_logits"][None]
    if stimulus is not None:
        logits = logits + np.tensordot(stimulus, model["stimulus_weights"], 1)
    log_P = log_softmax(logits, axis=-1)

    probs = np.full((T, K), 1 / K)
    activity = probs @ means
    residual = y.copy()
    for lag in range(L):
        residual[lag:] -= h[lag] * activity[: T - lag]
    state = (probs, activity, residual @ noise_prec)
    tables = (h, noise_prec, G, post_cov.reshape(L, K * D, D), post_mean, offset, log_P)
    _sweep(sweeps, state, tables, response.ndim == 1)
    return probs, activity


@numba.njit(fastmath={"reassoc", "contract"})
def _sweep(sweeps: int, state: tuple, tables: tuple, shared: bool) -> None:
    probs, activity, weighted = state
    h, noise_prec, G, post_cov, post_mean, offset, log_P = tables
    (T, K), (L, D) = probs.shape, h.shape
    b, step, pull, score = np.empty(D), np.empty(D), np.empty(D), np.empty(K)
    gain, steps, pulls = np.empty(K * D), np.empty((L, D)), np.empty((L, D))
    driven = int(len(log_P) > 1)
    for _ in range(sweeps):
        for t in range(T):
            n = min(L, T - t) - 1
            np.dot(G[n], activity[t], b)
            for lag in range(n + 1):
                for d in range(D):
                    b[d] += h[lag, d] * weighted[t + lag, d]

            np.dot(post_cov[n], b, gain)
            for k in range(K):
                s = offset[n, k]
                for d in range(D):
                    s += b[d] * (post_mean[n, k, d] + 0.5 * gain[k * D + d])
                if t > 0:
                    for i in range(K):
                        s += probs[t - 1, i] * log_P[t * driven, i, k]
                if t + 1 < T:
                    for j in range(K):
                        s += probs[t + 1, j] * log_P[(t + 1) * driven, k, j]
                score[k] = s
            top, total = score.max(), 0.0
            for k in range(K):
                score[k] = np.exp(score[k] - top) if score[k] > top - 40 else 0.0
                total += score[k]

            for d in range(D):
                step[d] = -activity[t, d]
            for k in range(K):
                p = probs[t, k] = score[k] / total
                if p > 0:
                    for d in range(D):
                        step[d] += p * (post_mean[n, k, d] + gain[k * D + d])
            for d in range(D):
                activity[t, d] += step[d]

            if (
                shared
            ):  # A scalar response commutes with the precision: one product serves all lags.
                np.dot(noise_prec, step, pull)
                for lag in range(n + 1):
                    for d in range(D):
                        weighted[t + lag, d] -= h[lag, d] * pull[d]
            else:
                for lag in range(L):
                    for d in range(D):
                        steps[lag, d] = h[lag, d] * step[d]
                np.dot(steps, noise_prec, pulls)
                for lag in range(n + 1):
                    for d in range(D):
                        weighted[t + lag, d] -= pulls[lag, d]
