"""Penalised least squares, on all the folds and on all but each."""

from typing import NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._learning.basis import Basis
from gaussprop.dynamics._learning.steps import Steps


class Fit(NamedTuple):
    """Weights (G, K) from all the steps, and (folds, G, K) from all but those of each fold."""

    basis: Basis
    weights: FloatArray
    held_out: FloatArray


class NormalEquations:
    """J'J and J'e of each fold, for errors e whose slope by the P flattened weights is J."""

    def __init__(self, folds: int, weights: FloatArray) -> None:
        self.weights = weights
        self.grams = np.zeros((folds, weights.size, weights.size))
        self.gradients = np.zeros((folds, weights.size))

    def add(self, fold: int, slope: FloatArray, errors: FloatArray) -> None:
        self.grams[fold] += slope.T @ slope
        self.gradients[fold] += errors @ slope

    def solve(self, precision: FloatArray, without: int | None = None) -> FloatArray:
        """The weights after a Gauss-Newton step, under a prior that is centred at zero."""
        used = np.arange(len(self.grams)) != without
        gradient = self.gradients[used].sum(0) + (precision * self.weights).ravel()
        step = solve_scaled(self.grams[used].sum(0) + np.diag(precision.ravel()), gradient)
        return self.weights - step.reshape(self.weights.shape)

    def fit(self, basis: Basis, precision: FloatArray, weights: FloatArray) -> Fit:
        """`weights` as a fit. One step from where the equations were taken leaves each fold out."""
        held_out = [self.solve(precision, fold) for fold in range(len(self.grams))]
        return Fit(basis, weights, np.array(held_out))


def solve_scaled(matrix: FloatArray, right: FloatArray) -> FloatArray:
    """Solves a positive definite system whose unknowns may have any units."""
    unit = np.sqrt(np.diag(matrix))
    return np.asarray(
        (np.linalg.solve(matrix / unit / unit[:, None], (right.T / unit).T).T / unit).T
    )


class OneStep:
    """Regression of each step's change on a basis, which takes the steps as independent."""

    def __init__(self, steps: Steps, basis: Basis, targets: FloatArray) -> None:
        self.basis, (G, K) = basis, basis.shape
        self.grams, self.sums = np.zeros((steps.folds, G, K, K)), np.zeros((steps.folds, G, K))
        noise = basis.kernel.noise_std[:, None]
        for fold in range(steps.folds):
            rows = steps.fold == fold
            design = basis.design(steps.features(steps.inputs[rows])) / noise[..., None]
            self.grams[fold] = design.swapaxes(1, 2) @ design
            self.sums[fold] = np.einsum("enk,en->ek", design, targets[rows].T / noise)

    def fit(self, precision: FloatArray) -> Fit:
        """A weight whose precision is infinite stays zero."""
        found = [self._solve(precision, fold) for fold in [None, *range(len(self.grams))]]
        return Fit(self.basis, found[0], np.array(found[1:]))

    def roots(self, without: int | None = None) -> FloatArray:
        """(G, m, m): a root of the posterior covariance of the kernels' weights, on their own."""
        first = self.basis.linear.stop
        gram = self.grams[np.arange(len(self.grams)) != without, :, first:, first:].sum(0)
        values, vectors = np.linalg.eigh(gram)
        return np.asarray(vectors / np.sqrt(1 + np.maximum(values, 0))[:, None])

    def _solve(self, precision: FloatArray, without: int | None) -> FloatArray:
        used = np.arange(len(self.grams)) != without
        grams, sums, weights = self.grams[used].sum(0), self.sums[used].sum(0), 0 * self.sums[0]
        for e, free in enumerate(np.isfinite(precision)):
            matrix = grams[e][np.ix_(free, free)] + np.diag(precision[e, free])
            weights[e, free] = solve_scaled(matrix, sums[e, free])
        return np.asarray(weights)
