"""Starts for EM: hidden Markov models that are fitted to the deconvolved runs."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.switching._deconvolution import Deconvolution
from gaussprop.switching._em import EM, activity_covs
from gaussprop.switching._hmm import (
    NO_LABELS,
    Indices,
    Observations,
    forward_backward,
    moments,
    shrunk_covariances,
)
from gaussprop.switching._transitions import prior_counts
from gaussprop.switching._workers import on_threads

# The search needs no more observations than this.
MOST_OBSERVATIONS = 15_000
# A random start holds each state for this many independent observations.
BLOCK_LENGTH = 8
# The better half of the restarts go on after each round of this many iterations.
ROUND = 10
# While searching, a state's covariance has this many frames for each component at the average.
COVARIANCE_PRIOR = 1.0
# States that differ in covariance are sought in this many components for each, and one more.
COMPONENTS_PER_STATE = 2
# The points that k-means++ tries for each centre, and the iterations of Lloyd's method.
K_MEANS_CANDIDATES, K_MEANS_ITERATIONS = 4, 10


class Restart(NamedTuple):
    """A hidden Markov model of the leading components."""

    means: FloatArray
    covs: FloatArray
    pairs: FloatArray
    """(K, K): the expected transitions."""
    state_probs: FloatArray
    log_likelihood: float = -np.inf


def k_means(points: FloatArray, K: int, rng: np.random.Generator) -> Any:
    """The clusters that Lloyd's method reaches from greedy k-means++."""
    norms = np.sum(points**2, axis=1)[:, None]

    def distances(centres: FloatArray) -> Any:
        return norms + np.sum(centres**2, axis=1) - 2 * points @ centres.T

    centres = points[rng.integers(len(points))][None]
    for _ in range(K - 1):
        nearest = np.maximum(distances(centres).min(axis=1), np.finfo(float).eps)
        tries = points[rng.choice(len(points), K_MEANS_CANDIDATES, p=nearest / nearest.sum())]
        costs = np.minimum(nearest[:, None], distances(tries)).sum(axis=0)
        centres = np.vstack([centres, tries[costs.argmin()]])
    for _ in range(K_MEANS_ITERATIONS):
        members = np.eye(K)[distances(centres).argmin(axis=1)]
        centres = members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    return distances(centres).argmin(axis=1)


class Search:
    """Looks for states in what a one-state model deconvolves. The runs are laid end to end."""

    def __init__(self, one_state: EM, threads: int) -> None:
        self.one_state, self.threads = one_state, threads
        self.problem = problem = one_state.problem
        self.view = view = Deconvolution(one_state.parameters, problem.nuisance)
        every = -(-problem.n_frames // (view.step * MOST_OBSERVATIONS))
        self.chosen = [i for i, run in enumerate(problem.runs) if i % every == 0 or len(run.labels)]
        parts, start = [], 0
        for run in (problem.runs[i] for i in self.chosen):
            probs = np.ones((len(run.y), 1))
            spectrum = view.spectrum(run, view.residuals(run, probs)[0])
            frames, weights, gaps = view.observe(run, probs, spectrum)
            labels = run.labels if len(run.labels) else np.full(len(probs), -1)
            tables = np.arange(len(probs)).clip(max=1)
            parts.append((tables, start + frames, gaps, weights, labels))
            start += len(probs)
        self.observations = Observations(*map(np.concatenate, zip(*parts, strict=True)))
        self.scales = np.sqrt(view.average_variances)
        self.points = self.observations.points / self.scales
        self.labels = self.observations.labels
        self.is_supervised = bool(np.isin(range(problem.n_states), self.labels).all())
        if not problem.has_labels:
            self.observations = self.observations._replace(labels=NO_LABELS)

    def by_means(self, n_restarts: int, covariance: str, rng: np.random.Generator) -> list[EM]:
        """Starts for states that differ in their means, from a third of the restarts.

        They do not compete here. A hidden Markov model ignores that noise is correlated, so it
        would favour the states that follow slow noise.
        """
        D, count = self.problem.n_features, -(-n_restarts // 3)
        states = [self.clusters(rng, i) for i in range(1 if self.is_supervised else count)]
        tasks = [partial(self.advance, self.begin(self.members(s), D, True), True) for s in states]
        return [self.hand_over(restart, covariance) for restart in on_threads(tasks, self.threads)]

    def by_covariances(self, n_restarts: int, covariance: str, rng: np.random.Generator) -> EM:
        """The best start for states that differ in covariance, in the leading components.

        In all components, a random start would fit its own frames too well to leave them.
        """
        D = min(self.problem.n_features, COMPONENTS_PER_STATE * (self.problem.n_states + 1))
        states = [self.random_blocks(rng) for _ in range(1 if self.is_supervised else n_restarts)]
        restarts = [self.begin(self.members(s), D, tied=False) for s in states]
        return self.hand_over(self.compete(restarts), covariance)

    def by_frames(self, covariance: str, rng: np.random.Generator) -> EM:
        """A start for the sampler, in which each frame takes the nearest state, however briefly."""
        probs = self.members(self.clusters(rng, 3))
        restart = self.begin(probs, self.problem.n_features, tied=True)
        return self.hand_over(restart._replace(pairs=probs[:-1].T @ probs[1:]), covariance)

    def random_blocks(self, rng: np.random.Generator) -> Indices:
        """A state for each frame, at random but in blocks, as states last."""
        T, length = len(self.labels), round(BLOCK_LENGTH / self.view.weight)
        return np.repeat(rng.integers(self.problem.n_states, size=T // length + 1), length)[:T]

    def clusters(self, rng: np.random.Generator, number: int) -> Any:
        """A state for each frame, by k-means. Successive numbers measure distance differently."""
        points, frames = self.points, self.observations.frames
        if number == 1 and self.problem.regression is not None:
            stimuli: Any = [self.problem.runs[i].stimulus for i in self.chosen]
            stimulus = np.vstack(stimuli)[frames]
            regression = self.problem.regression
            standard = np.nan_to_num((stimulus - regression.mean) / regression.scale)
            points = standard @ np.linalg.lstsq(standard, points, rcond=None)[0] + points / 10
        elif number % 2:
            points = points * np.sqrt(self.view.variances / (self.view.variances[0] or 1))
        else:
            # States last, so they lie along the directions that change slowly.
            lag = round(1 / (self.view.weight * self.view.step))
            products = points[lag:].T @ points[:-lag] / (len(points) or 1)
            values, axes = np.linalg.eigh(products + products.T)
            points = points @ (axes * values.clip(0.05))
        if not len(points):
            return self.random_blocks(rng)
        found = k_means(points, self.problem.n_states, rng)
        return found[np.searchsorted(frames, range(len(self.labels))).clip(max=len(found) - 1)]

    def members(self, states: Indices) -> Any:
        """(T, K): a start's weights. A state that has labelled frames starts from those alone."""
        members = np.eye(self.problem.n_states)[states]
        known = self.labels >= 0
        members[:, self.labels[known]] = members[known] = 0
        members[known, self.labels[known]] = 1
        return members

    def _sums(self, probs: FloatArray, n_components: int) -> tuple[Any, Any, Any]:
        """The counts, means and scatter of the states."""
        points = self.points[:, :n_components]
        weights = (probs[self.observations.frames] * self.observations.weights[:, None]).T
        counts, sums = weights.sum(axis=1), weights @ points
        squares = np.array([points.T * w @ points for w in weights])
        return counts, *moments(np.zeros_like(sums), counts, sums, squares)

    def _covs(self, scatter: FloatArray, counts: FloatArray, tied: bool) -> Any:
        D = scatter.shape[1]
        pooled = (scatter.sum(axis=0) + np.eye(D)) / (counts.sum() + 1)
        if tied:
            return np.broadcast_to(pooled, scatter.shape)
        prior = COVARIANCE_PRIOR * D
        return (scatter + prior * pooled) / (counts + prior)[:, None, None]

    def begin(self, probs: FloatArray, n_components: int, tied: bool) -> Restart:
        """The model that these weights suggest, with states that last."""
        counts, means, scatter = self._sums(probs, n_components)
        covs = self._covs(scatter, counts, tied)
        K, length = len(counts), BLOCK_LENGTH / self.view.weight
        pairs = (np.eye(K) * (length - 1) + 1 / K) * len(probs) / (K * length)
        return Restart(means * tied, covs, pairs, probs)

    def advance(self, restart: Restart, tied: bool) -> Restart:
        """A round of EM. Unless the covariances are `tied`, the means stay at zero."""
        means, covs, pairs, *_ = restart
        K, D = means.shape
        observations = self.observations._replace(points=np.ascontiguousarray(self.points[:, :D]))
        for _ in range(ROUND):
            totals = pairs + prior_counts(K)
            tables = np.array([np.full((K, K), 1 / K), totals / totals.sum(axis=1)[:, None]])
            sums = forward_backward(means, covs, tables, observations)
            scatter, pairs = sums.squares, sums.pairs[1]
            if tied:
                means, scatter = moments(means, sums.counts, sums.deviations, scatter)
            covs = self._covs(scatter, sums.counts, tied)
        return Restart(means, covs, pairs, sums.state_probs, sums.log_likelihood)

    def compete(self, restarts: list[Restart]) -> Restart:
        """Successive halving, among states that differ in covariance."""
        while True:
            live = on_threads([partial(self.advance, r, False) for r in restarts], self.threads)
            live.sort(key=lambda restart: -restart.log_likelihood)
            if len(live) == 1:
                return Restart(*live[0])
            restarts = live[: len(live) // 2]

    def hand_over(self, restart: Restart, covariance: str) -> EM:
        """EM for the whole model, from the states that `restart` found in the chosen runs."""
        problem, view, K, probs = (
            self.problem,
            self.view,
            self.problem.n_states,
            restart.state_probs,
        )
        counts, means, scatter = self._sums(probs, problem.n_features)
        covs = self._covs(scatter, counts, tied=True)
        if covariance != "tied":
            covs = shrunk_covariances(scatter, counts, covs[0])
        covs = (
            covs * np.outer(self.scales, self.scales) - np.diag(view.noise_variances)
        ) / view.blur
        totals, old = restart.pairs + prior_counts(K), view.parameters
        weights = old.stimulus_weights
        parameters = old._replace(
            means=old.means + (means * self.scales) @ view.to_activity.T,
            covs=activity_covs(view, covs, covariance),
            transition_logits=np.log(totals / totals.sum(axis=1)[:, None]),
            stimulus_weights=None if weights is None else np.zeros((len(weights), K, K)),
            initial=np.full(K, 1 / K),
        )
        shares = (counts + 1) / (counts.sum() + K)
        every = [np.tile(shares, (len(run.y), 1)) for run in problem.runs]
        cuts = np.cumsum([len(every[i]) for i in self.chosen])[:-1]
        for i, part in zip(self.chosen, np.split(probs, cuts), strict=True):
            every[i] = part
        return EM(problem, parameters, every, covariance, self.one_state.delays)
