"""Telling the noise of the sensors from that of the process.

With process noise w and measurement noise v, the error of step t is A[t] v[t] - v[t + 1] - w[t],
for the step's slope A. The errors' covariance is then block tridiagonal, and its banded Cholesky
factor is a Kalman filter for all steps at once. Least squares on that filter's innovations, with
the basis taken at its states, is the prediction-error method (Ljung, 1999), which the noise does
not bias.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky_banded, solve_triangular
from scipy.linalg.lapack import dtbtrs
from scipy.optimize import minimize

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._learning.basis import Basis
from gaussprop.dynamics._learning.least_squares import Fit, NormalEquations
from gaussprop.dynamics._learning.steps import Mask, Steps

# The noise is estimated from at most this many steps, which gives it to a few percent.
NOISE_ROWS = 2000
# Successive errors must anticorrelate by this many standard errors for sensor noise to be sought,
# and it must then gain this many nats for each state, plus the last number.
ANTICORRELATION, NATS_PER_STATE, LEAST_NATS = 2.0, 1.0, 4.0
# A noise variance lies within this range, in logs of the variance of the errors of a step.
LOG_VARIANCES = -16.0, 1.0
# The search for them starts with the sensors' share of that variance in this range. It takes
# differences of this size, and stops at a gain of this many nats or after so many steps.
FIRST_SHARES, DIFFERENCE, NEGLIGIBLE_NATS, ITERATIONS = (0.02, 0.45), 1e-5, 0.02, 40
# A fitted function hides some of the noise. This many draws from its posterior put that back.
DRAWS = 6
# The weights and the noise are estimated in turn this many times.
ROUNDS = 3
# A machine without disturbances is tried as one with this share of their variance.
CALM = 0.01
# The process noise's correlations are shrunk by this share, which keeps them definite.
DECORRELATION = 0.01
# The filter is taken to remove at most so much of the noise that this share is left.
LEAST_NOISE_SHARE = 0.1
# The slopes by the weights are held for this many numbers at once, which is 32 MB.
BLOCK_NUMBERS = 2**22


class Noise(NamedTuple):
    """The covariance (E, E) of the process noise, and the variance (E,) of each sensor."""

    process: FloatArray
    sensors: FloatArray


class Starts(NamedTuple):
    """Each row's state, as an offset (n, E) from the measured one, and its covariance (n, E, E)."""

    offsets: FloatArray
    covs: FloatArray

    @classmethod
    def measured(cls, steps: Steps) -> "Starts":
        return cls(np.zeros(steps.changes.shape), np.broadcast_to(0.0, steps.known_slope.shape))


class Filter:
    """The Cholesky factor of the covariance of the errors of n steps."""

    def __init__(self, slope: FloatArray, linked: Mask, noise: Noise) -> None:
        (n, E, _), self.linked, self.sensors = slope.shape, linked, noise.sensors
        passed = slope * noise.sensors
        columns = np.zeros((n, 3 * E, E))
        columns[:, :E] = noise.process + np.diag(noise.sensors) + passed @ slope.swapaxes(1, 2)
        columns[:-1, E : 2 * E] = -passed[1:] * linked[:-1, None, None]
        below, column = np.arange(2 * E), np.arange(E)[:, None]
        band = columns[:, column + below, column].reshape(n * E, 2 * E)
        self.band = cholesky_banded(band.T, lower=True, check_finite=False)

    def whiten(self, errors: FloatArray) -> FloatArray:
        """From errors (n, E, ...) to innovations of unit variance."""
        whitened, _ = dtbtrs(self.band, errors.reshape(self.band.shape[1], -1), uplo="L")
        return np.asarray(whitened.reshape(errors.shape))

    def log_loss(self, errors: FloatArray) -> float:
        """The negative log likelihood of the errors, but for a constant."""
        return float(np.log(self.band[0]).sum() + 0.5 * np.square(self.whiten(errors)).sum())

    def starts(self, errors: FloatArray) -> Starts:
        """The states given the measurements up to each."""
        n, E = errors.shape
        row, column = np.tril_indices(E)
        factors = np.zeros((n, E, E))
        factors[:, row, column] = self.band.T.reshape(n, E, 2 * E)[:, column, row - column]
        gains = np.linalg.inv(factors) * self.sensors * self.linked[:, None, None]
        offsets = np.einsum("nij,ni->nj", gains, self.whiten(errors))
        covs = np.diag(self.sensors) - gains.swapaxes(1, 2) @ gains
        # The last row is linked to none, so what rolls round to the first is a plain measurement.
        return Starts(np.roll(offsets, 1, axis=0), np.roll(covs, 1, axis=0))


def fitted_noise(
    steps: Steps, errors: FloatArray, slope: FloatArray, start: Noise | None = None
) -> Noise:
    """The likeliest noise. Without a `start`, the sensors get none unless the errors show some.

    `errors` is (n, E, 1 + draws): the errors of the steps, and then what the fit may have hidden.
    """
    errors, slope, linked = errors[:NOISE_ROWS], slope[:NOISE_ROWS], steps.linked[:NOISE_ROWS]
    n, E, _ = errors.shape
    cov = np.einsum("nik,njk->ij", errors, errors) / n
    variance = np.diag(cov) + steps.rounding
    correlation = (1 - DECORRELATION) * cov / np.sqrt(np.outer(variance, variance))
    np.fill_diagonal(correlation, 1)

    def noise_at(logs: FloatArray) -> Noise:
        process = np.sqrt(variance * np.exp(logs[:E]))
        return Noise(correlation * np.outer(process, process), variance * np.exp(logs[E:]))

    def loss(logs: FloatArray) -> float:
        nats = Filter(slope, linked, noise_at(logs)).log_loss(errors)
        return float(nats / n - 0.5 * np.log(variance).sum())

    white = np.r_[np.zeros(E), np.full(E, -np.inf)]
    if start is None:
        lagged = np.einsum("nik,nik,n->i", errors[1:], errors[:-1], linked[:-1]) / n / variance
        if lagged.min() > -ANTICORRELATION / np.sqrt(n):
            return noise_at(white)
        share = np.clip(-lagged, *FIRST_SHARES)
        first = np.log(np.r_[1 - 2 * share, share])
    else:
        first = np.log(np.r_[np.diag(start.process), start.sensors] / np.tile(variance, 2))
    options: Any = {"ftol": NEGLIGIBLE_NATS / n, "gtol": NEGLIGIBLE_NATS / n, "eps": DIFFERENCE}
    options["maxiter"] = ITERATIONS
    found = minimize(
        loss,
        np.clip(first, *LOG_VARIANCES),
        method="L-BFGS-B",
        bounds=[LOG_VARIANCES] * (2 * E),
        options=options,
    )
    if start is None and n * (loss(white) - found.fun) < NATS_PER_STATE * E + LEAST_NATS:
        return noise_at(white)
    return noise_at(found.x)


def with_draws(
    steps: Steps, errors: FloatArray, design: FloatArray, draws: FloatArray
) -> FloatArray:
    """`errors` for `fitted_noise`, from a design (G, n, K) and posterior draws (G, K, DRAWS)."""
    both = np.zeros((*errors.shape, 1 + DRAWS))
    both[:, :, 0] = errors
    both[:, steps.outputs, 1:] = (design @ draws).swapaxes(0, 1) / np.sqrt(DRAWS)
    return both


def fit_through_filter(
    steps: Steps,
    basis: Basis,
    precision: FloatArray,
    weights: FloatArray,
    noise: Noise,
    rng: np.random.Generator,
) -> tuple[Fit, Noise, Starts]:
    """The weights, the noise and the states, from a first guess at the first two.

    The fit's kernel has the white noise that would leave its weights as uncertain as they are.
    """
    starts, (G, K) = Starts.measured(steps), basis.shape
    normal = rng.standard_normal((G * K, DRAWS))

    def linearise() -> tuple[FloatArray, FloatArray, FloatArray]:
        errors, slope, design = basis.step(steps, weights, slice(None), starts.offsets)
        return errors - np.einsum("nij,nj->ni", slope, starts.offsets), slope, design

    errors, slope, design = linearise()
    for _ in range(ROUNDS):
        starts = Filter(slope, steps.linked, noise).starts(errors)
        errors, slope, design = linearise()
        equations = NormalEquations(steps.folds, weights)
        for rows in _blocks(steps, BLOCK_NUMBERS // (errors.shape[1] * G * K)):
            kalman = Filter(slope[rows], steps.linked[rows], noise)
            by_weights = np.zeros((*errors[rows].shape, G, K))
            by_weights[:, steps.outputs, range(G)] = design[:, rows].swapaxes(0, 1)
            whitened = kalman.whiten(by_weights).reshape(-1, G * K)
            equations.add(steps.fold[rows.start], whitened, kalman.whiten(errors[rows]).ravel())
        weights = equations.solve(precision)
        errors, slope, design = linearise()
        matrix = equations.grams.sum(0) + np.diag(precision.ravel())
        unit = np.sqrt(np.diag(matrix))[:, None]
        factor = np.linalg.cholesky(matrix / unit / unit.T)
        root = (solve_triangular(factor, np.eye(G * K), lower=True).T / unit).reshape(G, K, G * K)
        both = with_draws(steps, errors, design, root @ normal)
        noise = fitted_noise(steps, both, slope, noise)
        # These rounds approach a process noise of zero only slowly, so that is tried directly.
        calm = noise._replace(process=CALM * noise.process)
        losses = [Filter(slope, steps.linked, each).log_loss(errors) for each in (calm, noise)]
        noise = calm if losses[0] < losses[1] else noise
    starts = Filter(slope, steps.linked, noise).starts(errors)
    # Under white noise, the posterior variances at the rows add up to the noise's times the number
    # of weights that the rows determine.
    covs = root @ root.swapaxes(1, 2)
    variances = np.einsum("ejk,ejk->e", design.swapaxes(1, 2) @ design, covs)
    determined = K - np.einsum("ekk,ek->e", covs, precision)
    noise_std = np.sqrt(variances / np.maximum(determined, 1))
    basis = basis.with_noise(np.maximum(noise_std, LEAST_NOISE_SHARE * basis.kernel.noise_std))
    return equations.fit(basis, precision, weights), noise, starts


def _blocks(steps: Steps, most: int) -> list[slice]:
    """Consecutive rows of one fold each."""
    edges = [0, *(np.flatnonzero(np.diff(steps.fold)) + 1), len(steps)]
    return [
        slice(first, min(first + most, end))
        for start, end in pairwise(edges)
        for first in range(start, end, most)
    ]
