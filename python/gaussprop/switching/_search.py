"""The search for the likeliest model: restarts compete, and the winner is challenged."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gaussprop._integers import integer
from gaussprop.switching._arguments import real_number
from gaussprop.switching._em import Restart, expect, fix_scale, rough_scores
from gaussprop.switching._problem import Problem
from gaussprop.switching._results import FitRecord, Parameters
from gaussprop.switching._start import KINDS, SPLITS, Starts
from gaussprop.switching._summaries import state_distances
from gaussprop.switching._workers import Workers

# Iterations between scores while restarts compete. The winner's rounds then grow, so that a slow
# climb still shows above the scores' noise.
ROUND, GROWTH = 16, 1.5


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
class Entrant:
    """A restart, where it began, and its scores by their iterations."""

    restart: Restart
    starts: Starts
    scores: dict[int, float] = field(default_factory=dict)
    average: Any = None
    """The parameters that were scored last."""

    def copy(self) -> "Entrant":
        return Entrant(self.restart.copy(), self.starts, self.scores.copy(), self.average)

    def add_to_average(self, earlier: int) -> None:
        """The parameters join that many `earlier` ones. What does not change stays exact."""
        pairs: Any = zip(
            self.average or self.restart.parameters, self.restart.parameters, strict=True
        )
        self.average = Parameters._make(
            new if earlier <= 0 or new is old else old + (new - old) / (earlier + 1)
            for old, new in pairs
        )

    def has_settled(self, least_gain: float) -> bool:
        """Whether the last round was a whole one, and gained less than that."""
        if len(self.scores) < 2:
            return False
        (start, before), (end, after) = list(self.scores.items())[-2:]
        return end - start >= ROUND and after - before < least_gain

    @property
    def merit(self) -> float:
        """The last score, less what optional parameters must gain."""
        problem, restart = self.restart.problem, self.restart
        D, penalty = problem.n_features, np.log(problem.n_frames) / 2
        merit = next(reversed(self.scores.values()))
        merit -= bool(restart.colour) * problem.noise_order * penalty
        if (problem.covariance, restart.covariance) == ("auto", "full"):
            # Half of Schwarz's penalty, as their prior holds the covariances together.
            merit -= (problem.n_states - 1) * D * (D + 1) / 2 * penalty / 2
        return float(merit)


class Search:
    """One fit. No entrant takes more than `max_iter` iterations."""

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
        # EM cannot move a response by a whole frame, as the states would have to move with it.
        delays, step = [0], max(1, round(problem.smoothness))
        if problem.learning != "none":
            peak = np.abs(problem.kernel).argmax()
            delays += [delay for delay in (step, -step) if 0 <= peak + delay < len(problem.kernel)]
        self.starts = [Starts(problem, delay) for delay in delays]

    def run(self) -> tuple[Parameters, FitRecord]:
        entrants = self._restarts()
        best = self._race(entrants)
        firsts = np.array([next(iter(entrant.scores.values())) for entrant in entrants])
        best = self._regroup(self._colour(best))
        # Sooner, the response would bend to explain drifts and wrong states.
        best.restart.learning = self.problem.learning
        best = self._untie(best)
        converged = self._converge(best)
        marks, scores = np.array(list(best.scores)), np.array(list(best.scores.values()))
        return fix_scale(self.problem, best.average), FitRecord(
            converged, marks, scores, firsts, None
        )

    def _restarts(self) -> list[Entrant]:
        entrants = []
        for i in range(self.schedule.n_restarts):
            number, which = divmod(i, len(self.starts))
            starts, covariance = self.starts[which], self.problem.covariance
            rng = next(self.generators)
            if covariance == "auto":
                covariance = "full" if KINDS[number % len(KINDS)] == "covariance" else "tied"
            start = starts.start(starts.labels(number, rng))
            entrants.append(Entrant(Restart(self.problem, start, covariance, rng), starts))
        return entrants

    def _round(self, entrants: Sequence[Entrant], length: int = ROUND) -> None:
        """Iterates, and scores the average of the last half, which has less of the draws' noise."""
        counts = {entrant: min(length, self._left(entrant)) for entrant in entrants}
        for done in range(max(counts.values())):
            live = [entrant for entrant in entrants if done < counts[entrant]]
            results = self.workers.map(expect, [entrant.restart.job() for entrant in live])
            for entrant, result in zip(live, results, strict=True):
                entrant.restart.maximise(result)
                entrant.add_to_average(done - counts[entrant] // 2)
            self.tick()
        if moved := [entrant for entrant in entrants if counts[entrant]]:
            scores = self.workers.map(rough_scores, [(e.average, e.restart.chains) for e in moved])
            for entrant, of_runs in zip(moved, scores, strict=True):
                entrant.scores[entrant.restart.iterations] = sum(of_runs)

    def _left(self, entrant: Entrant) -> int:
        return self.schedule.max_iter - entrant.restart.iterations

    def _race(self, live: list[Entrant]) -> Entrant:
        """The best third survive each round."""
        while True:
            self._round(live)
            live = sorted(live, key=lambda entrant: -entrant.merit)[: -(-len(live) // 3)]
            if len(live) == 1:
                return live[0]

    def _colour(self, white: Entrant) -> Entrant:
        """Drifts take up the states of a fit with white noise, so the restarts race again."""
        if not (self.problem.noise_order and self._left(white)):
            return white
        coloured = white.copy()
        coloured.restart.begin_colour()
        self._round([white, coloured], 2 * ROUND)
        if coloured.merit < white.merit:
            return white
        rivals = self._restarts()
        for rival in rivals:
            rival.restart.take_noise(coloured.restart)
        # The newcomers have had fewer iterations, so their best gets time to catch up.
        finalists = coloured, self._race(rivals)
        self._round(finalists, 2 * ROUND)
        return max(finalists, key=lambda entrant: entrant.merit)

    def _regroup(self, best: Entrant) -> Entrant:
        """Split and merge, after Ueda and others, for as long as it gains."""
        K, count = self.problem.n_states, 2 * self.schedule.n_restarts // 3
        for _ in range(K if K > 1 and count else 0):
            rival = self._race(self._regrouped(best, count))
            if rival.merit < best.merit + 2 * self.least_gain:
                break
            best = rival
        return best

    def _regrouped(self, best: Entrant, count: int) -> list[Entrant]:
        """The two closest states merge, and the one freed shares a large state's frames."""
        K, starts, drawn = self.problem.n_states, best.starts, best.restart.labels()
        labels = np.concatenate([drawn[i] for i in starts.chosen]).astype(np.intp)
        rarity = 1 / (np.bincount(labels, minlength=K) + 1)
        losses = state_distances(best.average, best.average) / np.add.outer(rarity, rarity)
        np.fill_diagonal(losses, np.inf)
        kept, freed = divmod(int(losses.argmin()), K)
        labels[labels == freed] = kept
        largest = np.argsort(-np.bincount(labels, minlength=K), kind="stable")[: K - 1]
        rivals, splits = [], itertools.cycle(itertools.product(largest, SPLITS))
        for state, kind in itertools.islice(splits, count):
            rng = next(self.generators)
            start = starts.start(np.where(starts.split(labels, state, kind, rng), freed, labels))
            restart = Restart(self.problem, start, best.restart.covariance, rng)
            if best.restart.colour:
                restart.take_noise(best.restart)
            rivals.append(Entrant(restart, starts))
        return rivals

    def _untie(self, best: Entrant) -> Entrant:
        may = self.problem.covariance == "auto" and best.restart.covariance == "tied"
        if not (may and self.problem.n_states > 1 and self._left(best)):
            return best
        untied = best.copy()
        untied.restart.covariance = "full"
        return self._race([best, untied])

    def _converge(self, best: Entrant) -> bool:
        """Whether a round gains too little. The last one counts, unless learning has just begun."""
        length, learning = float(ROUND), self.problem.learning != "none"
        if not learning and best.has_settled(self.least_gain):
            return True
        while self._left(best):
            length *= GROWTH
            self._round([best], int(length))
            if best.has_settled(self.least_gain):
                return True
        return False
