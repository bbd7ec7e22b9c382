"""What linear fits show of the logs: a state that is not measured, and rows that do not belong."""

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._learning.steps import Mask, Steps
from gaussprop.gp._limits import STD_PER_MAD, resolution_of

# Earlier steps are searched this far back, if there are so many rows for each regressor.
LAGS, ROWS_PER_REGRESSOR = 4, 4
# They show a hidden state if they explain the first share of a fit's errors, and if that is at
# least the second share of the variance of the state's changes. A process can fit the errors away
# if the controls are held for a while, so held-out errors count too. Those must be gross, because
# any model that is wrong errs alike in successive steps.
FITTED_LIMITS, HELD_OUT_LIMITS = (0.5, 0.005), (0.8, 0.3)

# A robust linear fit takes this many reweighted steps. Rows beyond the second number of standard
# deviations get no weight, and those beyond the third are gross.
ROBUST_STEPS, SUSPECT, GROSS = 20, 4.685, 8.0
# With more suspects than this share of the rows, the machine is simply not linear.
MOST_SUSPECTS = 0.07
# A process has learned the suspects if it leaves less than this share of their residuals.
LEARNED = 0.5


def hidden_shares(
    steps: Steps, errors: FloatArray, innovations: FloatArray, held_out: FloatArray
) -> FloatArray:
    """(E,): the share of each state's errors that earlier steps explain, if large, or else zero.

    If the columns are a whole state, then nothing before a step can help to predict it. The
    arguments are (n, E): a fit's errors, those without what the noise of earlier measurements
    explains, and the errors where each step was held out.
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
    spread = steps.changes.var(axis=0)
    corrected = np.isin(range(E), steps.outputs) & (spread > 0)

    def shares(
        before: FloatArray, after: FloatArray, size: FloatArray, least: float, noticeable: float
    ) -> FloatArray:
        share = 1 - np.divide(after, before, out=np.ones(E), where=before > 0)
        large = corrected & (share > least) & (share * size > noticeable * spread)
        return np.where(large, share, 0)

    before, after = (_unexplained(x, innovations[rows]) for x in (present[rows], past))
    fitted = shares(before, after, errors.var(axis=0), *FITTED_LIMITS)
    before, after = (_unexplained(x, steps.targets[rows]) for x in (present[rows], past))
    before = np.minimum(before, np.mean(held_out[rows] ** 2, axis=0))
    return np.maximum(fitted, shares(before, after, before, *HELD_OUT_LIMITS))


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
