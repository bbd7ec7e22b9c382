"""From logs to the evenly spaced steps that a model learns from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._names import Names
from gaussprop.dynamics._angles import require_radians
from gaussprop.dynamics._logs import (
    LONGEST_PAUSE,
    Log,
    Logs,
    column_label,
    holds_several_logs,
    interpolated,
    read_logs,
)
from gaussprop.dynamics._time import Duration, step_length

# A shorter step than this share of the sample interval would mostly see the interpolation.
SHORTEST_STEP = 0.5
# Rounding may leave a time this share of the sample interval off a multiple of dt.
ROUNDING_MARGIN = 1e-3
# An output is missing at a time with no sample within this many steps, as where a row was lost.
NEAR = 0.75


def resample_log(
    states: ArrayLike,
    controls: ArrayLike | None,
    times: ArrayLike | None = None,
    dt: Duration | None = None,
    *,
    angles: ArrayLike = (),
) -> tuple[FloatArray, FloatArray]:
    """One log as `fit_dynamics` sees it: states (H + 1, E) every `dt`, and controls (H, U).

    States are interpolated by monotone cubics, and are NaN within a hole in the log. Each control
    is held until the next sample, and averaged over each step. Wrapped `angles` are unwrapped. The
    arguments are those of `fit_dynamics`, and the columns stay in the order given.
    """
    logs = read_logs(states, controls, times, angles, several=False)
    if logs.each[0].times is None:
        raise ValueError("times must be given, unless states is a data frame with a time index")
    dt = chosen_step(logs, dt)
    steps = _even_steps(logs.each[0], dt, whole_holes=True)
    if logs.angles.size:
        _checked_transitions(logs, dt, [steps])
    return steps


def chosen_step(logs: Logs, dt: Duration | None) -> float | None:
    """The checked `dt`, or by default the median interval of the logs that have times."""
    pauses = [np.diff(log.times) for log in logs.each if log.times is not None]
    if dt is None:
        return float(np.median(np.concatenate(pauses))) if pauses else None
    return step_length(dt)


def transitions(logs: Logs, dt: float | None) -> tuple[FloatArray, FloatArray]:
    """Each state and control, and the change over the next `dt`, outside the holes in the logs."""
    return _checked_transitions(logs, dt, [_even_steps(log, dt) for log in logs.each])


def _checked_transitions(
    logs: Logs,
    dt: float | None,
    steps: list[tuple[FloatArray, FloatArray]],
    argument: str = "states",
) -> tuple[FloatArray, FloatArray]:
    inputs = np.vstack([np.hstack([states[:-1], controls]) for states, controls in steps])
    changes = np.vstack([np.diff(states, axis=0) for states, _ in steps])
    whole = ~np.isnan(changes).any(axis=1)
    labels = [column_label(logs.state_names, e) for e in range(changes.shape[1])]
    require_radians(inputs[whole], changes[whole], logs.angles, dt, labels, argument)
    return inputs[whole], changes[whole]


def _even_steps(
    log: Log, dt: float | None, *, whole_holes: bool = False
) -> tuple[FloatArray, FloatArray]:
    """The log's states every `dt`, and the controls between. Without times it has them already.

    Unless `whole_holes`, only a few of the steps within a hole are kept, however long it is.
    """
    if log.times is None:
        return log.states, log.controls
    from scipy.interpolate import PchipInterpolator

    times = log.times - log.times[0]
    grid, in_hole = _grid(times, dt, log, whole_holes=whole_holes)
    states = PchipInterpolator(times, log.states)(np.minimum(grid, times[-1]))
    states[in_hole] = np.nan
    return states, _mean_controls(log.controls, times, grid)


def _grid(
    times: FloatArray, dt: float | None, log: Log, *, whole_holes: bool = False
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """The multiples of `dt` among times that start at zero, and which of them lie in a hole."""
    pauses = np.diff(times)
    usual = float(np.median(pauses))
    if dt is None or dt < SHORTEST_STEP * usual:
        raise ValueError(
            f"dt must be in the units of times, and at least half the usual interval between them, "
            f"{usual:g}; got {dt}"
        )
    margin = ROUNDING_MARGIN * usual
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
    pause = np.minimum(np.searchsorted(times, grid, "right"), len(pauses)) - 1
    inside = (grid > times[pause] + margin) & (grid < times[pause + 1] - margin)
    return grid, holes[pause] & inside


def _mean_controls(controls: FloatArray, times: FloatArray, grid: FloatArray) -> FloatArray:
    """The mean over each step of the grid, of controls that are held between the times."""
    # Integrating the departure from the first control keeps a constant one exactly constant.
    impulses = (controls - controls[0]) * np.diff(times)[:, None]
    means = np.empty((len(grid) - 1, controls.shape[1]))
    for column, impulse in enumerate(impulses.T):
        integral = np.interp(grid, times, np.r_[0, np.cumsum(impulse)])
        means[:, column] = controls[0, column] + np.diff(integral) / np.diff(grid)
    return means


class Series(NamedTuple):
    """Evenly spaced logs of outputs (T, P), with NaN where missing, and of controls (T, U)."""

    outputs: list[FloatArray]
    controls: list[FloatArray]
    output_names: Names
    control_names: Names
    angles: NDArray[np.int_]
    dt: float | None


def read_series(
    outputs: Any,
    controls: Any,
    times: Any,
    dt: Duration | None,
    angles: ArrayLike,
    expected: tuple[Names, Names] | None = None,
) -> Series:
    """One log or a list of them, as `identify` takes them.

    A few missing controls are interpolated. Where more are missing, or at a hole in the times, a
    log is split. `expected` is as for `read_logs`.
    """
    several = holds_several_logs(outputs)
    logs = read_logs(outputs, controls, times, angles, several, of_outputs=True, expected=expected)
    dt = chosen_step(logs, dt)
    stretches = [even for log in logs.each for even in _even_rows(log, dt)]
    if not stretches:
        raise ValueError("the log is too short: no two rows in a row have all their controls")
    if logs.angles.size:
        _checked_transitions(logs, dt, [(y, u[:-1]) for y, u in stretches], "outputs")
    y, u = map(list, zip(*stretches, strict=True))
    return Series(y, u, logs.state_names, logs.control_names, logs.angles, dt)


def state_series(logs: Logs, dt: Duration | None) -> Series:
    """Logs of states in the form of `read_series`, split at their holes.

    Each has a last row of controls, which is zero and acts on nothing.
    """
    dt, states, controls = chosen_step(logs, dt), [], []
    for log in logs.each:
        x, u = _even_steps(log, dt)
        whole = np.flatnonzero(~np.isnan(x).any(axis=1))
        for rows in np.split(whole, np.flatnonzero(np.diff(whole) > 1) + 1):
            states.append(x[rows])
            controls.append(np.vstack([u[rows[:-1]], np.zeros((1, u.shape[1]))]))
    if logs.angles.size:
        _checked_transitions(logs, dt, [(x, u[:-1]) for x, u in zip(states, controls, strict=True)])
    return Series(states, controls, logs.state_names, logs.control_names, logs.angles, dt)


def _even_rows(log: Log, dt: float | None) -> Iterator[tuple[FloatArray, FloatArray]]:
    """The evenly spaced outputs and controls of each stretch of a log whose controls are known."""
    known = np.flatnonzero(~np.isnan(log.controls).any(axis=1))
    controls = interpolated(log.controls)
    for rows in np.split(known, np.flatnonzero(np.diff(known) > LONGEST_PAUSE) + 1):
        if len(rows) < 2:
            continue
        stretch = slice(rows[0], rows[-1] + 1)
        if log.times is None:
            yield log.states[stretch], controls[stretch]
        else:
            yield from _resampled_rows(
                log.states[stretch], controls[stretch], log.times[stretch], dt
            )


def _resampled_rows(
    outputs: FloatArray, controls: FloatArray, times: FloatArray, dt: float | None
) -> Iterator[tuple[FloatArray, FloatArray]]:
    from scipy.interpolate import PchipInterpolator

    times = times - times[0]
    grid, in_hole = _grid(times, dt, Log(outputs, controls, times))
    step = max(dt or 0, float(np.median(np.diff(times))))
    even = np.full((len(grid), outputs.shape[1]), np.nan)
    for column, values in zip(even.T, outputs.T, strict=True):
        if len(seen := times[~np.isnan(values)]) > 1:
            after = np.searchsorted(seen, grid).clip(1, len(seen) - 1)
            near = np.minimum(abs(grid - seen[after - 1]), abs(grid - seen[after])) < NEAR * step
            curve = PchipInterpolator(seen, values[~np.isnan(values)])
            column[near] = curve(grid[near].clip(seen[0], seen[-1]))
    # The last control is held for as long as the last step needs.
    held = np.r_[times, times[-1] + 2 * step]
    means = _mean_controls(controls, held, np.r_[grid, grid[-1] + (dt or step)])
    outside = np.flatnonzero(~in_hole)
    for rows in np.split(outside, np.flatnonzero(np.diff(outside) > 1) + 1):
        if len(rows) > 1:
            yield even[rows], means[rows]
