"""Responses, shifts and convolutions along time."""

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.switching._results import Parameters


def as_matrices(response: FloatArray, n_features: int) -> FloatArray:
    """A response of any of the three shapes as (L, D, D)."""
    if response.ndim == 3:
        return response
    return response.reshape(len(response), -1, 1) * np.eye(n_features)


def sustained_means(model: Parameters) -> FloatArray:
    """The mean of a frame after a long stay in each state."""
    gain = as_matrices(model.response.sum(axis=0)[None], len(model.baseline))[0]
    means: FloatArray = model.baseline + model.means @ gain.T
    return means


def sustained_covs(model: Parameters) -> FloatArray:
    """The covariance of a frame after a long stay in each state, with the noise."""
    H = as_matrices(model.response, len(model.baseline))
    covs: FloatArray = np.sum([h @ model.covs @ h.T for h in H], axis=0) + model.noise_cov
    return covs


def shifted(array: FloatArray, later: int) -> FloatArray:
    """`array` moved `later` places along its first axis, with zeros in the gap."""
    moved = np.roll(array, later, axis=0)
    moved[slice(later) if later >= 0 else slice(later, None)] = 0
    return moved


def convolve(kernel: FloatArray, signal: FloatArray) -> FloatArray:
    """The response to each column of `signal`, over as many frames."""
    total = np.zeros(signal.shape)
    for lag, weight in enumerate(kernel[: len(signal)]):
        total[lag:] += weight * signal[: len(signal) - lag]
    return total
