"""A model of dynamics, and how it is learned from logs."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._integers import indices_of
from gaussprop._names import Names, Table, column_names, distinct, padded
from gaussprop.dynamics._arguments import step_length_of
from gaussprop.dynamics._logs import holds_several_logs, read_logs
from gaussprop.dynamics._resampling import chosen_step, transitions
from gaussprop.dynamics._time import CLOCK_DRIFT, Duration, step_length
from gaussprop.gp import GaussianProcess, fit_gp
from gaussprop.pieces import AngleFeatures, Linear, Piece, PieceLike
from gaussprop.pieces._piece import core_of, piece_of
from gaussprop.pieces._wiring import Core, adding_to, angle_inputs, merged, named, taking


class Dynamics(Piece, kind="dynamics"):
    """The change of state over one step, from the state (E,) and the controls (U,).

    Args:
        gp: From the `AngleFeatures` of state and controls to the change that `known` leaves out.
        angles: The entries of the state that are angles, in radians.
        known: From the state and controls themselves to the change that is known beforehand.
        dt: The length of a step. A table whose time index has other steps is refused.
    """

    def __init__(
        self,
        gp: PieceLike,
        *,
        angles: ArrayLike = (),
        known: PieceLike | None = None,
        dt: Duration | None = None,
    ) -> None:
        process = core_of(gp, "gp")
        arrays: dict[str, Any] = {"angles": indices_of(angles, "angles")}
        if dt is not None:
            arrays["dt"] = step_length(dt)
        self._build("dynamics", [process], **arrays)
        inputs = _input_names(tuple(process.names.inputs), self.angles)
        outputs, parts = tuple(process.names.outputs), [process]
        if known is not None:
            parts.append(_known_part(known, inputs, outputs, self.dt))
            inputs = merged(inputs, parts[1].names.inputs)
            self._build("dynamics", parts, **arrays)
        self._core = named(self._core, inputs, outputs)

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
        states: (T, E), or (T,) for one. The model keeps the names of a table's columns, here and
            in `controls`. Other logs are matched by name with the first.
        controls: (T - 1, U), with row t applied from state t to the next, or None. A row T is
            ignored.
        times: (T,), in order: by default, a data frame's time index. With them, logs go through
            `resample_log`. Timestamps and durations, here and in `dt`, are taken in seconds.
        dt: The length of the model's step: by default, the median interval of `times`. In a log
            without times, it is the interval between the rows.
        angles: The entries of the state that are angles, in radians, wrapped or not: their
            indices, or their names in a data frame. The process sees their sines and cosines.
        known: A `Linear`, or another piece, from state and controls to the change of state. Only
            what it leaves out is learned. That includes all noise, so a `Linear`'s own is dropped.
        n_inducing: Fit a sparse model with this many inducing inputs, as suits a long log.
        seed: The same seed gives the same model.
        start: An earlier model, from whose hyperparameters to start.
        options: Passed to `fit_gp`.
    """
    if not isinstance(start, Dynamics | None):
        raise TypeError(f"start must be a Dynamics, got {type(start).__name__}")
    several = holds_several_logs(states)
    tables: Any = states if several else [states]
    has_names = any(column_names(table, "states") for table in tables)
    for earlier in start, known:
        if earlier is not None and np.size(angles) == 0:
            angles = angle_inputs(core_of(earlier, "known"), by_name=has_names)
    logs = read_logs(states, controls, times, angles, several)
    dt = chosen_step(logs, dt)
    inputs, changes = transitions(logs, dt)
    if len(inputs) == 0:
        raise ValueError(f"no log spans a whole step of dt={dt}")
    D, E = inputs.shape[1], changes.shape[1]
    names = distinct(padded(logs.state_names, E) + padded(logs.control_names, D - E))

    if isinstance(known, Linear):
        known = Linear(known.matrix, known.offset).with_names(known.input_names, known.output_names)
    if known is not None:
        core = _known_part(known, names, logs.state_names, dt)
        if (core.inputs, core.outputs) != (D, E):
            raise ValueError(
                f"known must map the {D} states and controls to the change of the {E} states, but "
                f"it has {core.inputs} inputs and {core.outputs} outputs"
            )
        known = piece_of(core)
        changes = changes - known.predict(inputs).mean
    features = AngleFeatures(D, logs.angles).predict(inputs).mean
    gp = fit_gp(
        Table(features, _feature_names(names, logs.angles.tolist())),
        Table(changes, logs.state_names),
        n_inducing=n_inducing,
        seed=seed,
        start=None if start is None else start.gp,
        **options,
    )
    return Dynamics(gp, angles=logs.angles, known=known, dt=dt)


def _known_part(known: PieceLike, inputs: Names, outputs: Names, dt: float | None) -> Core:
    """`known` with its columns in the order of these names, if it is for steps of `dt`."""
    core = core_of(known, "known")
    own = step_length_of(core)
    if dt and own and not math.isclose(own, dt, rel_tol=CLOCK_DRIFT):
        raise ValueError(f"known must give the change over dt={dt:g}, but its own dt is {own:g}")
    return adding_to(taking(core, inputs, "known"), outputs, "known")


def _feature_names(inputs: Names, angles: Sequence[int]) -> Names:
    """The names of the `AngleFeatures` of named inputs."""
    if not inputs:
        return ()
    others = [name for place, name in enumerate(inputs) if place not in angles]
    waves = [inputs[a] and f"{wave}({inputs[a]})" for a in angles for wave in ("sin", "cos")]
    return distinct(others + waves)


def _input_names(features: Names, angles: Sequence[int]) -> Names:
    """The inverse of `_feature_names`. An angle whose sine is named otherwise has no name."""
    if not features:
        return ()
    first_sine = len(features) - 2 * len(angles)
    names = list(features[:first_sine])
    for angle, sine in sorted(zip(angles, features[first_sine::2], strict=True)):
        found = re.fullmatch(r"sin\((.*)\)", sine, re.DOTALL)
        names.insert(angle, found[1] if found else "")
    return distinct(names)
