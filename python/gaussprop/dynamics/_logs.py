"""From logs of states and controls to evenly spaced steps."""

from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop.dynamics._time import Duration, step_length, time_array
from gaussprop.pieces import AngleFeatures

# A pause of more sample intervals than this, and longer than a step, is a hole in the log.
LONGEST_PAUSE = 3.5
# A shorter step than this share of the sample interval would mostly see the interpolation.
SHORTEST_STEP = 0.5


class Log(NamedTuple):
    """Checked states (T, E), the controls between (T - 1, U), any times (T,), and the angles."""

    states: FloatArray
    controls: FloatArray
    times: FloatArray | None
    angles: NDArray[np.int_]


def resample_log(
    states: ArrayLike,
    controls: ArrayLike | None,
    times: ArrayLike,
    dt: Duration,
    *,
    angles: ArrayLike = (),
) -> tuple[FloatArray, FloatArray]:
    """One log as `fit_dynamics` sees it: states (H + 1, E) every `dt`, and controls (H, U).

    States are interpolated by monotone cubics, and are NaN within a hole in the log. Each control
    is held until the next sample, and averaged over each step. Wrapped `angles` are unwrapped.
    """
    log = _read_log(states, controls, time_array(times, "times"), angles, "")
    return even_steps(log, step_length(dt), whole_holes=True)


def read_logs(states: Any, controls: Any, times: Any, angles: ArrayLike) -> list[Log]:
    """The checked logs in arguments that hold one, or a list of them."""
    if not _is_several(states):
        return [_read_log(states, controls, times, angles, "")]
    count = len(states)
    for name, each in ("controls", controls), ("times", times):
        if each is not None and not (isinstance(each, Sized) and len(each) == count):
            raise ValueError(
                f"{name} must be a list with an entry for each of the {count} logs in states. If "
                "those are the columns of one log, join them with np.column_stack"
            )
    absent = [None] * count
    rows = zip(states, *(absent if x is None else x for x in (controls, times)), strict=True)
    logs = [_read_log(x, u, t, angles, f"[{k}]") for k, (x, u, t) in enumerate(rows)]
    widths = [(log.states.shape[1], log.controls.shape[1]) for log in logs]
    if len(set(widths)) > 1:
        raise ValueError(f"all logs must have as many states and controls, got {widths}")
    if len(headers := {tuple(_names(x)) for x in states} - {()}) > 1:
        raise ValueError(f"all states must have the same columns in one order, got {headers}")
    return logs


def even_steps(
    log: Log, dt: float | None, *, whole_holes: bool = False
) -> tuple[FloatArray, FloatArray]:
    """The log's states every `dt`, and the controls between. Without times it has them already.

    Unless `whole_holes`, only a few of the steps within a hole are kept, however long it is.
    """
    from scipy.interpolate import PchipInterpolator

    if log.times is None:
        return log.states, log.controls
    times = log.times - log.times[0]
    pauses = np.diff(times)
    usual = float(np.median(pauses))
    if dt is None or dt < SHORTEST_STEP * usual:
        raise ValueError(
            f"dt must be in the units of times, and at least half the usual interval between them, "
            f"{usual:g}; got {dt}"
        )
    # The margin is for times that rounding leaves just off a multiple of dt.
    margin = 1e-3 * usual
    holes = pauses > max(LONGEST_PAUSE * usual, dt + margin)
    count = np.floor((times[-1] + margin) / dt) + 1
    if whole_holes:
        size = 8 * count * (log.states.shape[1] + log.controls.shape[1] + 6)
        _core.require_memory(size, f"a log of {count:.0f} steps", "split it where its times jump")
        grid = dt * np.arange(count)
    else:
        firsts = np.maximum(np.floor(times[np.r_[True, holes]] / dt) - 1, 0)
        ends = np.minimum(np.floor(times[np.r_[holes, True]] / dt) + 3, count)
        grid = dt * np.unique(np.concatenate(list(map(np.arange, firsts, ends))))
    states = PchipInterpolator(times, log.states)(np.minimum(grid, times[-1]))
    pause = np.minimum(np.searchsorted(times, grid, "right"), len(pauses)) - 1
    inside = (grid > times[pause] + margin) & (grid < times[pause + 1] - margin)
    states[holes[pause] & inside] = np.nan

    # Integrating the departure from the first control keeps a constant one exactly constant.
    impulses = (log.controls - log.controls[0]) * pauses[:, None]
    controls = np.empty((len(grid) - 1, log.controls.shape[1]))
    for column, impulse in enumerate(impulses.T):
        integral = np.interp(grid, times, np.r_[0, np.cumsum(impulse)])
        controls[:, column] = log.controls[0, column] + np.diff(integral) / dt
    return states, controls


def _names(table: Any) -> list[Any]:
    """The names of a data frame's or a structured array's columns."""
    if isinstance(table, np.ndarray):
        return list(table.dtype.names or ())
    return list(getattr(table, "columns", ()))


def _angle_indices(angles: Any, names: list[Any], n_states: int) -> NDArray[np.int_]:
    """`angles` as indices of the state, checked by the core's rules."""
    given = np.asarray(angles, dtype=object).ravel().tolist()
    if any(isinstance(angle, str) for angle in given):
        if unknown := [angle for angle in given if angle not in names]:
            known = f"names from {names}" if names else "a data frame's names"
            raise ValueError(f"angles must be indices or {known}, got {unknown[0]!r}")
        angles = [names.index(angle) for angle in given]
    AngleFeatures(n_states, angles)
    return np.asarray(angles, dtype=int).reshape(-1)


def _is_several(states: Any) -> bool:
    if isinstance(states, np.ndarray):
        return states.ndim == 3
    if not isinstance(states, Sequence) or len(states) == 0:
        return False
    if np.ndim(states[0]) != 1:
        return np.ndim(states[0]) > 1
    # A list of vectors holds the rows of one log, unless no log could have such rows.
    lengths = {np.size(entry) for entry in states}
    return not isinstance(states[0], Sequence) and (len(lengths) > 1 or max(lengths) > len(states))


def _table(value: ArrayLike, name: str) -> FloatArray:
    table = real_array(value, name)
    if table.ndim not in (1, 2):
        raise ValueError(f"{name} must have a row for each sample, got shape {table.shape}")
    if not np.isfinite(table).all():
        row = np.argwhere(~np.isfinite(table))[0, 0]
        raise ValueError(
            f"{name} must be finite, but row {row} is {table[row]}: drop such rows from the log, "
            "and give the times of the rest"
        )
    return table[:, None] if table.ndim == 1 else table


def _unwrapped(angle: FloatArray, name: str) -> FloatArray:
    size, steps = np.abs(angle).max(), np.abs(np.diff(angle))
    if size <= 360 and steps.max() > 270 and np.median(steps) < 90:
        raise ValueError(
            f"{name} must be in radians, but it jumps by {steps.max():.0f} at row "
            f"{steps.argmax() + 1}, as degrees do: convert it with np.radians"
        )
    # Wrapping keeps an angle within one turn or, by C's fmod, within a turn of zero. Any other is
    # unwrapped already, however fast it moves.
    return np.unwrap(angle) if np.ptp(angle) < 2.5 * np.pi or size < 2.1 * np.pi else angle


def _read_log(
    states: ArrayLike,
    controls: ArrayLike | None,
    times: ArrayLike | None,
    angles: ArrayLike,
    which: str,
) -> Log:
    x = _table(states, f"states{which}").copy()
    T = len(x)
    if T < 2 or x.size == 0:
        raise ValueError(f"states{which} must have two rows or more, got shape {x.shape}")
    u = np.empty((T, 0)) if controls is None else _table(controls, f"controls{which}")
    if len(u) not in (T - 1, T):
        raise ValueError(
            f"controls{which} must have {T - 1} or {T} rows to match states{which} of shape "
            f"{x.shape}, got shape {u.shape}: samples go in rows"
        )
    angles = _angle_indices(angles, _names(states), x.shape[1])
    for angle in angles:
        x[:, angle] = _unwrapped(x[:, angle], f"the angle in column {angle} of states{which}")
    if times is None:
        return Log(x, u[: T - 1], None, angles)
    t = _table(time_array(times, f"times{which}"), f"times{which}")
    if t.shape != (T, 1):
        raise ValueError(f"times{which} must have shape ({T},), got {np.shape(times)}")
    pauses = np.diff(t[:, 0])
    # A logger that polls faster than its sensor repeats a sample, time and all.
    repeats = (pauses == 0) & (np.diff(x, axis=0) == 0).all(axis=1)
    if (stalls := np.flatnonzero((pauses <= 0) & (~repeats | repeats.all()))).size:
        row = stalls[0] + 1
        raise ValueError(
            f"times{which} must increase, but row {row} has {t[row, 0]} after {t[row - 1, 0]}: "
            "sort the log, split it where its clock restarts, or for an even rate give dt alone"
        )
    kept = np.r_[~repeats, True]
    return Log(x[kept], u[: T - 1][~repeats], t[kept, 0], angles)
