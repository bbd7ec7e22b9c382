"""Predictions over windows of many steps, and training on their errors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._learning.basis import Basis, Step
from gaussprop.dynamics._learning.least_squares import Fit, NormalEquations
from gaussprop.dynamics._learning.sensors import BLOCK_NUMBERS, Starts
from gaussprop.dynamics._learning.steps import Indices, Mask, Steps

# Windows start at every row, or as much less often as leaves about this many. They always overlap
# or touch, unless there would be more than the second number.
WINDOWS, MOST_WINDOWS = 200, 1000
# An error is cut off at this many times the state's range, before it can overflow.
DIVERGED = 10.0
# Gauss-Newton takes at most so many steps, halves each at most so often, and stops when one gains
# less than this share of the loss.
ITERATIONS, HALVINGS, LEAST_GAIN = 6, 4, 0.02


class Candidate(NamedTuple):
    fit: Fit
    # (H, E): the mean squares of its held-out errors.
    variance: FloatArray

    def error_ratio(self, other: "Candidate") -> float:
        """The geometric mean, over steps and states, of its RMS error over the other's."""
        return float(np.exp(0.5 * np.mean(np.log(self.variance / other.variance))))


class Windows:
    """W stretches of up to H steps, each within one fold and predicted from its first state."""

    def __init__(self, steps: Steps, starts: Starts, horizon: int) -> None:
        self.steps, self.starts, remaining = steps, starts, steps.remaining
        self.horizon = min(horizon, int(remaining.max()))
        stride = max(min(round(len(steps) / WINDOWS), self.horizon), len(steps) // MOST_WINDOWS, 1)
        self.first = np.arange(0, len(steps), stride)
        # (H, W): whether a window has that step.
        self.used: Mask = np.arange(len(steps))[: self.horizon, None] < remaining[self.first]
        self.used = self.used[self.used.any(axis=1)]
        self.horizon, self.fold = len(self.used), steps.fold[self.first]
        # (H, W): the row of each step. A window that has ended stays at its first.
        self.rows = self.first + np.arange(self.horizon)[:, None] * self.used
        # The share of an independent observation that each error counts for.
        self.share = min(stride / self.horizon, 1)
        self.limit = DIVERGED * np.ptp(steps.states, axis=0) + np.abs(steps.changes).max(axis=0)

    def blocks(self, numbers: int, fold: int | None = None) -> Iterator[Indices]:
        """The windows of a fold, or all of them, a few at a time if each needs many `numbers`."""
        own = np.flatnonzero((self.fold == fold) | (fold is None))
        size = max(BLOCK_NUMBERS // numbers, 1)
        return (own[k : k + size] for k in range(0, len(own), size))

    def simulate(
        self, basis: Basis, weights: FloatArray, which: Indices
    ) -> Iterator[tuple[FloatArray, Step]]:
        """For each step of `which` windows, the inputs and the result. Ended windows give zeros."""
        errors = self.starts.offsets[self.first[which]]
        for used, rows in zip(self.used[:, which], self.rows[:, which], strict=True):
            inputs = self.steps.inputs_with(errors, rows)
            errors, slope, design = basis.step(self.steps, weights, rows, errors)
            errors = self._limited(errors, used)
            live = used & np.all(np.abs(errors) < self.limit + (self.limit == 0), axis=1)
            slope[~live] = design[:, ~live] = 0
            yield inputs, Step(errors, slope, design)

    def errors(self, basis: Basis, weights: FloatArray) -> FloatArray:
        """(H, W, E), under these weights (G, K) or under those (folds, G, K) of each fold."""
        found = np.zeros((*self.used.shape, self.steps.changes.shape[1]))
        of_folds = basis.unwhitened(np.broadcast_to(weights, (self.steps.folds, *basis.shape)))
        for which in self.blocks(of_folds[0].size):
            own, errors = of_folds[self.fold[which]], self.starts.offsets[self.first[which]]
            for h, rows in enumerate(self.rows[:, which]):
                errors = basis.next_errors(self.steps, own, rows, errors)
                found[h, which] = errors = self._limited(errors, self.used[h, which])
        return found

    def _limited(self, errors: FloatArray, used: Mask) -> FloatArray:
        return np.asarray(np.clip(errors, -self.limit, self.limit) * used[:, None])

    def judge(self, fit: Fit) -> Candidate:
        """The fit with its errors where each window's fold was left out."""
        squares = np.square(self.errors(fit.basis, fit.held_out))
        variance = squares.sum(axis=1) / self.used.sum(axis=1)[:, None]
        return Candidate(fit, variance + self.steps.rounding)

    def train(
        self, basis: Basis, precision: FloatArray, weights: FloatArray, variance: FloatArray
    ) -> Fit:
        """Minimises the squared errors over `variance` (H, E), by Gauss-Newton from `weights`."""
        scale = np.sqrt(self.share / variance)

        def loss(at: FloatArray) -> float:
            errors = self.errors(basis, at) * scale[:, None]
            return float(np.square(errors).sum() + np.sum(precision * at**2))

        least = loss(weights)
        for _ in range(ITERATIONS):
            equations = self._linearise(basis, weights, scale)
            direction, before = equations.solve(precision) - weights, least
            for halving in range(HALVINGS):
                if (found := loss(trial := weights + direction / 2**halving)) < least:
                    weights, least = trial, found
                    break
            if before - least < LEAST_GAIN * before:
                break
        return equations.fit(basis, precision, weights)

    def _linearise(self, basis: Basis, weights: FloatArray, scale: FloatArray) -> NormalEquations:
        equations, (G, K), E = (
            NormalEquations(self.steps.folds, weights),
            basis.shape,
            len(scale[0]),
        )
        for which in self.blocks(self.horizon * E * G * K):
            slopes = np.empty((len(which), self.horizon, E, G * K))
            errors, by_weights = np.empty(slopes.shape[:3]), np.zeros((len(which), E, G * K))
            for h, (_, step) in enumerate(self.simulate(basis, weights, which)):
                by_weights = advanced(by_weights, step, self.steps)
                np.multiply(by_weights, scale[h, :, None], out=slopes[:, h])
                errors[:, h] = step.errors * scale[h]
            # Each fold's windows follow one another.
            folds, firsts = np.unique(self.fold[which], return_index=True)
            parts = (np.split(each, firsts[1:]) for each in (slopes, errors))
            for fold, own_slopes, own_errors in zip(folds, *parts, strict=True):
                equations.add(fold, own_slopes.reshape(-1, G * K), own_errors.ravel())
        return equations


def advanced(by_weights: FloatArray, step: Step, steps: Steps) -> FloatArray:
    """The slopes (W, E, G K) of the states by the weights, one step on."""
    after, K = step.slope @ by_weights, step.design.shape[2]
    for k, e in enumerate(steps.outputs):
        after[:, e, k * K : (k + 1) * K] += step.design[k]
    return after
