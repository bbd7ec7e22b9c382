"""Tests of standardised residuals, which say whether a fit has outliers, and which they are.

A score is a residual over the standard deviation that the model expects of it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import chdtri, gammaln, ndtri

from gaussprop._arrays import FloatArray
from gaussprop.gp._limits import STD_PER_MAD

Mask = NDArray[np.bool_]

# No more rows than this are outliers. Glitches in 5% of a log's samples spoil 10% of its rows.
MOST_OUTLIERS = 0.125
# The share of fits with normal residuals that each test sends on a needless search for outliers.
FALSE_ALARMS = 0.02
# Outliers inflate the fitted noise, so the scores of the rest have a scale below one. So have those
# of noiseless data, without meaning anything. The scale is believed down to this.
LEAST_SCALE = 0.75
# No score below the first is an outlier's. With other evidence, the second is enough.
LEAST_SCORE, SUSPICIOUS_SCORE = 3.0, 2.0
# Rows may stay if none has this score, and they add less than this share to the noise variance.
GROSS_SCORE, NEGLIGIBLE = 7, 0.1
# The inliers follow Student's t, with any of these degrees of freedom and scales (in medians of the
# absolute scores). Heavy tails are ordinary in real data, and are not outliers.
TAILS = np.array([2.5, 4, 8, 1000])[:, None, None]
SCALES = STD_PER_MAD * np.array([0.65, 0.75, 0.85, 0.95, 1.05])[:, None]
LEAST_MEDIAN = 0.3
# The cost in nats of each parameter that describes the outliers.
PARAMETER_COST = 2.0
# A row adjoins this many nearest rows, and its local noise is measured on the second number.
ADJOINING, LOCAL_ROWS = 3, 10
# What holds for this share of a cluster's rows holds for the cluster.
MOST_ROWS = 0.75
# Rows are bad as a whole if this share of them have a suspicious score. By chance, 5% do.
SUSPICIOUS_SHARE = 1 / 3
# A glitch in a log lasts at most this many rows. Its first step is this many times the upper
# quartile of the changes from one step to the next.
GLITCH_ROWS, GLITCH_STEP = 5, 3


def look_abnormal(scores: FloatArray, points: FloatArray) -> bool:
    """Whether the scores are too large for normal ones. `points` are in length scales.

    The largest are tested by Simes's (1986) rule, and with their neighbours by a chi-squared test.
    """
    n, order = len(scores), np.argsort(-np.abs(scores))
    sizes = np.abs(scores)[order]
    scale = min(max(STD_PER_MAD * sizes[n // 2], LEAST_SCALE), 1)
    ranks = np.arange(1, int(MOST_OUTLIERS * n) + 1)
    if np.any(sizes[ranks - 1] > -scale * ndtri(FALSE_ALARMS * ranks / (2 * n))):
        return True
    near = np.argpartition(cdist(points[order[:ADJOINING]], points), LOCAL_ROWS)[:, :LOCAL_ROWS]
    return bool(np.square(scores[near]).sum(1).max() > chdtri(LOCAL_ROWS, FALSE_ALARMS / n))


def extreme(scores: FloatArray) -> Mask:
    """The largest scores, in the number that makes a mixture of inliers and outliers likeliest."""
    n, order = len(scores), np.argsort(-np.abs(scores), kind="stable")
    sizes, found = np.abs(scores)[order], np.zeros(n, bool)
    most = min(int(MOST_OUTLIERS * n), int(np.count_nonzero(sizes > LEAST_SCORE)))
    if most == 0:
        return found
    count, top = np.arange(most + 1), sizes[:most]
    scales = SCALES * max(sizes[n // 2], LEAST_MEDIAN)
    peak = gammaln((TAILS + 1) / 2) - gammaln(TAILS / 2) - np.log(scales * np.sqrt(np.pi * TAILS))
    density = peak - (TAILS + 1) / 2 * np.log1p((sizes[::-1] / scales) ** 2 / TAILS)
    inliers = np.cumsum(density, -1).max((0, 1))[n - 1 - count]

    # Outliers spread evenly up to the largest, or evenly in their logs, or over a narrow band.
    k = count[1:]
    sides = np.where(np.abs(np.cumsum(np.sign(scores[order[:most]]))) == k, 1, 2)
    even = -k * np.log(2 * top[0])
    logarithmic = -np.cumsum(np.log(2 * top)) - k * np.log1p(np.log(top[0] / LEAST_SCORE))
    band = -k * np.log(sides * (top[0] - top + 2)) - np.log(top[0]) - PARAMETER_COST
    outliers = np.append(0, np.max([even, logarithmic, band], 0) - PARAMETER_COST)
    choice_of_rows = gammaln(count + 1) + gammaln(n - count + 1)
    found[order[: np.argmax(inliers + outliers + choice_of_rows)]] = True
    return found


def is_negligible(scores: FloatArray, rows: Mask) -> bool:
    """Whether these rows are too few, and too near the rest, to be worth another fit."""
    squares = scores[rows] ** 2
    return bool(np.all(squares < GROSS_SCORE**2) and squares.sum() < NEGLIGIBLE * len(scores))


def nearest(points: FloatArray, to: FloatArray, count: int) -> NDArray[np.intp]:
    """For each row of `to`, the indices of the nearest `points`."""
    return np.asarray(KDTree(points).query(to, range(1, min(count, len(points)) + 1))[1])


def outlying(scores: FloatArray, points: FloatArray) -> Mask:
    """The rows that stand out, singly or as a cluster. `points` are in length scales."""
    found = extreme(scores)
    scores = scores / max(STD_PER_MAD * np.median(np.abs(scores)), LEAST_SCALE)
    # Scores that could each be noise cannot be if they lie side by side, with one sign.
    large = np.flatnonzero(np.abs(scores) > LEAST_SCORE)
    if len(large) >= ADJOINING:
        near = nearest(points, points[large], ADJOINING + 1)
        alike = scores[near] * np.sign(scores[large, None])
        inside = np.count_nonzero(alike > LEAST_SCORE, axis=1) >= ADJOINING
        found[near[inside][alike[inside] > SUSPICIOUS_SCORE]] = True
    if not 0 < found.mean() <= 2 * MOST_OUTLIERS:
        return extreme(scores) if found.any() else found
    # Where the noise is larger, or the function rougher, large scores are ordinary.
    around = scores[~found][nearest(points[~found], points[found], LOCAL_ROWS)]
    found[found] = np.abs(scores[found]) > LEAST_SCORE * np.sqrt(np.mean(around**2, axis=1))
    return found


def clustered(rows: Mask, points: FloatArray) -> Mask:
    """Those of `rows` that adjoin another, if most do, or twice as many as would by chance."""
    adjoining = rows[nearest(points, points[rows], ADJOINING + 1)].sum(1) > 1
    found = np.zeros_like(rows)
    if adjoining.sum() >= max(2, min(2 * ADJOINING * rows.mean(), MOST_ROWS) * rows.sum()):
        found[rows] = adjoining
    return found


def share_a_cause(scores: FloatArray) -> bool:
    """Whether whatever spoiled other outputs in the rows with these scores spoiled this one too."""
    suspicious = np.count_nonzero(np.abs(scores) > SUSPICIOUS_SCORE)
    return bool(suspicious >= max(SUSPICIOUS_SHARE * len(scores), ADJOINING))


def glitched_inputs(inputs: FloatArray, outliers: Mask) -> Mask:
    """The rows of a log in which a glitch that made the row before an outlier is itself an input.

    Their other targets may look fine, but they lie where the machine never was. Such a row starts a
    jump in some input, which jumps back within a few rows. `outliers` has a column per output.
    """
    steps, spoiled = np.diff(inputs, axis=0), np.zeros(len(inputs), bool)
    surprise = np.abs(np.diff(steps, axis=0, prepend=0))
    usual = np.quantile(surprise, 0.75, axis=0)
    jumps = np.minimum(surprise, np.abs(steps)) > GLITCH_STEP * usual
    for row, d in np.argwhere(jumps & outliers[:-1].any(1, keepdims=True)):
        later = steps[row + 1 : row + 1 + GLITCH_ROWS, d] / steps[row, d]
        # A step back undoes over half of the jump. A glitch's own end starts no other glitch.
        for back in np.flatnonzero((later < -0.5) & ~spoiled[row])[:1]:
            spoiled[row + 1 : row + 2 + back] = True
    return spoiled
