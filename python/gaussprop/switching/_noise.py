"""Estimates of the noise's autocorrelation, from sums of its lagged products."""

from typing import NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray

# The least share of a frame's noise that is new. Beyond this, drift is a baseline to a run.
LEAST_INNOVATION = 1e-3


class Autoregression(NamedTuple):
    """Stationary noise of unit variance."""

    autocorrelation: FloatArray
    """(p,), at lags 1 to p."""
    filter: FloatArray
    """(p + 1,): the weights of lags 0 to p that leave white noise of unit variance."""

    @classmethod
    def fitted(cls, products: FloatArray) -> "Autoregression":
        """By Burg's recursion, which always gives a stationary one."""
        weights, correlations, share = np.ones(1), np.ones(1), 1.0
        for size in range(2, len(products) + 1):
            sums, forward = products[:size, :size], np.append(weights, 0)
            backward = forward[::-1]
            power = forward @ sums @ forward + backward @ sums @ backward
            most = np.sqrt(max(1 - LEAST_INNOVATION / share, 0))
            partial = np.clip(2 * forward @ sums @ backward / power, -most, most)
            newest = partial * share - weights[1:] @ correlations[:0:-1]
            correlations = np.append(correlations, newest)
            weights, share = forward - partial * backward, share * (1 - partial**2)
        return cls(correlations[1:], weights / np.sqrt(share))

    @classmethod
    def drifting(cls, order: int) -> "Autoregression":
        """A first guess, in which a slow drift is most of the noise."""
        gaps = np.abs(np.subtract.outer(range(order + 1), range(order + 1)))
        return cls.fitted(np.where(gaps, 0.6 * 0.9**gaps, 1))

    def misfit(self, products: FloatArray) -> float:
        """The sum of the squared innovations."""
        return float(self.filter @ products @ self.filter)
