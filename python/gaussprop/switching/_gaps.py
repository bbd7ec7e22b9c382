"""Spikes, and stand-ins for the frames and features that a run lacks."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gaussprop._arrays import FloatArray
from gaussprop.switching._arguments import observed

# The chance that a frame of Gaussian noise counts as a spike is below this.
SPIKE_LEVEL = 1e-6
# A spike departs from the median of this many frames, so two in a row still show.
SPIKE_WINDOW = 5
# A loud state lasts for at least half of this many frames, and a spike does not.
LOUDNESS_WINDOW = 11
# A brief visit to a state also departs from its neighbours. Its square stays below this multiple
# of the run's variance: behind a slow response, and where each frame shows its own state.
VISIT_VARIANCE = {True: 0.4, False: 2.0}
# The median of a chi-square variable with one degree of freedom.
MEDIAN_SQUARE = 0.455
# The autoregression that bridges gaps: its order, how often it is refitted to the bridged run, and
# a ridge, since a filtered run is almost exactly predictable.
GAP_ORDER, GAP_ITERATIONS, GAP_RIDGE = 6, 3, 1e-7


def _running_median(values: FloatArray, window: int) -> Any:
    half = window // 2
    padded = np.pad(values, [(half, half)] + [(0, 0)] * (values.ndim - 1), mode="reflect")
    return np.sort(sliding_window_view(padded, window, axis=0), axis=-1)[..., half]


def without_spikes(y: FloatArray, slow: bool) -> FloatArray:
    """The run with NaN at each frame that lies far from its neighbours in time.

    `slow` is whether the response spreads activity over several frames.
    """
    from scipy.special import chdtri

    seen = np.flatnonzero(observed(y))
    if len(seen) < 2 * LOUDNESS_WINDOW:
        return y
    frames = y[seen]
    with np.errstate(over="ignore", invalid="ignore"):
        variances = frames.var(axis=0)
    varies = (variances > 0) & (variances < np.inf)
    if not varies.any():
        return y
    frames = frames[:, varies] / np.sqrt(variances[varies])
    steps = np.diff(frames, axis=0, prepend=frames[1:2]) ** 2
    scales = np.maximum(np.median(steps, axis=0) / MEDIAN_SQUARE, VISIT_VARIANCE[slow])
    loudness = np.maximum(_running_median(np.mean(steps / scales, axis=1), LOUDNESS_WINDOW), 1)
    departures = np.sum((frames - _running_median(frames, SPIKE_WINDOW)) ** 2 / scales, axis=1)
    spikes = seen[departures > loudness * chdtri(len(scales), SPIKE_LEVEL)]
    if len(spikes):
        y = y.copy()
        y[spikes] = np.nan
    return y


def bridge_gaps(residuals: FloatArray, seen: Any) -> Any:
    """The run, with the frames that were not `seen` drawn given the rest.

    This is the autoregressive interpolation of Janssen, Veldhuis and Vries (1986), with resampled
    innovations added so that the run keeps its spectrum. The draws are the same at every call.
    """
    from scipy.linalg import solveh_banded

    gaps, kept, p = np.flatnonzero(~seen), np.flatnonzero(seen), GAP_ORDER
    if not len(gaps):
        return residuals
    known = np.where(seen[:, None], residuals, 0)
    if len(kept) <= 2 * p or not known.any():
        return known
    scales = np.sqrt(np.mean(known[kept] ** 2, axis=0)) + np.finfo(float).tiny
    known = known / scales
    around = np.pad(known, ((p, p), (0, 0)))[gaps[:, None] + np.arange(2 * p + 1)]
    distances = np.array([np.roll(gaps, -lag) - gaps for lag in range(min(p + 1, len(gaps)))])
    drawn = np.random.default_rng(0).choice(kept[kept >= p] - p, len(seen) + p)
    drawn = drawn[gaps[:, None] + np.arange(p + 1)]
    filled = known.copy()
    after = np.searchsorted(kept, gaps).clip(1, len(kept) - 1)
    filled[gaps] = (known[kept[after - 1]] + known[kept[after]]) / 2
    for _ in range(GAP_ITERATIONS):
        lagged = np.array([filled[p - lag : len(filled) - lag].ravel() for lag in range(p + 1)])
        gram = lagged @ lagged.T + GAP_RIDGE * filled.size * np.eye(p + 1)
        taps = np.append(1, -np.linalg.solve(gram[1:, 1:], gram[1:, 0]))
        innovations = (taps @ lagged).reshape(-1, len(scales))
        precision = np.correlate(taps, taps, "full")
        precision[p] += GAP_RIDGE
        bands = np.append(precision[p:], 0)[
            np.where(distances < 0, p + 1, distances.clip(0, p + 1))
        ]
        pull = taps @ innovations[drawn] - precision @ around
        filled[gaps] = solveh_banded(bands, pull, lower=True, check_finite=False)
    return filled * scales


def impute_features(
    residuals: FloatArray, present: Any, covs: FloatArray, state_probs: FloatArray
) -> FloatArray:
    """The run, with the features that are not `present` drawn given the rest and the states.

    `covs` are those of a frame in each state. The draws have the other features' spectrum.
    """
    known, filled = residuals[:, present], residuals.copy()
    scales = np.sqrt(np.diag(covs.mean(axis=0))[present])
    power = np.mean(np.abs(np.fft.rfft(known / scales, axis=0)) ** 2, axis=1, keepdims=True)
    white = np.random.default_rng(0).standard_normal((len(known), np.sum(~present)))
    draws = np.fft.irfft(np.sqrt(power) * np.fft.rfft(white, axis=0), len(known), axis=0)
    draws /= draws.std() or 1
    filled[:, ~present] = 0
    order, n = np.argsort(~present, kind="stable"), known.shape[1]
    for cov, probs in zip(covs, state_probs.T, strict=True):
        root = np.linalg.cholesky(cov[np.ix_(order, order)])
        slopes = np.linalg.solve(root[:n, :n].T, root[n:, :n].T)
        filled[:, ~present] += probs[:, None] * (known @ slopes + draws @ root[n:, n:].T)
    return filled
