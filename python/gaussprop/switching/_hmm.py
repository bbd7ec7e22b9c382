"""The E-step and M-step of a Gaussian hidden Markov model with weighted observations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray

Indices = NDArray[np.intp]
NO_LABELS: Indices = np.empty(0, np.intp)

# The prior gives each state this many frames at the overall mean, to hold an empty state there.
MEAN_PRIOR = 0.05
# Means that had become equal could never part again, so they shrink by at most this, squared.
MOST_SHRINKAGE = 0.9
# Ledoit and Wolf's choice for the width of their kernel.
BANDWIDTH_EXPONENT = 0.35


class Observations(NamedTuple):
    """As HmmSequence in gaussprop/switching_em.hpp."""

    tables: Indices
    frames: Indices
    points: FloatArray
    weights: FloatArray
    labels: Indices


class HmmStatistics(NamedTuple):
    """As in gaussprop/switching_em.hpp."""

    log_likelihood: float
    state_probs: FloatArray
    pairs: FloatArray
    counts: FloatArray
    deviations: FloatArray
    squares: FloatArray


def forward_backward(
    means: FloatArray, covs: FloatArray, transitions: FloatArray, observations: Observations
) -> HmmStatistics:
    """The posterior of the states, and the sums that the M-step needs."""
    return HmmStatistics(*_core.switching.hmm_statistics(means, covs, transitions, *observations))


def moments(
    means: FloatArray, counts: FloatArray, deviations: FloatArray, squares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The new means, and each state's scatter about its own, from sums about `means`."""
    overall = (counts @ means + deviations.sum(axis=0)) / (counts.sum() or 1)
    steps = (deviations + MEAN_PRIOR * (overall - means)) / (counts + MEAN_PRIOR)[:, None]
    return means + steps, scatter_about(steps, counts, deviations, squares)


def scatter_about(
    steps: FloatArray, counts: FloatArray, deviations: FloatArray, squares: FloatArray
) -> Any:
    """Each state's scatter, once its mean has moved by its row of `steps`."""
    cross = steps[:, :, None] * (deviations - counts[:, None] * steps / 2)[:, None, :]
    return squares - cross - cross.swapaxes(1, 2)


def shrunk_means(means: FloatArray, counts: FloatArray, pooled: FloatArray) -> Any:
    """James and Stein's estimate: means that differ only by chance become equal.

    Their factor is squared, since EM applies it at every iteration.
    """
    gaps = means - counts @ means / (counts.sum() or 1)
    chi_square = counts @ np.sum(gaps.T * np.linalg.solve(pooled, gaps.T), axis=0)
    chance = max((len(means) - 1) * len(pooled) - 2, 0)
    return means - gaps * min(chance / (chi_square or 1), MOST_SHRINKAGE) ** 2


def shrunk_covariances(scatter: FloatArray, counts: FloatArray, pooled: FloatArray) -> Any:
    """Each state's covariance, without the spread that sampling gives its eigenvalues.

    This is the quadratic-inverse shrinkage of Ledoit and Wolf (2022), relative to `pooled`. An
    eigenvalue is drawn only towards those near it, so a quiet state or direction stays quiet.
    """
    D, root = len(pooled), np.linalg.cholesky(pooled)
    whiten, n = np.linalg.inv(root), counts[:, None]
    values, axes = np.linalg.eigh(whiten @ scatter @ whiten.T)
    # The formula needs more frames than features, so a state that lacks them gets some of `pooled`.
    extra = 2 * D * (D / (D + n)) ** 3
    values, ratio = (np.maximum(values, 0) + extra) / (n + extra), D / (n + extra + D / 4)
    bandwidth = (ratio**2 / D)[:, :, None] ** BANDWIDTH_EXPONENT
    kernel = np.mean(1 / (1 - values[:, None, :] / values[:, :, None] - 1j * bandwidth), axis=2)
    shrunk = values / np.abs(1 - ratio + ratio * kernel) ** 2
    # Uncertain states spread the eigenvalues less than the formula expects, and it would overshoot.
    middle = np.median(values, axis=1, keepdims=True)
    shrunk = shrunk.clip(np.minimum(values, middle), np.maximum(values, middle))
    shrunk *= values.sum(axis=1, keepdims=True) / shrunk.sum(axis=1, keepdims=True)
    axes = root @ axes
    return axes * shrunk[:, None, :] @ axes.swapaxes(1, 2)
