"""Choosing one output's inducing inputs: a generous pool first, and then an order to drop them in.

Everything here has signal_std = 1, and inputs in length scales. docs/gp-fitting-methods.md gives
the mathematics.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, qr, solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import cdist

from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick

Indices = NDArray[np.intp]

# Rows are taken this many at a time, which bounds the memory and the time between interrupts.
BLOCK_ROWS = 2000
# Updates lose digits, so the matrices are formed afresh each time that this share has been dropped.
DROPPED_PER_ROUND = 0.4


class Rows(NamedTuple):
    """Inputs (n, D), with their targets less the prior mean, and the variance of their noise."""

    x: FloatArray
    y: FloatArray
    noise: FloatArray


def pivots(x: FloatArray, noise: FloatArray, unresolved: float, most: int, tick: Tick) -> Indices:
    """Up to `most` rows that leave each row a prior variance below `unresolved` times its noise.

    This is pivoted Cholesky, on one block of rows at a time and the pivots of those before.
    """
    chosen, n = np.zeros(0, np.intp), len(x)
    blocks = -(-n // BLOCK_ROWS)
    for block in range(blocks):
        tick()
        chosen = np.r_[chosen, block:n:blocks]
        kernel, weights = correlations(x[chosen], x[chosen]), noise[chosen] ** -0.5
        kernel *= weights
        kernel *= weights[:, None]
        _, order, rank, _ = dpstrf(kernel.T, unresolved, lower=True, overwrite_a=True)
        chosen = chosen[order[: np.clip(rank, 1, most)] - 1]
    return chosen


class Elimination:
    """A variational posterior that drops its inducing inputs one by one, the least useful first.

    A point's loss is the squared change of the mean, plus `weight` times the prior variance that
    the inducing inputs leave. It is averaged over `checks` (c, D), each divided by its predictive
    `variance`. The same average over the rows, each divided by its noise, is added, as the checks
    may miss a row that lies alone.
    """

    def __init__(
        self,
        rows: Rows,
        pool: FloatArray,
        inducing_noise: float,
        checks: FloatArray,
        variance: FloatArray,
        weight: float,
        tick: Tick,
    ) -> None:
        m = len(pool)
        self.weight, self.tick = weight, tick
        # L. All that follows is in the whitened basis, L^-1 k(x).
        self.factor = cholesky(correlations(pool, pool) + inducing_noise * np.eye(m), lower=True)
        precision, self.projected = np.eye(m), np.zeros(m)
        for first in range(0, len(rows.x), BLOCK_ROWS):
            tick()
            x, y, noise = (each[first : first + BLOCK_ROWS] for each in rows)
            basis = _solve(self.factor, correlations(x, pool).T) / np.sqrt(noise)
            precision += basis @ basis.T
            self.projected += basis @ (y / np.sqrt(noise))
        # M, the Cholesky factor of the weights' precision.
        self.root = cholesky(precision, lower=True)
        basis = _solve(self.factor, correlations(checks, pool).T) / np.sqrt(variance)
        self.gram: FloatArray = basis @ basis.T / len(checks) + (precision - np.eye(m)) / len(
            rows.x
        )
        # The loss of weights w is w' gram w - 2 w' target, and a constant.
        self.target = self.gram @ _solve(self.root, _solve(self.root, self.projected), "T")

    def order(self) -> Indices:
        """Drops them all. Gives the indices of the pool, from the last dropped to the first."""
        kept = np.arange(len(self.factor))
        dropped: list[int] = []
        while len(kept) > 1:
            going = self._least_useful(max(int(DROPPED_PER_ROUND * len(kept)), 1))
            dropped.extend(kept[going])
            kept = np.delete(kept, going)
            rotation, upper = qr(np.delete(self.factor, going, 0).T, mode="economic")
            self.factor = np.asarray(upper, float).T
            self.root = np.asarray(np.linalg.qr(self.root.T @ rotation, "r"), float).T
            self.gram = np.asarray(rotation.T @ self.gram @ rotation)
            self.projected, self.target = self.projected @ rotation, self.target @ rotation
        return np.array([*kept, *reversed(dropped)], np.intp)

    def _least_useful(self, count: int) -> list[int]:
        self.tick()
        dual = _solve(self.factor, np.eye(len(self.factor)))
        half = _solve(self.root, dual)
        full = _solve(self.root, half, "T")
        prior = _Inverse(dual.T @ dual, dual.T @ self.gram @ dual, count)
        posterior = _Inverse(half.T @ half, full.T @ self.gram @ full, count)
        beta = self.projected @ full
        slope = (self.gram @ (beta @ self.factor) - self.target) @ full
        going: list[int] = []
        for _ in range(count):
            # The diagonals of the points that have gone are zero.
            with np.errstate(all="ignore"):
                shift = beta / posterior.diagonal
                loss = shift * (shift * posterior.weighted_diagonal - 2 * slope)
                loss += self.weight * prior.weighted_diagonal / prior.diagonal
            loss[going] = np.inf
            going.append(j := int(np.argmin(loss)))
            prior.drop(j)
            column, weighted = posterior.drop(j)
            beta -= shift[j] * column
            slope -= shift[j] * weighted
            slope -= slope[j] / column[j] * column
        return going


class _Inverse:
    """The inverse S of a matrix that loses rows and columns, and S H S for a fixed H.

    Only the diagonals are kept current. S lacks the sum of u u', and S H S that of u v' + v u'.
    """

    def __init__(self, inverse: FloatArray, weighted: FloatArray, most_dropped: int) -> None:
        self.inverse, self.weighted, self.dropped = inverse, weighted, 0
        self.diagonal = inverse.diagonal().copy()
        self.weighted_diagonal = weighted.diagonal().copy()
        self.u, self.v = np.empty((2, most_dropped, len(inverse)))

    def drop(self, j: int) -> tuple[FloatArray, FloatArray]:
        """Gives column j of both, as they were."""
        u, v = self.u[: self.dropped], self.v[: self.dropped]
        column = self.inverse[j] - u[:, j] @ u
        weighted = self.weighted[j] - v[:, j] @ u - u[:, j] @ v
        size = np.sqrt(column[j])
        new_u = self.u[self.dropped] = column / size
        new_v = self.v[self.dropped] = weighted / size - 0.5 * weighted[j] / column[j] * new_u
        self.diagonal -= new_u**2
        self.weighted_diagonal -= 2 * new_u * new_v
        self.dropped += 1
        return column, weighted


def _solve(lower: FloatArray, right: FloatArray, trans: Literal["N", "T"] = "N") -> FloatArray:
    return np.asarray(solve_triangular(lower, right, trans, lower=True, check_finite=False))


def correlations(
    a: FloatArray, b: FloatArray, lengthscales: FloatArray | float = 1.0
) -> FloatArray:
    """The kernel between two sets of points, without the signal."""
    origin = b[0]
    distances = cdist((a - origin) / lengthscales, (b - origin) / lengthscales, "sqeuclidean")
    distances *= -0.5
    return np.asarray(np.exp(distances, out=distances))
