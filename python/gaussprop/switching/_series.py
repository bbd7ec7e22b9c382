"""Responses, shifts and convolutions along time."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gaussprop._arrays import FloatArray
from gaussprop.switching._results import Parameters

# No one lag of a slow response holds this share of its energy. The canonical one is slow up to a
# TR of 4 s.
SLOW_SHARE = 0.8


def as_matrices(response: FloatArray, n_features: int) -> FloatArray:
    """A response of any of the three shapes as (L, D, D)."""
    if response.ndim == 3:
        return response
    return response.reshape(len(response), -1, 1) * np.eye(n_features)


def sustained_gain(model: Parameters) -> Any:
    """(D, D): what constant activity adds to a frame, once the response has risen."""
    return as_matrices(model.response.sum(axis=0)[None], len(model.baseline))[0]


def sustained_means(model: Parameters) -> FloatArray:
    """The mean of a frame after a long stay in each state."""
    means: FloatArray = model.baseline + model.means @ sustained_gain(model).T
    return means


def sustained_covs(model: Parameters) -> FloatArray:
    """The covariance of a frame after a long stay in each state, with the noise."""
    H = model.response.reshape(len(model.response), -1)
    if model.response.ndim == 3:
        covs: FloatArray = np.sum([h @ model.covs @ h.T for h in model.response], axis=0)
    else:
        covs = model.covs * (H.T @ H)
    return covs + model.noise_cov


def lagged(signal: FloatArray, n_lags: int) -> Any:
    """(T, ..., L): a view of `signal` at lags 0 to L - 1, which is zero before it starts."""
    padded = np.concatenate([np.zeros((n_lags - 1, *signal.shape[1:])), signal])
    return sliding_window_view(padded, n_lags, axis=0)[..., ::-1]


def expected_frames(model: Parameters, state_probs: FloatArray) -> Any:
    """(T, D): the mean of a run's frames, given its states."""
    (K, D), response = model.means.shape, model.response
    if response.ndim == 3:
        effects = np.einsum("lde,ke->kld", response, model.means)
    else:
        effects = model.means[:, None] * response.reshape(len(response), -1)
    design = lagged(state_probs, len(response)).reshape(len(state_probs), -1)
    return model.baseline + design @ effects.reshape(K * len(response), D)


def delayed(response: FloatArray, frames: FloatArray) -> Any:
    """(L, D): a response of one or two axes, later for each feature by that many `frames`.

    It keeps its norm.
    """
    L = len(response)
    turns = np.exp(-2j * np.pi * np.outer(np.fft.rfftfreq(4 * L), frames))
    spectrum = np.fft.rfft(response.reshape(L, -1), 4 * L, axis=0)
    moved = np.fft.irfft(spectrum * turns, axis=0)[:L]
    return moved * np.linalg.norm(response, axis=0) / np.linalg.norm(moved, axis=0)


def is_slow(response: FloatArray) -> bool:
    """Whether the response spreads activity over several frames, as a haemodynamic one does."""
    energy = np.sum(response.reshape(len(response), -1) ** 2, axis=1)
    return bool(energy.max() < SLOW_SHARE * energy.sum())


class Kernel:
    """A response as shapes in time of unit norm, (L, 1) or (L, D), times one matrix, `mix`.

    That is exact unless the response mixes features differently at different lags.
    """

    def __init__(self, response: FloatArray, n_features: int) -> None:
        flat = response.reshape(len(response), -1)
        if response.ndim == 3:
            self.shapes = np.linalg.eigh(flat @ flat.T)[1][:, -1:]
            self.mix = np.tensordot(self.shapes[:, 0], response, 1)
        else:
            norms = np.linalg.norm(flat, axis=0)
            self.shapes = flat / np.where(norms > 0, norms, 1)
            self.mix = norms * np.eye(n_features)
        self.energy = np.mean(self.shapes**2, axis=1)

    def transfer(self, frequencies: FloatArray) -> Any:
        """The Fourier transform of each shape, at frequencies in cycles per frame."""
        angles = 2 * np.pi * np.outer(frequencies, np.arange(len(self.shapes)))
        return np.cos(angles) @ self.shapes - 1j * (np.sin(angles) @ self.shapes)

    def power(self, frequencies: FloatArray) -> Any:
        """The squared gain, averaged over features."""
        return np.mean(np.abs(self.transfer(frequencies)) ** 2, axis=1)


def shifted(array: FloatArray, later: int) -> FloatArray:
    """`array` moved `later` places along its first axis, with zeros in the gap."""
    moved = np.roll(array, later, axis=0)
    moved[slice(later) if later >= 0 else slice(later, None)] = 0
    return moved


def convolve(kernel: FloatArray, signal: FloatArray) -> Any:
    """The response to each column of `signal`, over as many frames."""
    return lagged(signal, len(kernel)) @ kernel
