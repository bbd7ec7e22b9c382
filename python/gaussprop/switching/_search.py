"""The search for the likeliest model: restarts, successive halving, and split and merge."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gaussprop._integers import integer
from gaussprop.switching._arguments import real_number
from gaussprop.switching._em import Restart, expect, fix_scale, rough_scores
from gaussprop.switching._problem import Problem
from gaussprop.switching._results import FitRecord, Parameters
from gaussprop.switching._start import INITIALISATIONS, SPLIT_METHODS, Initialiser
from gaussprop.switching._summaries import state_distances
from gaussprop.switching._workers import Workers

# Iterations between scores while restarts compete. The winner's rounds then grow, so that a slow
# rise still shows above the scores' noise.
ROUND, GROWTH = 16, 1.5
# One in this many candidates survives a round, so that nine restarts take two rounds.
REDUCTION = 3
# Times the root of the number of values, this is well above the rough scores' error.
SCORING_NOISE = 0.5


class Schedule(NamedTuple):
    """How long EM runs."""

    n_restarts: int
    max_iter: int
    tol: float
    seed: int

    @classmethod
    def checked(
        cls, n_restarts: int = 9, max_iter: int = 1000, tol: float = 1e-3, seed: int = 0
    ) -> "Schedule":
        if not real_number(tol, "tol") >= 0:
            raise ValueError(f"tol must be zero or more, got {tol}")
        counts = integer(n_restarts, "n_restarts", 1), integer(max_iter, "max_iter", 1)
        return cls(*counts, float(tol), integer(seed, "seed", 0))


@dataclass(eq=False)
class Candidate:
    """A restart, where it began, and its scores by their iterations."""

    restart: Restart
    initialiser: Initialiser
    scores: dict[int, float] = field(default_factory=dict)
    average: Any = None
    """The parameters that were scored last."""

    def copy(self) -> "Candidate":
        return Candidate(self.restart.copy(), self.initialiser, self.scores.copy(), self.average)

    def add_to_average(self, earlier: int) -> None:
        """The parameters join that many `earlier` ones. What does not change stays exact."""
        pairs: Any = zip(
            self.average or self.restart.parameters, self.restart.parameters, strict=True
        )
        self.average = Parameters._make(
            new if earlier <= 0 or new is old else old + (new - old) / (earlier + 1)
            for old, new in pairs
        )

    def has_converged(self, least_gain: float) -> bool:
        """Whether the last round was a whole one, and gained less than that."""
        if len(self.scores) < 2:
            return False
        (start, before), (end, after) = list(self.scores.items())[-2:]
        return end - start >= ROUND and after - before < least_gain

    @property
    def penalised_score(self) -> float:
        """The last score, less what optional parameters must gain."""
        problem, restart = self.restart.problem, self.restart
        D, penalty = problem.n_features, np.log(problem.n_frames) / 2
        score = next(reversed(self.scores.values()))
        score -= bool(restart.autoregression) * problem.noise_order * penalty
        if (problem.covariance, restart.covariance) == ("auto", "full"):
            # Half of Schwarz's penalty, as their prior holds the covariances together.
            score -= (problem.n_states - 1) * D * (D + 1) / 2 * penalty / 2
        return float(score)


class Search:
    """One fit. No candidate takes more than `max_iter` iterations."""

    def __init__(
        self,
        problem: Problem,
        schedule: Schedule,
        workers: Workers,
        tick: Callable[[], Any] = lambda: None,
    ) -> None:
        self.problem, self.schedule, self.workers, self.tick = problem, schedule, workers, tick
        self.generators = (np.random.default_rng([schedule.seed, i]) for i in itertools.count())
        self.least_gain = schedule.tol * problem.n_frames
        self.cut_short = False
        # EM cannot move a response by a whole frame, as the states would have to move with it.
        delays, step = [0], max(1, round(problem.smoothness))
        if problem.learning != "none":
            peak = np.abs(problem.kernel).argmax()
            delays += [delay for delay in (step, -step) if 0 <= peak + delay < len(problem.kernel)]
        self.initialisers = [Initialiser(problem, delay) for delay in delays]

    def run(self) -> tuple[Parameters, FitRecord, str | None]:
        """The best parameters, their record, and the reason if they did not converge."""
        candidates = self._restarts()
        best = self._successive_halving(candidates)
        firsts = np.array([next(iter(candidate.scores.values())) for candidate in candidates])
        best = self._split_and_merge(self._try_correlated_noise(best))
        # Sooner, the response would bend to explain drifts and wrong states.
        best.restart.learning = self.problem.learning
        best = self._try_full_covariances(best)
        converged = self._converge(best) and not self.cut_short
        iterations, scores = np.array(list(best.scores)), np.array(list(best.scores.values()))
        fall, failure = scores.max() - scores[-1], None
        if not fall <= SCORING_NOISE * np.sqrt(self.problem.n_frames * self.problem.n_features):
            failure = f"the log likelihood fell by {fall:.3g}. Try another seed"
        elif not converged:
            failure = (
                f"it did not end in {self.schedule.max_iter} iterations. Raise max_iter or tol"
            )
        record = FitRecord(failure is None, iterations, scores, firsts, None)
        return fix_scale(self.problem, best.average), record, failure

    def _restarts(self) -> list[Candidate]:
        candidates = []
        for i in range(self.schedule.n_restarts):
            number, which = divmod(i, len(self.initialisers))
            initialiser, covariance = self.initialisers[which], self.problem.covariance
            rng = next(self.generators)
            if covariance == "auto":
                method = INITIALISATIONS[number % len(INITIALISATIONS)]
                covariance = "full" if method == "covariance" else "tied"
            start = initialiser.start(initialiser.labels(number, rng))
            candidates.append(Candidate(Restart(self.problem, start, covariance, rng), initialiser))
        return candidates

    def _round(self, candidates: Sequence[Candidate], length: int = ROUND) -> None:
        """Iterates, and scores the average of the last half, which has less of the draws' noise."""
        counts = {candidate: min(length, self._left(candidate)) for candidate in candidates}
        for done in range(max(counts.values())):
            live = [candidate for candidate in candidates if done < counts[candidate]]
            results = self.workers.map(expect, [candidate.restart.job() for candidate in live])
            for candidate, result in zip(live, results, strict=True):
                candidate.restart.maximise(result)
                candidate.add_to_average(done - counts[candidate] // 2)
            self.tick()
        if moved := [candidate for candidate in candidates if counts[candidate]]:
            scores = self.workers.map(rough_scores, [(c.average, c.restart.chains) for c in moved])
            for candidate, of_runs in zip(moved, scores, strict=True):
                candidate.scores[candidate.restart.iterations] = sum(of_runs)

    def _left(self, candidate: Candidate) -> int:
        return self.schedule.max_iter - candidate.restart.iterations

    def _has_iterations_for_a_stage(self, candidate: Candidate) -> bool:
        """A fit that must leave out a stage has not converged."""
        self.cut_short |= not self._left(candidate)
        return bool(self._left(candidate))

    def _successive_halving(self, live: list[Candidate]) -> Candidate:
        """The best third survive each round."""
        while True:
            self._round(live)
            ranked = sorted(live, key=lambda candidate: -candidate.penalised_score)
            live = ranked[: math.ceil(len(live) / REDUCTION)]
            if len(live) == 1:
                return live[0]

    def _try_correlated_noise(self, white: Candidate) -> Candidate:
        """Drifts take up the states of a fit with white noise, so the restarts compete again."""
        if not (self.problem.noise_order and self._has_iterations_for_a_stage(white)):
            return white
        correlated = white.copy()
        correlated.restart.begin_correlated_noise()
        self._round([white, correlated], 2 * ROUND)
        if correlated.penalised_score < white.penalised_score:
            return white
        challengers = self._restarts()
        for challenger in challengers:
            challenger.restart.copy_noise(correlated.restart)
        # The newcomers have had fewer iterations, so their best gets time to catch up.
        finalists = correlated, self._successive_halving(challengers)
        self._round(finalists, 2 * ROUND)
        return max(finalists, key=lambda candidate: candidate.penalised_score)

    def _split_and_merge(self, best: Candidate) -> Candidate:
        """Split and merge, after Ueda and others, for as long as it gains."""
        K, count = self.problem.n_states, 2 * self.schedule.n_restarts // 3
        for _ in range(K if K > 1 and count else 0):
            challenger = self._successive_halving(self._split_merge_candidates(best, count))
            if challenger.penalised_score < best.penalised_score + 2 * self.least_gain:
                break
            best = challenger
        return best

    def _split_merge_candidates(self, best: Candidate, count: int) -> list[Candidate]:
        """The two closest states merge, and the one freed shares a large state's frames."""
        K, initialiser, drawn = self.problem.n_states, best.initialiser, best.restart.labels()
        labels = np.concatenate([drawn[i] for i in initialiser.chosen]).astype(np.intp)
        rarity = 1 / (np.bincount(labels, minlength=K) + 1)
        losses = state_distances(best.average, best.average) / np.add.outer(rarity, rarity)
        np.fill_diagonal(losses, np.inf)
        kept, freed = divmod(int(losses.argmin()), K)
        labels[labels == freed] = kept
        largest = np.argsort(-np.bincount(labels, minlength=K), kind="stable")[: K - 1]
        challengers, splits = [], itertools.cycle(itertools.product(largest, SPLIT_METHODS))
        for state, method in itertools.islice(splits, count):
            rng = next(self.generators)
            start = initialiser.start(
                np.where(initialiser.split(labels, state, method, rng), freed, labels)
            )
            restart = Restart(self.problem, start, best.restart.covariance, rng)
            if best.restart.autoregression:
                restart.copy_noise(best.restart)
            challengers.append(Candidate(restart, initialiser))
        return challengers

    def _try_full_covariances(self, best: Candidate) -> Candidate:
        may = self.problem.covariance == "auto" and best.restart.covariance == "tied"
        if not (may and self.problem.n_states > 1 and self._has_iterations_for_a_stage(best)):
            return best
        untied = best.copy()
        untied.restart.covariance = "full"
        return self._successive_halving([best, untied])

    def _converge(self, best: Candidate) -> bool:
        """Whether a round gains too little. The last one counts, unless learning has just begun."""
        length, learning = float(ROUND), self.problem.learning != "none"
        if not learning and best.has_converged(self.least_gain):
            return True
        while self._left(best):
            length *= GROWTH
            self._round([best], int(length))
            if best.has_converged(self.least_gain):
                return True
        return False
