"""Whether runs that come without a preparation have a baseline each."""

import warnings
from collections.abc import Sequence

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.switching._arguments import observed
from gaussprop.switching._preparation import FLAT, Preparation, fit_preparation

# A shorter run does not show its own spread.
FEWEST_FRAMES = 30
# The squared Mahalanobis distance that runs in the same states stay within, and the multiple of
# what chance gives.
WIDEST_GAP, CHANCE_FACTOR = 4.0, 6.0


def _apart(first: FloatArray, second: FloatArray) -> bool:
    """Whether two runs' means differ by more than their spread, and than their halves' do."""
    pair = first, second
    within = np.concatenate([y - y.mean(axis=0) for y in pair])
    size = np.abs(within).max(axis=0)
    varies = size > FLAT * np.abs(first[0])
    halves = [y[: len(y) // 2].mean(axis=0) - y[len(y) // 2 :].mean(axis=0) for y in pair]
    gaps = np.array([first.mean(axis=0) - second.mean(axis=0), *halves])[:, varies] / size[varies]
    within = within[:, varies] / size[varies]
    cov = within.T @ within / len(within)
    cov += np.diag(cov.diagonal()) * len(cov) / len(within)
    gap, *own = np.sum(gaps.T * np.linalg.solve(cov, gaps.T), axis=0)
    # By chance, the gap between two halves has twice the variance of that between two runs.
    return bool(gap > max(WIDEST_GAP, CHANCE_FACTOR * sum(own) / 4))


def baseline_removal(runs: Sequence[FloatArray], n_states: int) -> Preparation | None:
    """A preparation that keeps the features and their units, if each run has its own baseline.

    That is so if most runs' means lie apart, in more groups than there are states to explain them.
    """
    long = [frames for y in runs if len(frames := y[observed(y)]) >= FEWEST_FRAMES]
    half = len(long) // 2
    if 2 * sum(map(_apart, long[:half], long[half:])) <= half:
        return None
    groups: list[FloatArray] = []
    for frames in long:
        if all(_apart(frames, other) for other in groups):
            groups.append(frames)
        if len(groups) > n_states:
            scales = fit_preparation(runs, None).scales
            return Preparation(np.diag(scales), scales)
    message = (
        "the runs' means lie far apart, which the fit takes for a difference of states: "
        "if each run has its own baseline, pass a preparation from fit_preparation"
    )
    warnings.warn(message, stacklevel=4)
    return None
