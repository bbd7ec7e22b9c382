"""From logs to the evenly spaced steps that a model learns from."""

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.dynamics._angles import require_radians
from gaussprop.dynamics._logs import LONGEST_PAUSE, Log, Logs, column_label, read_logs
from gaussprop.dynamics._time import Duration, step_length

# A shorter step than this share of the sample interval would mostly see the interpolation.
SHORTEST_STEP = 0.5
# Rounding may leave a time this share of the sample interval off a multiple of dt.
ROUNDING_MARGIN = 1e-3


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
    logs: Logs, dt: float | None, steps: list[tuple[FloatArray, FloatArray]]
) -> tuple[FloatArray, FloatArray]:
    inputs = np.vstack([np.hstack([states[:-1], controls]) for states, controls in steps])
    changes = np.vstack([np.diff(states, axis=0) for states, _ in steps])
    whole = ~np.isnan(changes).any(axis=1)
    labels = [column_label(logs.state_names, e) for e in range(changes.shape[1])]
    require_radians(inputs[whole], changes[whole], logs.angles, dt, labels)
    return inputs[whole], changes[whole]


def _even_steps(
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
