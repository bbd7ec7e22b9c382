"""The smallest sparse model that predicts as a given one does."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._blas import serial_blas
from gaussprop._names import Table
from gaussprop._progress import Tick, run_tasks
from gaussprop._warnings import CompressionWarning
from gaussprop.gp._inducing import Elimination, Rows, pivots
from gaussprop.gp._model import Approximation, GaussianProcess
from gaussprop.gp._search import INDUCING_NOISE

# Each group of check points has this many to judge a model by, and to rank its points by. A mean
# square must be within its limit by this many standard errors, so that other points agree.
JUDGING_POINTS, RANKING_POINTS, STANDARD_ERRORS = 1500, 750, 2
# The two groups around the data lie this many standard deviations of each input from a row, or
# length scales if those are shorter. The second covers a new log that strays from the data.
NEAR, FAR = 0.2, 1.0
# The loss of unexplained variance, beside that of a squared error, over the tolerance. Beside a
# weight of one, this takes up to 5% more points, and cuts the means' error by about a third.
VARIANCE_WEIGHT = 0.3
# A pool leaves each row this much prior variance, over its noise and the squared tolerance. The
# first serves unless the function is rougher than its kernel, or the noise is not predicted.
UNRESOLVED = 1e-1, 1e-3, 1e-5
# A finer pool is tried unless this one errs by under this share of the tolerance.
POOL_SHARE = 0.5
# With less inducing noise than this, over the signal's variance, the core refuses most pools.
LEAST_INDUCING_NOISE = 1e-12
# Elimination takes cubic time, some ten seconds for this many points. More keep the pivots' order.
MOST_RANKED = 2000
# No model errs by more standard deviations than this and is still of use.
LARGEST_TOLERANCE = 100.0
# The search for a count ends within this share of it.
COUNT_PRECISION = 0.02


class Checks(NamedTuple):
    """Points (groups, c, D) near the data, and a model's means and variances there."""

    x: FloatArray
    mean: FloatArray
    variance: FloatArray

    @classmethod
    def of(cls, gp: GaussianProcess, count: int, rng: np.random.Generator) -> "Checks":
        """At the rows, between them, and at two distances around them."""
        ignored = gp.outliers.all(axis=1)
        inputs = np.unique(gp.inputs if ignored.all() else gp.inputs[~ignored], axis=0)
        rows = rng.permutation(inputs)[:count]
        at, spread = np.resize(rows, (count, rows.shape[1])), inputs.std(axis=0)
        shortest, longest = gp.lengthscales.min(axis=0), gp.lengthscales.max(axis=0)
        # A log-uniform rank gives the nearest rows and the farthest like shares of the partners.
        ranks = (len(rows) ** rng.random(count)).astype(int) % len(rows)
        distances = cdist((at - at[0]) / shortest, (rows - at[0]) / shortest)
        partners = [np.argpartition(own, k)[k] for own, k in zip(distances, ranks, strict=True)]
        between = at + rng.random((count, 1)) * (rows[partners] - at)
        near = at + NEAR * np.minimum(spread, shortest) * rng.standard_normal(at.shape)
        far = at + FAR * np.minimum(spread, longest) * rng.standard_normal(at.shape)
        x = np.stack([at, between, near, far])
        return cls(x, *gp.predict(x))


class Compression:
    """The search for each output's inducing inputs.

    `other_noise` (E,) is a variance that the user's predictions have besides that of `gp`.
    """

    def __init__(
        self,
        gp: GaussianProcess,
        tolerance: float,
        other_noise: FloatArray,
        approximation: Approximation,
    ) -> None:
        self.gp, self.tolerance, self.other_noise = gp, tolerance, other_noise
        self.approximation = approximation
        rng = np.random.default_rng(0)
        self.judging, self.ranking = (
            Checks.of(gp, c, rng) for c in (JUDGING_POINTS, RANKING_POINTS)
        )
        given = gp.inducing_noise_var
        self.inducing_noise = inducing_noise(gp, tolerance) if given is None else given

    def points(self, e: int, tick: Tick) -> FloatArray | None:
        """The fewest that meet the tolerance, or None if not even a whole pool does."""
        gp, rows = self.gp, _rows_of(self.gp, e)
        if (pool := self._pool(e, rows, tick)) is None:
            return None
        if len(pool) <= MOST_RANKED:
            signal = gp.signal_std[e] ** 2
            elimination = Elimination(
                rows,
                _scaled(gp, e, pool),
                self.inducing_noise[e] / signal,
                _scaled(gp, e, np.vstack(list(self.ranking.x))),
                (self.ranking.variance[..., e].ravel() + self.other_noise[e]) / signal,
                VARIANCE_WEIGHT * self.tolerance,
                tick,
            )
            pool = pool[elimination.order()]
        too_few, enough = 0, len(pool)
        while enough - too_few > max(COUNT_PRECISION * enough, 1):
            tick()
            count = (too_few + enough) // 2
            fits = self._error(e, pool[:count]) <= self.tolerance
            too_few, enough = (too_few, count) if fits else (count, enough)
        return pool[:enough]

    def _pool(self, e: int, rows: Rows, tick: Tick) -> FloatArray | None:
        gp, given = self.gp, self.gp.inducing_inputs
        if given is not None:
            own = (given if given.ndim == 2 else given[e])[: gp.points_per_output[e]]
            return own if self._error(e, own) <= self.tolerance else None
        found, size = None, 0
        for share in UNRESOLVED:
            pool = gp.inputs[
                pivots(rows.x, rows.noise, share * self.tolerance**2, len(rows.x), tick)
            ]
            error, size = self._error(e, pool) if len(pool) > size else np.inf, len(pool)
            found = pool if error <= self.tolerance else found
            if error <= POOL_SHARE * self.tolerance:
                break
        return found

    def _error(self, e: int, points: FloatArray) -> float:
        """The least tolerance that output `e` meets on these inducing inputs."""
        gp, checks, extra = self.gp, self.judging, self.gp.extra_noise_var
        try:
            candidate = GaussianProcess(
                gp.inputs,
                gp.targets[:, e],
                gp.lengthscales[e],
                gp.signal_std[e],
                gp.noise_std[e],
                prior_mean=gp.prior_mean[e],
                extra_noise_var=None if extra is None else extra[:, [e]],
                inducing_inputs=points,
                approximation=self.approximation,
                inducing_noise_var=self.inducing_noise[e],
            )
        except ValueError:
            # The core refuses points whose moments would be lost in rounding.
            return np.inf
        mean, variance = (each[..., 0] for each in candidate.predict(checks.x))
        std = np.sqrt(checks.variance[..., e] + self.other_noise[e])
        ratio = np.sqrt(variance + self.other_noise[e]) / std
        squares = np.square([(mean - checks.mean[..., e]) / std, ratio - 1])
        bounds = squares.mean(-1) + STANDARD_ERRORS * squares.std(-1) / np.sqrt(JUDGING_POINTS)
        return float(max(np.sqrt(bounds.max()), 1 / ratio.min() - 1))


def compress(
    gp: GaussianProcess, tolerance: float, progress: bool, other_noise: FloatArray | None = None
) -> GaussianProcess:
    """`smallest`, for a user's arguments. It warns if it has to give `gp` back."""
    checked = real_array(tolerance, "tolerance")
    if checked.ndim or not 0 < checked <= LARGEST_TOLERANCE:
        raise ValueError(
            f"tolerance must be one number of predictive standard deviations, above 0 and at most "
            f"{LARGEST_TOLERANCE:g}, got {tolerance}"
        )
    approximation: Approximation = "fitc" if gp.approximation == "fitc" else "variational"
    smaller = smallest(gp, float(checked), progress, approximation, other_noise)
    if smaller is gp:
        message = (
            f"found no smaller model within tolerance={checked:g}, so the model is unchanged: "
            "try a larger tolerance"
        )
        warnings.warn(message, CompressionWarning, stacklevel=3)
    return smaller


def smallest(
    gp: GaussianProcess,
    tolerance: float,
    progress: bool,
    approximation: Approximation = "variational",
    other_noise: FloatArray | None = None,
) -> GaussianProcess:
    """The smallest sparse model found within `tolerance` of `gp`, or else `gp` itself."""
    E, threads = len(gp.signal_std), _core.config()["threads"]
    _core.gp.require_sparse_memory(max(gp.points_per_output), E, 2 * min(threads, E))
    other_noise = np.zeros(E) if other_noise is None else other_noise
    with serial_blas():
        search = Compression(gp, tolerance, other_noise, approximation)
        found = run_tasks(search.points, E, threads, "Compressing outputs" if progress else None)
    sets = [points for points in found if points is not None]
    if len(sets) < E or sum(map(len, sets)) >= sum(gp.points_per_output):
        return gp
    return on_points(gp, sets, approximation, search.inducing_noise)


def on_points(
    gp: GaussianProcess,
    sets: Sequence[FloatArray],
    approximation: Approximation,
    inducing_noise_var: FloatArray,
) -> GaussianProcess:
    """`gp` with a set of inducing inputs for each output."""
    return GaussianProcess(
        Table(gp.inputs, gp.input_names),
        Table(gp.targets, gp.output_names),
        gp.lengthscales,
        gp.signal_std,
        gp.noise_std,
        prior_mean=gp.prior_mean,
        extra_noise_var=gp.extra_noise_var,
        inducing_inputs=padded_sets(sets),
        approximation=approximation,
        inducing_noise_var=inducing_noise_var,
    )


def padded_sets(sets: Sequence[FloatArray]) -> FloatArray:
    """(E, m, D): each set filled with repeats of its last point, which the core does not count."""
    m = max(map(len, sets))
    return np.stack([np.pad(own, ((0, m - len(own)), (0, 0)), "edge") for own in sets])


def inducing_noise(gp: GaussianProcess, tolerance: float) -> FloatArray:
    """(E,): the default, or less where that would use up the tolerance of a noiseless model."""
    shares = UNRESOLVED[0] * (tolerance * gp.noise_std / gp.signal_std) ** 2
    return np.clip(shares, LEAST_INDUCING_NOISE, INDUCING_NOISE) * gp.signal_std**2


def _rows_of(gp: GaussianProcess, e: int) -> Rows:
    signal, extra = gp.signal_std[e], gp.extra_noise_var
    noise = gp.noise_std[e] ** 2 + (np.zeros(len(gp.inputs)) if extra is None else extra[:, e])
    y = (gp.targets[:, e] - gp.prior_mean[e]) / signal
    return Rows(_scaled(gp, e, gp.inputs), y, noise / signal**2)


def _scaled(gp: GaussianProcess, e: int, x: FloatArray) -> FloatArray:
    return np.asarray((x - gp.inputs[0]) / gp.lengthscales[e])
