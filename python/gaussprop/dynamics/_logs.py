"""From logs of states and controls to evenly spaced steps."""

from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop._arrays import FloatArray, real_array
from gaussprop.pieces import AngleFeatures

# A pause of more sample intervals than this, and longer than a step, is a hole in the log.
LONGEST_PAUSE = 3.5
# A shorter step than this share of the sample interval would mostly see the interpolation.
SHORTEST_STEP = 0.5


class Log(NamedTuple):
    """Checked states (T, E), the controls between them (T - 1, U), and any times (T,)."""

    states: FloatArray
    controls: FloatArray
    times: FloatArray | None


def resample_log(
    states: ArrayLike,
    controls: ArrayLike | None,
    times: ArrayLike,
    dt: float,
    *,
    angles: ArrayLike = (),
) -> tuple[FloatArray, FloatArray]:
    """One log as `fit_dynamics` sees it: states (H + 1, E) every `dt`, and controls (H, U).

    States are interpolated by monotone cubics, and are NaN within a hole in the log. Each control
    is held until the next sample, and averaged over each step. Wrapped `angles` are unwrapped.
    """
    return even_steps(_read_log(states, controls, times, angles, ""), dt)


def read_logs(states: Any, controls: Any, times: Any, angles: ArrayLike) -> list[Log]:
    """The checked logs in arguments that hold one, or a list of them."""
    if not _is_several(states):
        return [_read_log(states, controls, times, angles, "")]
    count = len(states)
    for name, each in ("controls", controls), ("times", times):
        if each is not None and not (isinstance(each, Sized) and len(each) == count):
            raise ValueError(f"{name} must be a list with an entry for each of the {count} logs")
    absent = [None] * count
    rows = zip(states, *(absent if x is None else x for x in (controls, times)), strict=True)
    logs = [_read_log(x, u, t, angles, f"[{k}]") for k, (x, u, t) in enumerate(rows)]
    widths = [(log.states.shape[1], log.controls.shape[1]) for log in logs]
    if len(set(widths)) > 1:
        raise ValueError(f"all logs must have as many states and controls, got {widths}")
    return logs


def even_steps(log: Log, dt: float | None) -> tuple[FloatArray, FloatArray]:
    """The log's states every `dt`, and the controls between. Without times it has them already."""
    from scipy.interpolate import PchipInterpolator

    if log.times is None:
        return log.states, log.controls
    times = log.times - log.times[0]
    pauses = np.diff(times)
    usual = float(np.median(pauses))
    if dt is None or not SHORTEST_STEP * usual <= dt < np.inf:
        raise ValueError(
            f"dt must be finite, and at least half the usual interval of times, {usual:g}; got {dt}"
        )
    # The margin is for times that rounding leaves just off a multiple of dt.
    margin = 1e-3 * usual
    grid = dt * np.arange(int((times[-1] + margin) / dt) + 1)
    states = PchipInterpolator(times, log.states)(np.minimum(grid, times[-1]))
    holes = pauses > max(LONGEST_PAUSE * usual, dt + margin)
    for start, end in zip(times[:-1][holes], times[1:][holes], strict=True):
        states[(grid > start + margin) & (grid < end - margin)] = np.nan

    # Integrating the departure from the first control keeps a constant one exactly constant.
    impulses = (log.controls - log.controls[0]) * pauses[:, None]
    controls = np.empty((len(grid) - 1, log.controls.shape[1]))
    for column, impulse in enumerate(impulses.T):
        integral = np.interp(grid, times, np.r_[0, np.cumsum(impulse)])
        controls[:, column] = log.controls[0, column] + np.diff(integral) / dt
    return states, controls


def angle_indices(angles: ArrayLike, n_states: int) -> NDArray[np.int_]:
    """`angles` as indices of the state, checked by the core's rules."""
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
        raise ValueError(f"{name} must be finite, but row {row} is {table[row]}")
    return table[:, None] if table.ndim == 1 else table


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
    for angle in angle_indices(angles, x.shape[1]):
        # Wrapping keeps an angle within one turn or, by C's fmod, within a turn of zero. Any other
        # is unwrapped already, however fast it moves.
        if np.ptp(x[:, angle]) < 2.5 * np.pi or np.abs(x[:, angle]).max() < 2.1 * np.pi:
            x[:, angle] = np.unwrap(x[:, angle])
    if times is None:
        return Log(x, u[: T - 1], None)
    t = _table(times, f"times{which}")
    if t.shape != (T, 1):
        raise ValueError(f"times{which} must have shape ({T},), got {np.shape(times)}")
    pauses = np.diff(t[:, 0])
    # A logger that polls faster than its sensor repeats a sample, time and all.
    repeats = (pauses == 0) & (np.diff(x, axis=0) == 0).all(axis=1)
    if (stalls := np.flatnonzero((pauses <= 0) & (~repeats | repeats.all()))).size:
        row = stalls[0] + 1
        raise ValueError(
            f"times{which} must increase, but row {row} has {t[row, 0]} after {t[row - 1, 0]}"
        )
    kept = np.r_[~repeats, True]
    return Log(x[kept], u[: T - 1][~repeats], t[kept, 0])
