"""The spectrum of the noise, and estimates of it by Whittle's likelihood."""

from typing import Any

import numpy as np

from gaussprop._arrays import FloatArray

# The noise is a mixture of first-order autoregressions, with these correlations at lag 1. That
# covers white noise and drifts, and cannot imitate the empty band of a filter.
CORRELATIONS = np.array([0, 0.3, 0.55, 0.75, 0.87, 0.95])


def noise_spectrum(autocorrelation: FloatArray | None, frequencies: FloatArray) -> Any:
    """That of the autoregression with unit variance and this autocorrelation at lags 1 to p."""
    if autocorrelation is None:
        return np.ones(len(frequencies))
    lags = np.arange(len(autocorrelation) + 1)
    toeplitz = np.append(1, autocorrelation)[np.abs(lags[:, None] - lags)]
    taps = np.linalg.inv(toeplitz)[0]
    return taps[0] / np.abs(np.exp(-2j * np.pi * np.outer(frequencies, lags)) @ taps) ** 2


def fit_autocorrelation(
    periodogram: FloatArray,
    counts: FloatArray,
    frequencies: FloatArray,
    activity: FloatArray,
    spectra: FloatArray,
    order: int,
) -> tuple[FloatArray, float]:
    """One step of Fisher scoring: the autocorrelation, and its gain in log likelihood over none.

    `periodogram` and the present `spectra` are (F, D), for components whose noise has unit
    variance. Each component's spectrum may also change by any multiple of its column of `activity`.
    """
    from scipy.optimize import nnls

    cosines = np.cos(2 * np.pi * frequencies)[:, None]
    shapes = (1 - CORRELATIONS**2) / (1 - 2 * CORRELATIONS * cosines + CORRELATIONS**2)
    weights = (np.sqrt(counts / 2)[:, None] / spectra).T
    columns = np.dstack([weights[:, :, None] * shapes, weights * periodogram.T])
    free = (weights * activity.T)[:, :, None]
    free /= np.linalg.norm(free, axis=1, keepdims=True) + np.finfo(float).tiny
    columns -= free * (free.swapaxes(1, 2) @ columns)
    triangle: Any = np.linalg.qr(columns.reshape(-1, len(CORRELATIONS) + 1), mode="r")
    shares, misfit = nnls(triangle[:, :-1], triangle[:, -1], maxiter=1000)
    white_misfit = nnls(triangle[:, :1], triangle[:, -1])[1]
    autocorrelation = CORRELATIONS ** np.arange(1, order + 1)[:, None] @ shares
    return autocorrelation / (shares.sum() or 1), (white_misfit**2 - misfit**2) / 2
