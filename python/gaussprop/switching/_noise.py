"""Estimates of the noise's autocorrelation."""

from typing import Any, NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray

# The most that the weights of past frames sum to. Beyond it, a drift is a baseline to any run.
MOST_PERSISTENCE = 0.999
# The first guess: the drift's share of the noise, and its correlation from frame to frame.
GUESSED_SHARE, GUESSED_CORRELATION = 0.6, 0.9
# An estimated Toeplitz matrix keeps its eigenvalues above this share of the largest.
LEAST_EIGENVALUE = 1e-6
# Times the order, this is far more iterations than non-negative least squares needs.
NNLS_ITERATIONS = 100


def _gaps(size: int) -> Any:
    return np.abs(np.subtract.outer(range(size), range(size)))


class Autoregression(NamedTuple):
    """An autoregression of unit variance, in which no past frame has a negative weight.

    That covers drifts, with white noise or without. Free weights would also fit the empty band of
    filtered recordings, and then forbid every change of state.
    """

    autocorrelation: FloatArray
    """(p,), at lags 1 to p."""
    filter: FloatArray
    """(p + 1,): the weights of lags 0 to p that leave white noise of unit variance."""

    @classmethod
    def predicting(cls, root: FloatArray) -> "Autoregression":
        """The best predictor, if p + 1 successive frames have the covariance root' root."""
        from scipy.optimize import nnls

        weights = nnls(root[:, 1:], root[:, 0], maxiter=NNLS_ITERATIONS * len(root))[0]
        weights *= MOST_PERSISTENCE / max(weights.sum(), MOST_PERSISTENCE)
        taps = np.append(1, -weights)
        # Yule and Walker's equations give the covariances, for innovations of unit variance.
        equations = np.einsum("j,ijl->il", taps, np.eye(len(taps))[_gaps(len(taps))])
        covariances = np.linalg.inv(equations)[:, 0]
        return cls(covariances[1:] / covariances[0], taps * np.sqrt(covariances[0]))

    @classmethod
    def guess(cls, order: int) -> "Autoregression":
        """A slow drift that is most of the noise."""
        return cls.predicting(
            _root(np.append(1, GUESSED_SHARE * GUESSED_CORRELATION ** np.arange(1, order + 1)))
        )

    def updated(self, squares: FloatArray, pairs: FloatArray) -> tuple["Autoregression", float]:
        """The drift that fits the statistics' variogram, and the factor for the noise's covariance.

        Differences keep their precision under a strong drift, where products do not. A prior of one
        pair of frames keeps each lag at its present value, if no run spans it.
        """
        variance = squares[0] / pairs[0]
        halves = (squares[1:] / 2 + variance * (1 - self.autocorrelation)) / (pairs[1:] + 1)
        root = _root(variance - np.append(0, halves))
        new = self.predicting(root)
        return new, float(np.sum((root @ new.filter) ** 2) / np.sum((root @ self.filter) ** 2))


def _root(covariances: FloatArray) -> FloatArray:
    """Of their Toeplitz matrix. Estimates from different pairs of frames can make it indefinite."""
    values, axes = np.linalg.eigh(covariances[_gaps(len(covariances))])
    root: FloatArray = np.sqrt(np.maximum(values, LEAST_EIGENVALUE * values[-1]))[:, None] * axes.T
    return root
