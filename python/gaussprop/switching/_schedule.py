"""The sequence of a fit: one state, starts, selection, EM, and the sampler where it is needed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaussprop import _core
from gaussprop.switching._arguments import present
from gaussprop.switching._deconvolution import Deconvolution
from gaussprop.switching._em import EM
from gaussprop.switching._inference import Settings
from gaussprop.switching._nuisance import Nuisance
from gaussprop.switching._problem import Problem
from gaussprop.switching._response import time_scale
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import is_slow
from gaussprop.switching._start import Search
from gaussprop.switching._transitions import occupancy
from gaussprop.switching._workers import Workers

# Iterations for the one-state model: with white noise, and then with correlated noise.
WHITE_ITERATIONS, CORRELATED_ITERATIONS = 2, 2
# Candidates are compared after this many iterations of EM.
TRIAL_ITERATIONS = 4
# Means that a high-pass filter hides come back slowly, so they get longer, and this share of `tol`.
SLOW_TRIAL_ITERATIONS, SLOW_TRIAL_TOL = 12, 0.3
# With this many frames for each entry, separate covariances cost nothing even if they are equal.
AMPLE_FRAMES = 5
# Otherwise they pay a penalty, of at most this multiple of what the states' means gain.
MOST_PENALTY = 5.0
# What each entry of a mean gains where there are no states, since the states adapt to the means.
CHANCE_GAIN = 2.0
# A later or earlier response must gain this much. At most this many steps are taken.
SHIFT_PENALTY, MOST_SHIFTS = 5.0, 3
# The sampler's iterations. The result averages the last half.
SAMPLED_ITERATIONS = 16
# It pays on visits of fewer frames than this: where it is exact, and where directions are left out.
BRIEF_VISIT_IF_WHOLE, BRIEF_VISIT_IF_CLEANED = 20, 5
# Two sampled fits are compared on this many runs, after this many sweeps.
SCORED_RUNS, SCORING_SWEEPS = 8, 16
# About how many iterations a fit takes in all, for the progress bar.
USUAL_ITERATIONS = 24


@dataclass
class Schedule:
    """One fit. `bar` counts its iterations."""

    problem: Problem
    workers: Workers
    threads: int
    n_restarts: int
    max_iter: int
    tol: float
    rng: np.random.Generator
    bar: Any
    restart_log_likelihoods: list[float] = field(default_factory=list)
    worth_of_means: float = 0.0
    """The log likelihood that states with tied covariances gain over one state, beyond chance."""
    one_state_score: float = 0.0
    white_search: Search | None = None

    def run(self, start: Parameters | None) -> tuple[EM, bool]:
        """The fitted EM, and whether it converged."""
        problem = self.problem
        best = self._search() if start is None else self._resume(start)
        has_shape = problem.learning in ("shared", "per_feature")
        if has_shape or (problem.learning == "delay" and problem.has_labels):
            best = self._shift_response(best)
        if (problem.covariance, best.covariance) == ("auto", "tied"):
            best = self._untie(best)
        converged = self._iterate(best, self.max_iter)
        if converged and not problem.has_labels:
            best = self._refine(best)
        return best, converged

    def _step(self, em: EM, rng: np.random.Generator | None = None) -> None:
        em.iterate(self.workers, rng)
        if not self.bar.disable:
            self.bar.total = max(self.bar.total, self.bar.n + TRIAL_ITERATIONS)
            self.bar.update()

    def _iterate(self, em: EM, total: int, tol: float | None = None) -> bool:
        """Until it has converged, which this returns, or has had `total` iterations."""
        while not em.has_converged(self.tol if tol is None else tol):
            if len(em.log_likelihoods) >= min(total, self.max_iter):
                return False
            self._step(em)
        return True

    def _resume(self, start: Parameters) -> EM:
        problem, shares = self.problem, occupancy(start)
        probs = [np.tile(shares, (len(run.y), 1)) for run in problem.runs]
        return EM(problem, start, probs, problem.covariance.replace("auto", "full"))

    def _search(self) -> EM:
        """The better start: for states that differ in their means, or in their covariances."""
        problem, K = self.problem, self.problem.n_states
        separate = problem.covariance.replace("auto", "full")
        white = EM(problem, problem.guess, [np.ones((len(r.y), 1)) for r in problem.runs], separate)
        white.noise_order = 0
        self._iterate(white, WHITE_ITERATIONS)
        one_state = white.copy()
        one_state.noise_order = problem.noise_order
        self._iterate(one_state, WHITE_ITERATIONS + CORRELATED_ITERATIONS)
        if K == 1:
            return one_state

        # Correlated noise hides slow changes of the mean, but white noise lets drifts take states.
        searches = [Search(one_state, self.threads)]
        if one_state.parameters.noise_autocorrelation is not None:
            searches.append(Search(white, self.threads))
        tied = problem.covariance.replace("auto", "tied")
        starts = [self._likeliest(s.by_means(self.n_restarts, tied, self.rng)) for s in searches]
        if problem.covariance != "tied" and not searches[0].is_supervised:
            starts.append(searches[0].by_covariances(self.n_restarts, separate, self.rng))
        for em in starts:
            if problem.nuisance.band[0] and em in starts[: len(searches)]:
                self._iterate(em, SLOW_TRIAL_ITERATIONS, SLOW_TRIAL_TOL * self.tol)
            self._iterate(em, TRIAL_ITERATIONS)
        self.white_search, self.one_state_score = searches[-1], one_state.log_likelihoods[-1]
        self.restart_log_likelihoods = [em.log_likelihoods[-1] for em in starts]
        by_means = max(self.restart_log_likelihoods[: len(searches)])
        chance = CHANCE_GAIN * (K - 1) * problem.n_features
        self.worth_of_means = max(by_means - one_state.log_likelihoods[-1] - chance, 0)
        return max(starts, key=self._penalised)

    def _likeliest(self, starts: list[EM]) -> EM:
        """The one that the whole model scores highest, after an iteration."""
        for em in starts:
            self._step(em)
        return max(starts, key=lambda em: em.log_likelihoods[-1])

    def _penalised(self, em: EM) -> float:
        """The log likelihood, less half of Schwarz's penalty for separate covariances.

        That is capped, so that states are never tied for the sake of means that explain little.
        """
        D, K = self.problem.n_features, self.problem.n_states
        entries = (K - 1) * D * (D + 1) / 2
        penalty = min(
            entries * np.log(self.problem.n_frames) / 4, MOST_PENALTY * self.worth_of_means
        )
        return float(em.log_likelihoods[-1] - (em.covariance == "full") * penalty)

    def _untie(self, tied: EM) -> EM:
        """Separate covariances, if there are frames enough or the likelihood pays for them."""
        problem, untied = self.problem, tied.copy()
        untied.covariance = "full"
        self._step(untied)
        entries = problem.n_states * problem.n_features * (problem.n_features + 1) / 2
        if problem.n_frames >= AMPLE_FRAMES * entries:
            return untied
        for em in tied, tied, untied:
            self._step(em)
        return max(tied, untied, key=self._penalised)

    def _shift_response(self, best: EM) -> EM:
        """Tries an earlier response with later states, and the reverse, which EM cannot reach."""
        self._iterate(best, self.max_iter)
        frames, start = max(round(time_scale(self.problem.kernel)), 1), best
        for later in -frames, frames:
            for _ in range(MOST_SHIFTS):
                if (moved := best.with_later_response(later)) is None:
                    break
                self._iterate(moved, 2 * TRIAL_ITERATIONS)
                if moved.log_likelihoods[-1] < best.log_likelihoods[-1] + SHIFT_PENALTY:
                    break
                best = moved
            if best is not start:
                break
        return best

    def _refine(self, best: EM) -> EM:
        """The sampler takes over where visits are brief, or may be too brief to have been seen."""
        problem, view = self.problem, Deconvolution(best.parameters, self.problem.nuisance)
        is_whole = problem.nuisance == Nuisance()
        if is_brief := view.needs_sampler(
            BRIEF_VISIT_IF_WHOLE if is_whole else BRIEF_VISIT_IF_CLEANED
        ):
            self._sample(best)
        D, K = problem.n_features, problem.n_states
        is_faint = best.log_likelihoods[-1] - self.one_state_score < K * D * (D + 1) / 2
        may_sample = is_whole and is_slow(problem.response) and self.white_search is not None
        if not (may_sample and (is_brief or is_faint)):
            return best
        assert self.white_search is not None
        other = self.white_search.by_frames(problem.covariance.replace("auto", "tied"), self.rng)
        self._sample(other)
        other.covariance, other.log_likelihoods = best.covariance, best.log_likelihoods
        if self._sampled_score(other) < self._sampled_score(best):
            return best
        self._sample(other)
        return other

    def _sampled_score(self, em: EM) -> float:
        runs = [run[:2] for run in self.problem.runs if present(run.y).all()][:SCORED_RUNS]
        settings = Settings("auto", SCORING_SWEEPS, 0, 0).for_core()
        return sum(_core.switching.Model(em.parameters).score(runs, settings, 1))

    def _sample(self, em: EM) -> None:
        """Stochastic EM, whose E-step is exact."""
        history = []
        for _ in range(SAMPLED_ITERATIONS):
            self._step(em, self.rng)
            history.append(em.parameters)
        later = zip(*history[SAMPLED_ITERATIONS // 2 :], strict=True)
        average = Parameters._make(map(_average, later))
        if self.problem.learning != "given":
            norms = [np.linalg.norm(p.response, axis=0) for p in (em.parameters, average)]
            average = average._replace(response=average.response * (norms[0] / norms[1]))
        em.parameters = average


def _average(values: tuple[Any, ...]) -> Any:
    """Of those that have the last one's shape. What did not change stays exact."""
    alike = [v for v in values if np.shape(v) == np.shape(values[-1])]
    return values[-1] if alike[0] is values[-1] else np.mean(alike, axis=0)
