"""Assumed-density filtering with exact moments, and its Rauch-Tung-Striebel smoother."""

import threading
from typing import NamedTuple

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.pieces._piece import PieceLike, core_of


class StateEstimates(NamedTuple):
    """The Gaussian state after each of T steps."""

    means: FloatArray
    """(T, E)."""
    covs: FloatArray
    """(T, E, E)."""
    log_likelihood: float
    """Of all the measurements that were made."""


def filter_states(
    transition: PieceLike,
    observation: PieceLike,
    mean: ArrayLike,
    cov: ArrayLike,
    measurements: ArrayLike,
    controls: ArrayLike | None = None,
    *,
    differences: bool = True,
) -> StateEstimates:
    """Estimate each state from the measurements up to it.

    With `Linear` pieces this is the Kalman filter. Both pieces add their noise, and their errors
    are taken as independent from step to step.

    Args:
        transition: From the state (E,) and controls (U,) to the change of state.
        observation: From the state to a measurement (M,).
        mean: (E,), of the state before the first step.
        cov: (E, E). It may be singular or zero.
        measurements: (T, M), or (T,) for one. Row t sees the state after step t. A NaN is missing.
        controls: (T, U), or (T,) for one.
        differences: If false, the transition gives the next state rather than the change.
    """
    model = _state_space(transition, observation, differences)
    return StateEstimates(
        *_core.loops.estimate_states(model, mean, cov, measurements, controls, False)
    )


def smooth_states(
    transition: PieceLike,
    observation: PieceLike,
    mean: ArrayLike,
    cov: ArrayLike,
    measurements: ArrayLike,
    controls: ArrayLike | None = None,
    *,
    differences: bool = True,
) -> StateEstimates:
    """As `filter_states`, but each state is estimated from all the measurements."""
    model = _state_space(transition, observation, differences)
    return StateEstimates(
        *_core.loops.estimate_states(model, mean, cov, measurements, controls, True)
    )


class Filter:
    """`filter_states` a step at a time. A failed call changes nothing, and threads take turns."""

    def __init__(
        self,
        transition: PieceLike,
        observation: PieceLike,
        mean: ArrayLike,
        cov: ArrayLike,
        *,
        differences: bool = True,
    ) -> None:
        model = _state_space(transition, observation, differences)
        self._core = _core.loops.Filter(model, mean, cov)
        self._lock = threading.Lock()

    def step(
        self, measurement: ArrayLike | None, control: ArrayLike | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Move on under `control` (U,), take in `measurement` (M,), and return the mean and cov.

        Without a measurement it only predicts.
        """
        with self._lock:
            self._core.step(measurement, control)
            return self._core.mean, self._core.cov

    @property
    def mean(self) -> FloatArray:
        """(E,)."""
        with self._lock:
            return self._core.mean

    @property
    def cov(self) -> FloatArray:
        """(E, E)."""
        with self._lock:
            return self._core.cov

    @property
    def log_likelihood(self) -> float:
        """Of all the measurements so far."""
        with self._lock:
            return self._core.log_likelihood


def _state_space(
    transition: PieceLike, observation: PieceLike, differences: bool
) -> "_core.loops.StateSpace":
    return _core.loops.StateSpace(
        core_of(transition, "transition"), core_of(observation, "observation"), differences
    )
