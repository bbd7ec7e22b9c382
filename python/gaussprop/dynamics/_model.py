"""A model of dynamics, and how it is learned from logs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray
from gaussprop._integers import indices_of
from gaussprop.dynamics._logs import even_steps, read_logs
from gaussprop.dynamics._time import Duration, step_length
from gaussprop.gp import GaussianProcess, fit_gp
from gaussprop.pieces import AngleFeatures, Linear, Piece, PieceLike
from gaussprop.pieces._piece import core_of


class Dynamics(Piece, kind="dynamics"):
    """The change of state over one step, from the state (E,) and the controls (U,).

    Args:
        gp: From the `AngleFeatures` of state and controls to the change that `known` leaves out.
        angles: The entries of the state that are angles, in radians.
        known: From the state and controls themselves to the change that is known beforehand.
        dt: The length of a step, for the record.
    """

    def __init__(
        self,
        gp: GaussianProcess,
        *,
        angles: ArrayLike = (),
        known: PieceLike | None = None,
        dt: float | None = None,
    ) -> None:
        parts = [gp] if known is None else [gp, known]
        angles = indices_of(angles, "angles")
        self._build("dynamics", parts, angles=angles, **({} if dt is None else {"dt": dt}))

    @property
    def gp(self) -> GaussianProcess:
        """The learned part."""
        gp: GaussianProcess = self.parts[0]
        return gp

    @property
    def known(self) -> PieceLike | None:
        """The part that was known beforehand."""
        return self.parts[1] if len(self.parts) > 1 else None

    @property
    def angles(self) -> tuple[int, ...]:
        """The entries of the state that are angles."""
        return tuple(map(int, np.asarray(self._core.array("angles"))))

    @property
    def dt(self) -> float | None:
        """The length of a step, if it is known."""
        dt = self._core.array("dt")
        return None if dt is None else float(dt)


def fit_dynamics(
    states: ArrayLike | Sequence[ArrayLike],
    controls: ArrayLike | Sequence[ArrayLike] | None,
    *,
    times: ArrayLike | Sequence[ArrayLike] | None = None,
    dt: Duration | None = None,
    angles: ArrayLike = (),
    known: PieceLike | None = None,
    n_inducing: int | None = None,
    seed: int = 0,
    start: Dynamics | None = None,
    **options: Any,
) -> Dynamics:
    """Learn how a state changes over one step, from one log or a list of logs.

    Args:
        states: (T, E), or (T,) for one.
        controls: (T - 1, U), with row t applied from state t to the next, or None. A row T is
            ignored.
        times: (T,), increasing but for repeated samples. With them, logs go through `resample_log`.
            Timestamps and durations, here and in `dt`, are taken in seconds.
        dt: The length of the model's step: by default, the median interval of `times`.
        angles: The entries of the state that are angles, in radians, wrapped or not: their
            indices, or their names in a data frame. The process sees their sines and cosines.
        known: A `Linear`, or another piece, from state and controls to the change of state. Only
            what it leaves out is learned. That includes all noise, so a `Linear`'s own is dropped.
        n_inducing: Fit a sparse model with this many inducing inputs, as suits a long log.
        seed: The same seed gives the same model.
        start: An earlier model, from whose hyperparameters to start.
        options: Passed to `fit_gp`.
    """
    logs = read_logs(states, controls, times, angles)
    if dt is None and times is not None:
        pauses = [np.diff(log.times) for log in logs if log.times is not None]
        dt = float(np.median(np.concatenate(pauses)))
    dt, angles = None if dt is None else step_length(dt), logs[0].angles
    if not isinstance(start, Dynamics | None):
        raise TypeError(f"start must be a Dynamics, got {type(start).__name__}")

    inputs, changes = _transitions([even_steps(log, dt) for log in logs])
    if len(inputs) == 0:
        raise ValueError(f"no log spans a whole step of dt={dt}")
    D, E = inputs.shape[1], changes.shape[1]
    if isinstance(known, Linear):
        known = Linear(known.matrix, known.offset)
    if known is not None:
        given = core_of(known, "known")
        if (given.inputs, given.outputs) != (D, E):
            raise ValueError(
                f"known must map the {D} states and controls to the change of the {E} states, but "
                f"it has {given.inputs} inputs and {given.outputs} outputs"
            )
        changes = changes - known.predict(inputs).mean
    features = AngleFeatures(D, angles).predict(inputs).mean
    earlier = None if start is None else start.gp
    gp = fit_gp(features, changes, n_inducing=n_inducing, seed=seed, start=earlier, **options)
    return Dynamics(gp, angles=angles, known=known, dt=dt)


def _transitions(steps: list[tuple[FloatArray, FloatArray]]) -> tuple[FloatArray, FloatArray]:
    """Each state and control, and the change that followed, outside the holes in the logs."""
    inputs = np.vstack([np.hstack([states[:-1], controls]) for states, controls in steps])
    changes = np.vstack([np.diff(states, axis=0) for states, _ in steps])
    whole = ~np.isnan(changes).any(axis=1)
    return inputs[whole], changes[whole]
