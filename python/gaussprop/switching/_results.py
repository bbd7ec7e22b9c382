"""What a switching model returns, for T frames, K states and D features."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray


class Posterior(NamedTuple):
    """What one run says of its hidden states and activity."""

    state_probs: FloatArray
    """(T, K): the probability of each state at each frame."""
    activity_mean: FloatArray
    """(T, D): the expected activity."""
    converged: bool
    """Whether `tol` was met within `max_iter` sweeps."""
    iterations: int
    """The number of sweeps."""
    evidence_bound: float
    """A lower bound on log p(y)."""


class Simulation(NamedTuple):
    """One run drawn from a model."""

    y: FloatArray
    """(T, D): the observations."""
    states: NDArray[np.intp]
    """(T,): the hidden states."""
    activity: FloatArray
    """(T, D): the hidden activity."""
