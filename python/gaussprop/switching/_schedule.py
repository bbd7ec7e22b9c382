"""The sequence of a fit: one state, starts, selection, EM, and the sampler where it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaussprop.switching._deconvolution import Deconvolution
from gaussprop.switching._em import EM
from gaussprop.switching._problem import Problem
from gaussprop.switching._response import time_scale
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import shifted
from gaussprop.switching._start import Search
from gaussprop.switching._transitions import occupancy
from gaussprop.switching._workers import Workers

# Iterations for the one-state model: with white noise, and then with correlated noise.
WHITE_ITERATIONS, CORRELATED_ITERATIONS = 2, 3
# The starts are compared after this many iterations of EM.
TRIAL_ITERATIONS = 4
# With this many frames for each entry, separate covariances cost nothing even if they are equal.
AMPLE_FRAMES = 5
# The sampler's iterations. The result averages the last half.
SAMPLED_ITERATIONS = 16


@dataclass
class Schedule:
    """One fit. `tick` is called as the work goes on."""

    problem: Problem
    workers: Workers
    threads: int
    n_restarts: int
    max_iter: int
    tol: float
    rng: np.random.Generator
    tick: Callable[[], Any]
    restart_log_likelihoods: list[float] = field(default_factory=list)

    def run(self, start: Parameters | None) -> tuple[EM, bool]:
        """The fitted EM, and whether it converged."""
        best = self._select(self._starts()) if start is None else self._resume(start)
        if self.problem.learning in ("shared", "per_feature"):
            best = self._align(best)
        converged = self._iterate(best, self.max_iter)
        if converged and self._has_brief_states(best):
            self._sample(best)
        return best, converged

    def _iterate(self, em: EM, total: int) -> bool:
        """Until it has converged, which this returns, or has had `total` iterations."""
        while not em.has_converged(self.tol):
            if len(em.log_likelihoods) >= min(total, self.max_iter):
                return False
            em.iterate(self.workers)
            self.tick()
        return True

    def _resume(self, start: Parameters) -> EM:
        problem, shares = self.problem, occupancy(start)
        probs = [np.tile(shares, (len(run.y), 1)) for run in problem.runs]
        covariance = problem.covariance
        if covariance == "auto":
            covariance = "full"
        return EM(problem, start, probs, covariance)

    def _starts(self) -> list[EM]:
        """The best start for states that differ in their means, and in their covariances."""
        problem, asked = self.problem, self.problem.covariance
        separate = "full" if asked == "auto" else asked
        ones = [np.ones((len(run.y), 1)) for run in problem.runs]
        white = EM(problem, problem.guess, ones, separate)
        white.noise_order = 0
        self._iterate(white, WHITE_ITERATIONS)
        correlated = EM(problem, white.parameters, ones, separate, white.delays)
        self._iterate(correlated, CORRELATED_ITERATIONS)
        if problem.n_states == 1:
            return [correlated]

        D, K, starts = problem.n_features, problem.n_states, []
        searches = [Search(white, self.threads), Search(correlated, self.threads)]
        for search in searches[: 1 + (correlated.parameters.noise_autocorrelation is not None)]:
            states = [search.clusters(self.rng, i) for i in range(-(-self.n_restarts // 3))]
            restarts = [search.begin(search.members(s), D, tied=True) for s in states]
            best = search.compete(restarts, tied=True)
            starts.append(search.hand_over(best, "tied" if asked == "auto" else asked))
        if asked != "tied":
            search, leading = searches[1], min(D, 2 * K + 2)
            states = [search.random_blocks(self.rng) for _ in range(self.n_restarts)]
            restarts = [search.begin(search.members(s), leading, tied=False) for s in states]
            best = search.compete(restarts, tied=False)
            starts.append(search.hand_over(best, separate))
        return starts

    def _penalised(self, em: EM) -> float:
        """The log likelihood, less Akaike's penalty for separate covariances."""
        D, K = self.problem.n_features, self.problem.n_states
        penalty = (K - 1) * D * (D + 1) / 4
        return float(em.log_likelihoods[-1] - (em.covariance == "full") * penalty)

    def _select(self, starts: list[EM]) -> EM:
        problem = self.problem
        for em in starts:
            self._iterate(em, TRIAL_ITERATIONS)
        self.restart_log_likelihoods = [em.log_likelihoods[-1] for em in starts]
        best = max(starts, key=lambda em: em.log_likelihoods[-1])
        if (problem.covariance, best.covariance) == ("auto", "tied"):
            untied = best.copy()
            untied.covariance = "full"
            entries = problem.n_states * problem.n_features * (problem.n_features + 1) / 2
            if problem.n_frames >= AMPLE_FRAMES * entries:
                return untied
            for em in best, untied:
                self._iterate(em, 2 * TRIAL_ITERATIONS)
            best = max(best, untied, key=self._penalised)
        return best

    def _align(self, em: EM) -> EM:
        """Tries an earlier response with later states, and the reverse, which EM cannot reach."""
        self._iterate(em, self.max_iter)
        frames, candidates = max(round(time_scale(self.problem.kernel)), 1), []
        for later in 0, -frames, frames:
            other = em.copy()
            other.expected_response = _moved(em.expected_response, later)
            response = _moved(em.parameters.response, later)
            other.parameters = em.parameters._replace(response=response)
            other.state_probs = [
                p[np.clip(np.arange(len(p)) + later, 0, len(p) - 1)] for p in em.state_probs
            ]
            other.log_likelihoods = []
            self._iterate(other, TRIAL_ITERATIONS)
            candidates.append(other)
        return max(candidates, key=lambda other: other.log_likelihoods[-1])

    def _has_brief_states(self, em: EM) -> bool:
        labelled = any(len(run.labels) for run in self.problem.runs)
        return not labelled and Deconvolution(em.parameters, self.problem.nuisance).needs_sampler

    def _sample(self, em: EM) -> None:
        """Stochastic EM, whose E-step is exact."""
        history = []
        for _ in range(SAMPLED_ITERATIONS):
            em.iterate(self.workers, self.rng)
            history.append(em.parameters)
            self.tick()
        later = zip(*history[SAMPLED_ITERATIONS // 2 :], strict=True)
        average = Parameters._make(map(_average, later))
        norms = [np.linalg.norm(p.response, axis=0) for p in (em.parameters, average)]
        if self.problem.learning != "given":
            average = average._replace(response=average.response * (norms[0] / norms[1]))
        em.parameters = average


def _moved(response: Any, later: int) -> Any:
    """That many frames later, unless most of it would be lost."""
    moved = shifted(response, later)
    norms, before = np.linalg.norm(moved, axis=0), np.linalg.norm(response, axis=0)
    return moved * before / norms if np.all(norms > before / 2) else response


def _average(values: tuple[Any, ...]) -> Any:
    """Of those that have the last one's shape. What did not change stays exact."""
    alike = [v for v in values if np.shape(v) == np.shape(values[-1])]
    return values[-1] if alike[0] is values[-1] else np.mean(alike, axis=0)
