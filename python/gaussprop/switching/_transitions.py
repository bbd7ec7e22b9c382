"""Estimates of the transitions, and of unknown stimuli."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop.switching._preparation import FLAT
from gaussprop.switching._results import Parameters

# An unknown stimulus costs a table of transitions for each typical one.
MOST_TYPICAL = 128
# The next iteration goes on from these steps, so they need not converge.
NEWTON_STEPS = 8
# The intercepts' ridge only fixes the constant that a softmax ignores.
INTERCEPT_RIDGE = 1e-9
# The most that one step may move a logit, as the curvature holds only nearby.
LONGEST_STEP = 1.5
# In this many frames a run has forgotten its first state.
LONG_RUN = 512


def prior_counts(n_states: int) -> FloatArray:
    """The Dirichlet prior of (S15): each state stayed once, and once went anywhere."""
    return np.eye(n_states) + 1 / n_states


def _softmax(logits: FloatArray) -> Any:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _tables(parameters: Parameters, rows: FloatArray) -> Any:
    """(M, K, K): the probabilities of (S1) under each known stimulus."""
    assert parameters.stimulus_weights is not None
    effects = np.tensordot(rows, parameters.stimulus_weights, 1)
    return _softmax(parameters.transition_logits + effects)


def _candidates(parameters: Parameters, row: FloatArray) -> Any:
    """(M, S): what a row with NaN may be."""
    assert parameters.typical_stimuli is not None
    return np.where(np.isnan(row), parameters.typical_stimuli, row)


def _unknown_posterior(parameters: Parameters, row: FloatArray) -> tuple[FloatArray, FloatArray]:
    """What a row with NaN may be, (M, S), and how likely each is given a transition, (M, K, K)."""
    candidates = _candidates(parameters, row)
    probs = _tables(parameters, candidates) + np.finfo(float).tiny
    return candidates, probs / probs.sum(axis=0)


def transition_tables(
    parameters: Parameters, stimulus: FloatArray | None, n_frames: int
) -> tuple[FloatArray, NDArray[np.intp]]:
    """A run's distinct matrices of transition probabilities, and which leads into each frame.

    The first matrix leads into the first frame, so each of its rows is `initial`.
    """
    if stimulus is None:
        tables, which = (
            _softmax(parameters.transition_logits)[None],
            np.zeros(n_frames - 1, np.intp),
        )
    else:
        rows, which = _distinct(stimulus[1:])
        tables = _tables(parameters, np.nan_to_num(rows))
        for i in np.flatnonzero(np.isnan(rows).any(axis=1)):
            tables[i] = _tables(parameters, _candidates(parameters, rows[i])).mean(axis=0)
    first = np.tile(parameters.initial, (1, len(parameters.initial), 1))
    return np.concatenate([first, tables]), np.append(0, which + 1)


def typical_table(parameters: Parameters) -> Any:
    """The transition probabilities, averaged over typical stimuli."""
    if parameters.typical_stimuli is None:
        return _softmax(parameters.transition_logits)
    return _tables(parameters, parameters.typical_stimuli).mean(axis=0)


def occupancy(parameters: Parameters) -> Any:
    """About how much of a long run each state takes."""
    return parameters.initial @ np.linalg.matrix_power(typical_table(parameters), LONG_RUN)


def _distinct(rows: FloatArray) -> tuple[FloatArray, NDArray[np.intp]]:
    """The distinct rows, with NaN equal to itself, and which of them each row is."""
    marked, which = np.unique(np.where(np.isnan(rows), np.inf, rows), axis=0, return_inverse=True)
    return np.where(np.isinf(marked), np.nan, marked), which.ravel()


def estimate_stimulus(
    parameters: Parameters, pairs: FloatArray, stimulus: FloatArray
) -> FloatArray:
    """As `SwitchingModel.estimate_stimulus`. The first frame has no transition to go by."""
    rows, which = _distinct(stimulus)
    estimate = stimulus.copy()
    for number in np.flatnonzero(np.isnan(rows).any(axis=1)):
        candidates, shares = _unknown_posterior(parameters, rows[number])
        frames = np.flatnonzero(which[1:] == number)
        estimate[frames + 1] = np.tensordot(pairs[frames], shares, ((1, 2), (1, 2))) @ candidates
        if which[0] == number:
            estimate[0] = candidates.mean(axis=0)
    return np.where(np.isnan(stimulus), estimate, stimulus)


class StimulusRegression:
    """The multinomial regression of each transition on its stimulus, with a ridge (S16).

    It works on standardised stimuli, so that their units do not matter.
    """

    def __init__(self, stimuli: Sequence[FloatArray]) -> None:
        every = np.concatenate(stimuli)
        if (never := np.flatnonzero(np.isnan(every).all(axis=0))).size:
            raise ValueError(f"column {never[0]} of stimulus is NaN in every frame of every run")
        self.mean, spread = np.nanmean(every, axis=0), np.nanstd(every, axis=0)
        self.scale = np.where(spread > FLAT * np.abs(self.mean), spread, np.inf)
        self.rows, self.which = _distinct(np.concatenate([_distinct(s[1:])[0] for s in stimuli]))
        self.unknown: Any = np.isnan(self.rows).any(axis=1)

        known = every[~np.isnan(every).any(axis=1)]
        pool = known if len(known) else np.where(np.isnan(every), self.mean, every)
        count = min(MOST_TYPICAL, len(pool))
        evenly = ((np.arange(count) + 0.5) * len(pool) / count).astype(int)
        self.typical: FloatArray = pool[np.lexsort(pool.T)[evenly]]

    def update(
        self, parameters: Parameters, pairs: FloatArray, ridge: float
    ) -> tuple[FloatArray, FloatArray, float]:
        """Better logits and weights and the evidence's ridge.

        `pairs` joins each run's expected transitions under its `transition_tables`, but the first.
        """
        assert parameters.stimulus_weights is not None
        weights, varies = parameters.stimulus_weights, np.isfinite(self.scale)
        at_mean = parameters.transition_logits + np.tensordot(self.mean, weights, 1)
        standard = weights * np.where(varies, self.scale, 0)[:, None, None]
        theta = np.concatenate([at_mean[None], standard])
        origins, stimuli, counts = self._count_transitions(parameters, pairs)
        design = np.column_stack([np.ones(len(origins)), (stimuli - self.mean) / self.scale])
        effective_parameters = sum(
            _newton_update(design[origins == i], counts[origins == i], theta[:, i], ridge)
            for i in range(len(at_mean))
        )
        weights = theta[1:] / self.scale[:, None, None]
        # MacKay's fixed point.
        best_ridge = (effective_parameters + 1) / (np.sum(theta[1:] ** 2) + 1)
        return theta[0] - np.tensordot(self.mean, weights, 1), weights, float(best_ridge)

    def _count_transitions(self, parameters: Parameters, pairs: FloatArray) -> list[Any]:
        """For each state and stimulus that came together: the two, and the next state's counts."""
        K = len(parameters.means)
        totals = np.zeros((len(self.rows), K, K))
        np.add.at(totals, self.which, pairs)
        rows, origins = np.nonzero(totals.any(axis=2))
        counts = totals[rows, origins]
        known = ~self.unknown[rows]
        parts = [
            (np.arange(K), np.tile(self.mean, (K, 1)), prior_counts(K)),
            (origins[known], self.rows[rows[known]], counts[known]),
        ]
        for number in np.flatnonzero(self.unknown):
            candidates, shares = _unknown_posterior(parameters, self.rows[number])
            own = rows == number
            for i, seen in zip(origins[own], counts[own], strict=True):
                parts.append((np.full(len(candidates), i), candidates, shares[:, i] * seen))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _newton_update(
    design: FloatArray, counts: FloatArray, theta: FloatArray, ridge: float
) -> float:
    """Moves one origin's coefficients, (1 + S, K), uphill. Returns how many the data determine.

    Twice the Hessian's diagonal blocks bound it, so each destination takes half a Newton step.
    """
    penalty = np.concatenate([[INTERCEPT_RIDGE], np.full(len(theta) - 1, ridge)])
    totals = counts.sum(axis=1, keepdims=True)
    for _ in range(NEWTON_STEPS):
        probs = _softmax(design @ theta)
        curvature = design.T * (totals * probs * (1 - probs)).T[:, None, :] @ design
        inverse = np.linalg.inv(curvature + np.diag(penalty))
        gradient = design.T @ (counts - totals * probs) - penalty[:, None] * theta
        step = 0.5 * np.einsum("kab,bk->ak", inverse, gradient)
        theta += step / np.maximum(1, np.abs(design @ step).max(axis=0) / LONGEST_STEP)
    theta -= theta.mean(axis=1, keepdims=True)
    return float(np.sum(1 - ridge * np.einsum("kaa->ka", inverse)[:, 1:]))
