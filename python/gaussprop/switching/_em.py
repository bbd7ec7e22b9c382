"""EM: each run's statistics, and the parameters that their sums give."""

import copy
from typing import Any, NamedTuple

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.switching._baseline import first_frames, follow_rise
from gaussprop.switching._deconvolution import Deconvolution, Recording
from gaussprop.switching._hmm import (
    NO_LABELS,
    moments,
    scatter_about,
    shrunk_covariances,
    shrunk_means,
)
from gaussprop.switching._problem import Problem
from gaussprop.switching._response import ResponseStep
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import delayed, expected_frames, shifted
from gaussprop.switching._spectra import (
    Periodogram,
    WhittleStep,
    component_spectra,
    nearest_covariances,
    noise_autocorrelation,
)
from gaussprop.switching._transitions import prior_counts
from gaussprop.switching._workers import Workers

# The parameters move little in an iteration, so a chain that carries on needs few sweeps.
SWEEPS = 4
# In units of the noise, the activity keeps this variance in every direction.
LEAST_ACTIVITY = 1e-3
# EM has converged once this many iterations together gain too little. Its approximate E-step does
# not promise a gain at each.
PATIENCE = 2
# This share of EM's own curvature bounds Newton's step, where a mean is left out with the baseline.
EM_SHARE = 0.2
# A response may be moved past either end for as long as it keeps this share of its norm.
LEAST_KEPT_NORM = 0.7


class Statistics(NamedTuple):
    """Sums over a run, in the components of a `Deconvolution`. Those of several runs add."""

    log_likelihood: float
    counts: FloatArray
    """(K,): with `deviations` and `squares`, as in `HmmStatistics`."""
    deviations: FloatArray
    squares: FloatArray
    uncertainty: FloatArray
    """(K, K): the posterior covariance of the states' indicators, summed over frames."""
    frames: FloatArray
    """(K,): the frames in each state. Like the fields beside it, it predates the update."""
    first_frames: FloatArray
    periodogram: Periodogram


def _add(first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return type(first)(*map(_add, first, second))
    return first + second


def e_step(
    view: Deconvolution, run: Recording, own: tuple[FloatArray, int | None]
) -> tuple[Statistics, FloatArray, FloatArray]:
    """A run's statistics, its new state probabilities, and its expected transitions by table.

    `own` holds the previous probabilities, and a seed if the sampler is to draw the states.
    """
    (probs, seed), parameters = own, view.parameters
    if probs.shape[1] == 1:
        run = run._replace(labels=NO_LABELS)
    if seed is not None:
        y = expected_frames(parameters, probs) + view.residuals(run, probs)[0]
        y[np.isnan(run.y).all(axis=1)] = np.nan
        path = _core.switching.draw_paths(
            parameters, y, run.stimulus, probs.argmax(axis=1), SWEEPS, seed
        )[0]
        run, probs = run._replace(labels=path), np.eye(probs.shape[1])[path]
    residuals, _ = view.residuals(run, probs)
    spectrum = view.spectrum(run, residuals)
    states = view.update(run, probs, spectrum)
    L = len(parameters.response)
    statistics = Statistics(
        states.log_likelihood,
        states.counts,
        states.deviations,
        states.squares,
        np.diag(probs.sum(axis=0)) - probs.T @ probs,
        probs.sum(axis=0),
        first_frames(np.where(np.isnan(run.y[:L]), np.nan, residuals[:L]), L),
        Periodogram.of(spectrum, probs),
    )
    return statistics, states.state_probs, states.pairs


def activity_covs(view: Deconvolution, covs: FloatArray, covariance: str) -> Any:
    """The nearest valid covariances in the activity's units, from estimates in components."""
    identity = np.eye(len(view.variances))
    covs = nearest_covariances(view, covs) + LEAST_ACTIVITY * identity
    covs = view.to_activity @ covs @ view.to_activity.T
    return covs * identity if covariance == "diag" else (covs + covs.swapaxes(1, 2)) / 2


def _newton_steps(
    view: Deconvolution, steps: FloatArray, sums: Statistics, bins: Periodogram
) -> Any:
    """EM's `steps` for the means, lengthened as far as the filter hides slow changes."""
    D = len(view.variances)
    gains = bins.power[:, None] / component_spectra(view, bins) / view.precision
    information = np.tensordot(gains.T, bins.products[:, D:, D:].real, 1) + sums.uncertainty
    complete = sums.counts / view.weight + 1
    curvature = (1 - EM_SHARE) * information + EM_SHARE * np.diag(complete) + np.eye(len(complete))
    curvature += np.diag(np.maximum(complete - sums.frames, 0))
    return np.linalg.solve(curvature, (complete * steps.T)[:, :, None])[:, :, 0].T


class EM:
    """One sequence of iterations."""

    def __init__(
        self,
        problem: Problem,
        parameters: Parameters,
        state_probs: list[FloatArray],
        covariance: str,
        delays: FloatArray | None = None,
    ) -> None:
        self.problem, self.parameters, self.state_probs = problem, parameters, state_probs
        self.covariance, self.delays = covariance, delays
        self.expected_response = problem.response
        """The centre of the prior on the response, but for each feature's delay."""
        self.ridge = problem.shrinkage or 1.0
        self.noise_order = problem.noise_order
        self.log_likelihoods: list[float] = []

    def copy(self) -> "EM":
        """One that goes on from here, by itself."""
        other = copy.copy(self)
        other.log_likelihoods = self.log_likelihoods.copy()
        return other

    def with_later_response(self, frames: int) -> "EM | None":
        """A fresh start, with unlabelled states as much earlier. None if the response is lost."""
        other, responses = self.copy(), []
        for response in self.parameters.response, self.expected_response:
            moved = shifted(response, frames)
            norms, before = np.linalg.norm(moved, axis=0), np.linalg.norm(response, axis=0)
            if np.any(norms < LEAST_KEPT_NORM * before):
                return None
            responses.append(moved * (before / norms))
        other.parameters = self.parameters._replace(response=responses[0])
        other.expected_response, other.log_likelihoods = responses[1], []
        other.state_probs = [
            p if len(run.labels) else p[np.clip(np.arange(len(p)) + frames, 0, len(p) - 1)]
            for p, run in zip(self.state_probs, self.problem.runs, strict=True)
        ]
        return other

    def has_converged(self, tol: float) -> bool:
        """Whether the last iterations gained less than `tol` each, for each frame."""
        scores = self.log_likelihoods
        if len(scores) <= PATIENCE + 1:
            return False
        gain = max(scores[-PATIENCE:]) - max(scores[1:-PATIENCE])
        return gain < PATIENCE * tol * self.problem.n_frames

    def iterate(self, workers: Workers, rng: np.random.Generator | None = None) -> None:
        """An E-step and an M-step. With `rng`, the sampler draws the states."""
        view = Deconvolution(self.parameters, self.problem.nuisance)
        own = [(p, None if rng is None else int(rng.integers(2**63))) for p in self.state_probs]
        sums: Any = None
        self.state_probs, pairs = [], []
        for statistics, probs, transitions in workers.map(e_step, view, own):
            sums = statistics if sums is None else _add(sums, statistics)
            self.state_probs.append(probs)
            pairs.append(transitions)
        if rng is None:
            self.log_likelihoods.append(float(sums.log_likelihood))

        bins = sums.periodogram.averaged()
        new = self._transitions(self._response(view, bins), sums.counts, pairs)
        new = self._emissions(view, new, sums, bins)
        if not self.problem.fixed.keys() & {"means", "baseline"}:
            new = follow_rise(new, sums.first_frames)
        self.parameters = new._replace(**self.problem.fixed)

    def _emissions(
        self, view: Deconvolution, new: Parameters, sums: Statistics, bins: Periodogram
    ) -> Parameters:
        """The periodogram gives the average covariance, and the observations each state's gap."""
        problem, n = self.problem, sums.counts
        means, scatter = moments(view.means, n, sums.deviations, sums.squares)
        if "means" in problem.fixed:
            scatter = scatter_about(0 * means, n, sums.deviations, sums.squares)
        # One frame at the present value keeps this invertible, however few the frames.
        pooled = (scatter.sum(axis=0) + view.covs.mean(axis=0)) / (n.sum() + 1)
        if problem.has_noise:
            means = view.means + _newton_steps(view, means - view.means, sums, bins)
        means = shrunk_means(means, n, pooled)
        covs = pooled[None] if self.covariance == "tied" else shrunk_covariances(scatter, n, pooled)
        if problem.has_noise:
            autocorrelation = problem.fixed.get(
                "noise_autocorrelation", noise_autocorrelation(view, bins, self.noise_order)
            )
            step = WhittleStep(view, bins, autocorrelation)
            form = problem.noise_form
            noise = step.noise_cov("either" if form == "full" and self.delays is not None else form)
            noise = noise + np.maximum(problem.noise_floor - noise, 0) * np.eye(len(noise))
            if form == "scaled" and autocorrelation is None:
                noise = problem.noise_floor
            noise = problem.fixed.get("noise_cov", noise + problem.noise_floor * (form == "full"))
            # The residuals lack the part of the activity that uncertain states have absorbed.
            absorbed = view.means.T @ sums.uncertainty @ view.means / problem.n_frames
            covs = step.activity_cov(noise) + (absorbed + covs - pooled) / view.blur
            new = new._replace(
                noise_cov=(noise + noise.T) / 2, noise_autocorrelation=autocorrelation
            )
        else:
            covs = (covs - np.diag(view.noise_variances)) / view.blur
        covs = np.broadcast_to(activity_covs(view, covs, self.covariance), new.covs.shape)
        return new._replace(means=new.means + (means - view.means) @ view.to_activity.T, covs=covs)

    def _transitions(
        self, new: Parameters, counts: FloatArray, pairs: list[FloatArray]
    ) -> Parameters:
        """By counting, or by regression on the stimulus."""
        K, regression = len(counts), self.problem.regression
        first = sum(run[0, 0] for run in pairs) + K * (counts + 1) / (counts.sum() + K)
        new, later = new._replace(initial=first / first.sum()), np.vstack([p[1:] for p in pairs])
        if regression is None:
            totals = later.sum(axis=0) + prior_counts(K)
            return new._replace(transition_logits=np.log(totals / totals.sum(axis=1)[:, None]))
        if K == 1 or "stimulus_weights" in self.problem.fixed:
            return new
        logits, weights, best_ridge = regression.update(new, later, self.ridge)
        self.ridge = self.problem.shrinkage or best_ridge
        return new._replace(transition_logits=logits, stimulus_weights=weights)

    def _response(self, view: Deconvolution, bins: Periodogram) -> Parameters:
        """Features get their own delays if the data show them, or learning asks for them."""
        problem, old = self.problem, self.parameters
        if problem.learning in ("given", "delay") and not problem.finds_delays:
            return old
        step, response, expected = ResponseStep(view, bins), old.response, self.expected_response
        if problem.finds_delays:
            before = np.zeros(problem.n_features) if self.delays is None else self.delays
            delays, differ = step.delays(before, centred=True)
            self.delays = None
            if differ or problem.learning == "per_feature":
                self.delays, expected = delays, delayed(expected, delays)
                response = delayed(old.response, delays - before)
        if problem.learning == "delay":
            return old._replace(response=expected)
        # Delays and shapes would explain the same error, so they take turns.
        if len(old.means) > 1 and (problem.learning == "shared" or len(self.log_likelihoods) % 2):
            response = step.shape(expected)
        return old._replace(response=response)
