"""Stochastic EM: each run's statistics, and the parameters that their sums give."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.switching._arguments import Run
from gaussprop.switching._noise import Autoregression
from gaussprop.switching._problem import Problem, baseline_threshold
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import as_matrices
from gaussprop.switching._transitions import prior_counts
from gaussprop.switching._workers import Job

# The prior gives each state this many frames at the overall mean, to hold an empty state there.
MEAN_PRIOR = 0.05
# It gives this many times D + 2 frames at the average covariance, which keeps it well conditioned.
COVARIANCE_PRIOR = 1.5
# The prior spread of a learned response about the given one, as a share of its peak.
RESPONSE_SPREAD = 0.4
# The baseline and a learned response would explain the same error, so they take turns. The
# baseline has one iteration in this many, as the response is the slower to converge.
BASELINE_PERIOD = 4


class Statistics(NamedTuple):
    """As SwitchingStatistics in gaussprop/switching_statistics.hpp."""

    counts: FloatArray
    deviations: FloatArray
    squares: FloatArray
    first: FloatArray
    pairs: FloatArray
    indicator_squares: FloatArray
    noise: FloatArray
    noise_squares: FloatArray
    variogram: FloatArray
    variogram_pairs: FloatArray
    lagged_squares: FloatArray
    lagged_noise: FloatArray


Chains = tuple[int, NDArray[Any]]
"""A run's next seed, and the labels at which its chains stand."""


def expect(
    shared: tuple[Parameters, str], runs: Sequence[Run], chains: Sequence[Chains], threads: int
) -> list[tuple[list[FloatArray], Chains]]:
    """The E-step: each run's statistics, and its chains after it."""
    parameters, learning = shared
    mode = _core.switching.Learning.__members__[learning]
    small = np.min_scalar_type(len(parameters.means))
    results = _core.switching.expect(parameters, runs, chains, mode, threads)
    return [(sums, (seed, labels.astype(small))) for sums, seed, labels in results]


def rough_scores(
    parameters: Parameters, runs: Sequence[Run], chains: Sequence[Chains], threads: int
) -> list[float]:
    """Each run's log likelihood, to within a few units."""
    return _core.switching.rough_scores(parameters, runs, chains, threads)


class Restart:
    """One sequence of EM iterations."""

    def __init__(
        self, problem: Problem, start: Parameters, covariance: str, rng: np.random.Generator
    ) -> None:
        self.problem, self.parameters, self.covariance = problem, start, covariance
        seeds = rng.integers(2**63, size=len(problem.runs))
        self.chains: list[Chains] = [(int(seed), np.empty(0, np.uint8)) for seed in seeds]
        self.ridge = problem.shrinkage or 1.0
        self.iterations, self.learning = 0, "none"
        self.autoregression: Autoregression | None = None
        self.activity_floor = problem.floor(start.covs.mean(axis=0), of_activity=True)
        self.noise_floor = problem.floor(start.noise_cov)
        self.expected_response = start.response
        self.threshold = baseline_threshold(problem.n_features)

    def copy(self) -> "Restart":
        """One that goes on from here, by itself."""
        return copy.copy(self)

    def begin_correlated_noise(self) -> None:
        """Lets the noise be correlated. It starts with a drift, as EM is slow to leave white."""
        self.autoregression = autoregression = Autoregression.guess(self.problem.noise_order)
        self.parameters = self.parameters._replace(
            noise_cov=self.parameters.noise_cov * autoregression.filter[0] ** 2,
            noise_autocorrelation=autoregression.autocorrelation,
        )

    def copy_noise(self, other: "Restart") -> None:
        """Starts from the noise that `other` has found, and its share of the variance."""
        theirs, covs, self.autoregression = (
            other.parameters,
            self.parameters.covs,
            other.autoregression,
        )
        if self.covariance == "tied":
            covs = np.broadcast_to(theirs.covs.mean(axis=0), covs.shape)
        self.parameters = self.parameters._replace(
            covs=covs,
            noise_cov=theirs.noise_cov,
            noise_autocorrelation=theirs.noise_autocorrelation,
        )

    def labels(self) -> list[NDArray[Any]]:
        """For each run, a draw of its states."""
        return [labels[0] for _, labels in self.chains]

    def job(self) -> Job:
        """What `expect` needs for the next iteration."""
        return (self.parameters, self.learning), self.chains

    def maximise(self, results: Sequence[tuple[list[FloatArray], Chains]]) -> None:
        """The M-step, from what `expect` gave."""
        self.chains = [chains for _, chains in results]
        by_name = zip(*(sums for sums, _ in results), strict=True)
        sums = Statistics(*(sum(parts[1:], parts[0]) for parts in by_name))
        new = self._transitions(self._states(sums), sums)
        if self.learning == "none" or self.iterations % BASELINE_PERIOD == 0:
            new = self._baseline(new, sums)
        else:
            new = self._response(new, sums)
        self.parameters = self._noise(new, sums)
        self.iterations += 1

    def _states(self, sums: Statistics) -> Parameters:
        """Each covariance is drawn towards their average, so no state can collapse (S12, S13)."""
        old, n, D = self.parameters, sums.counts, self.problem.n_features
        overall = (n @ old.means + sums.deviations.sum(axis=0)) / n.sum()
        steps = (sums.deviations + MEAN_PRIOR * (overall - old.means)) / (n + MEAN_PRIOR)[:, None]
        cross = steps[:, :, None] * (sums.deviations - n[:, None] * steps / 2)[:, None, :]
        scatter = sums.squares - cross - cross.swapaxes(1, 2)
        pooled = (scatter.sum(axis=0) + self.activity_floor) / n.sum()
        if self.covariance == "tied":
            covs = np.broadcast_to(pooled, scatter.shape)
        else:
            pseudo_count = COVARIANCE_PRIOR * (D + 2)
            covs = (scatter + pseudo_count * pooled) / (n + pseudo_count)[:, None, None]
        if self.covariance == "diag":
            covs = covs * np.eye(D)
        return old._replace(means=old.means + steps, covs=(covs + covs.swapaxes(1, 2)) / 2)

    def _noise(self, new: Parameters, sums: Statistics) -> Parameters:
        """The noise's covariance (S14) and its autocorrelation."""
        noise = (sums.noise_squares + self.noise_floor) / self.problem.n_frames
        if self.autoregression:
            self.autoregression, factor = self.autoregression.updated(
                sums.variogram, sums.variogram_pairs
            )
            noise *= factor
            new = new._replace(noise_autocorrelation=self.autoregression.autocorrelation)
        return new._replace(
            noise_cov=np.diag(np.diag(noise))
            if self.problem.diagonal_noise
            else (noise + noise.T) / 2
        )

    def _transitions(self, new: Parameters, sums: Statistics) -> Parameters:
        """By counting (S15), or by regression on the stimulus (S16)."""
        K, regression = self.problem.n_states, self.problem.regression
        first = sums.first + K * (sums.counts + 1) / (sums.counts.sum() + K)
        new = new._replace(initial=first / first.sum())
        if regression is None:
            counts = sums.pairs + prior_counts(K)
            return new._replace(transition_logits=np.log(counts / counts.sum(axis=1)[:, None]))
        labels = [labels for _, labels in self.chains]
        logits, weights, best_ridge = regression.update(new, labels, self.ridge)
        self.ridge = self.problem.shrinkage or best_ridge
        return new._replace(transition_logits=logits, stimulus_weights=weights)

    def _baseline(self, new: Parameters, sums: Statistics) -> Parameters:
        """Regresses the noise on a baseline and on a shift of all the means (S17).

        Only the first frames of a run tell the two apart, so the baseline stays zero until they
        show that it is not.
        """
        D, n = self.problem.n_features, sums.indicator_squares.sum(axis=1)
        whiten = np.linalg.inv(np.linalg.cholesky(new.noise_cov))
        steps = whiten @ np.cumsum(as_matrices(new.response, D), axis=0)
        weighted = np.tensordot(sums.indicator_squares, steps, 1).reshape(-1, D)
        noise = sums.noise @ whiten.T
        gram, cross = steps.reshape(-1, D).T @ weighted, np.tensordot(n, steps, 1)
        # A prior of one frame damps a shift that the data say nothing of.
        gram += np.diag(np.sum((whiten @ self.problem.mix) ** 2, axis=0) + np.finfo(float).tiny)
        solved = np.linalg.solve(
            gram, np.column_stack([steps.reshape(-1, D).T @ noise.ravel(), cross.T])
        )
        shift, coupling = solved[:, 0], solved[:, 1:]
        gradient = noise.sum(axis=0) - cross @ shift
        change = np.linalg.solve((n.sum() + 1) * np.eye(D) - cross @ coupling, gradient)
        stays_zero = not new.baseline.any() and change @ gradient < self.threshold
        if stays_zero or not self.problem.baseline_is_identified:
            return new._replace(means=new.means + shift)
        return new._replace(
            means=new.means + shift - coupling @ change,
            baseline=new.baseline + np.linalg.solve(whiten, change),
        )

    def _response(self, new: Parameters, sums: Statistics) -> Parameters:
        """Least squares under a smooth prior about the given response, whose norm is kept (S18)."""
        L = len(new.response)
        given, old = self.expected_response.reshape(L, -1).T, new.response.reshape(L, -1).T
        squares, gradient = sums.lagged_squares, sums.lagged_noise
        if len(given) == 1:
            squares, gradient = squares.sum(axis=0)[None], gradient.sum(axis=0)[None]
        gaps = np.subtract.outer(range(L), range(L)) / self.problem.smoothness
        prior = (
            np.exp(-(gaps**2) / 2)
            * (RESPONSE_SPREAD * np.abs(given).max(axis=1))[:, None, None] ** 2
        )
        gradient = gradient[:, :, None] + squares @ (old - given)[:, :, None]
        h = given + np.linalg.solve(np.eye(L) + prior @ squares, prior @ gradient)[:, :, 0]
        return fix_scale(self.problem, new._replace(response=h.T.reshape(new.response.shape)))


def fix_scale(problem: Problem, parameters: Parameters) -> Parameters:
    """The same model, with a learned response of the given one's norm and activity to match."""
    if problem.learning == "none":
        return parameters
    scales = np.linalg.norm(parameters.response, axis=0) / np.linalg.norm(problem.response, axis=0)
    return parameters._replace(
        response=parameters.response / scales,
        means=parameters.means * scales,
        covs=parameters.covs * np.outer(scales, scales),
    )
