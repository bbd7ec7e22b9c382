"""What linear fits show of the logs: a state that is not measured, and rows that do not belong."""

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._baselines import linear_predictions
from gaussprop.dynamics._learning.least_squares import Fit
from gaussprop.dynamics._learning.sensors import Starts
from gaussprop.dynamics._learning.steps import Mask, Steps
from gaussprop.dynamics._learning.windows import Windows
from gaussprop.gp._limits import STD_PER_MAD, resolution_of

# Earlier steps are searched this far back, if there are so many rows for each regressor.
LAGS, ROWS_PER_REGRESSOR = 4, 4
# They show a hidden state if they explain the first share of a fit's errors, and if that is at
# least the second share of the variance of the state's changes.
EXPLAINED, NOTICEABLE = 0.5, 0.005
# A slow hidden state shows only after many steps. So a linear model of this many rows also predicts
# this far, and must explain this share of a fit's errors there. On machines whose state was whole,
# simulated or real, it explained at most 0.4.
SLOW_LAGS, SLOW_HORIZON, SLOW_EXPLAINED = 8, 10, 0.55
# That takes this many windows which do not overlap.
LEAST_WINDOWS = 8

# A robust linear fit takes this many reweighted steps. Rows beyond the second number of standard
# deviations get no weight, and those beyond the third are gross.
ROBUST_STEPS, SUSPECT, GROSS = 20, 4.685, 8.0
# With more suspects than this share of the rows, the machine is simply not linear.
MOST_SUSPECTS = 0.07
# A process has learned the suspects if it leaves less than this share of their residuals.
LEARNED = 0.5


def hidden_shares(steps: Steps, errors: FloatArray, innovations: FloatArray) -> FloatArray:
    """(E,): the share of each state's errors that earlier steps explain, if large, or else zero.

    If the columns are a whole state, then nothing before a step can help to predict it. The
    arguments are (n, E): a fit's errors, and those without what the noise of earlier measurements
    explains.
    """
    E = errors.shape[1]
    history = np.hstack([steps.changes, steps.inputs[:, E:]])
    present = np.c_[steps.features(steps.inputs), steps.inputs]
    for lags in range(LAGS, 0, -1):
        rows = np.flatnonzero(steps.remaining > lags) + lags
        if len(rows) >= ROWS_PER_REGRESSOR * (present.shape[1] + lags * history.shape[1]):
            break
    else:
        return np.zeros(E)
    past = np.hstack([present[rows], *(history[rows - lag] for lag in range(1, lags + 1))])
    before, after = (_unexplained(x, innovations[rows]) for x in (present[rows], past))
    return _large_shares(steps, before, after, errors.var(axis=0), EXPLAINED)


def slow_hidden_shares(steps: Steps, starts: Starts, fit: Fit) -> FloatArray:
    """(E,): the same, for the held-out errors of a fit after many steps.

    A fit may be wrong in other ways, so a linear model without earlier rows counts if it is better.
    """
    E, rows = steps.changes.shape[1], np.arange(len(steps))
    age = rows - np.maximum.accumulate(rows * np.r_[False, ~steps.linked[:-1]])
    windows = Windows(steps, starts, SLOW_HORIZON)
    usable = (age[windows.first] >= SLOW_LAGS) & (steps.remaining[windows.first] > SLOW_HORIZON)
    first = windows.first[usable]
    if len(np.unique(first // SLOW_HORIZON)) < LEAST_WINDOWS:
        return np.zeros(E)
    log = steps.states, steps.inputs[:, E:], age, first, SLOW_HORIZON, steps.features.angles
    errors = [
        linear_predictions(*log, lags, direct=False)[:, -1] - steps.states[first + SLOW_HORIZON]
        for lags in (1, SLOW_LAGS)
    ]
    errors.append(windows.errors(fit.basis, fit.held_out)[-1, usable])
    memoryless, after, own = np.mean(np.square(errors), axis=1)
    before = np.minimum(memoryless, own)
    return _large_shares(steps, before, after, before / SLOW_HORIZON, SLOW_EXPLAINED)


def _large_shares(
    steps: Steps, before: FloatArray, after: FloatArray, size: FloatArray, least: float
) -> FloatArray:
    """From mean squares without and with earlier steps, and the `size` of a step's errors."""
    share = 1 - np.divide(after, before, out=np.ones(len(before)), where=before > 0)
    spread = steps.changes.var(axis=0)
    corrected = np.isin(range(len(share)), steps.outputs) & (spread > 0)
    return np.where(corrected & (share > least) & (share * size > NOTICEABLE * spread), share, 0)


def stray_rows(steps: Steps, held_out: FloatArray) -> Mask:
    """The few rows, such as contacts, that stand far from a machine that is otherwise linear.

    There are none if the `held_out` errors (n, E) of a process show that it has learned them.
    """
    design, strays = _design(steps.features(steps.inputs)), np.zeros(len(steps), bool)
    suspects = strays.copy()
    # The rare steps of a coarse sensor are the machine's motion, so each counts as two deviations.
    least_scales = np.sqrt(steps.rounding) + resolution_of(steps.changes) / 2
    for e in steps.outputs:
        targets, weights = steps.targets[:, e], np.ones(len(steps))
        for _ in range(ROBUST_STEPS):
            fitted = np.linalg.lstsq(design * weights[:, None], targets * weights, rcond=None)[0]
            residuals = targets - design @ fitted
            scale = STD_PER_MAD * np.median(np.abs(residuals)) + least_scales[e]
            # The root of Tukey's biweight.
            weights = np.maximum(1 - np.square(residuals / (SUSPECT * scale)), 0)
        suspects |= (own := weights == 0)
        unlearned = np.linalg.norm(held_out[own, e]) > LEARNED * np.linalg.norm(residuals[own])
        if unlearned and np.abs(residuals).max() > GROSS * scale:
            strays |= own
    return strays if suspects.mean() <= MOST_SUSPECTS else np.zeros_like(strays)


def _design(regressors: FloatArray) -> FloatArray:
    """A constant, and the regressors at one scale."""
    centred = regressors - regressors[0]
    size = np.abs(centred).max(axis=0)
    return np.asarray(np.c_[np.ones(len(centred)), centred / np.where(size > 0, size, 1)])


def _unexplained(regressors: FloatArray, targets: FloatArray) -> FloatArray:
    """The variance that least squares leaves, allowing for the number of regressors."""
    design = _design(regressors)
    weights, _, rank, _ = np.linalg.lstsq(design, targets, rcond=None)
    return np.asarray(np.sum((targets - design @ weights) ** 2, axis=0) / (len(design) - rank))
