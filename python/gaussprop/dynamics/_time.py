"""Times and steps, which logs give as numbers, durations or timestamps."""

import re
from datetime import datetime, timedelta
from typing import Any, TypeAlias

import numpy as np

from gaussprop._arrays import FloatArray, real_array
from gaussprop.pieces._wiring import CLOCK_DRIFT

Duration: TypeAlias = float | timedelta | np.timedelta64

TIME_NAME = re.compile(r"^t$|^t[^a-z]|time(?!.?step)|stamp|^(ms|s|secs?|seconds)$", re.IGNORECASE)
CLOCK_TEXT = re.compile(r"\d:\d\d|\d{4}-\d\d-\d\d")
# A time that is off by more steps than this belongs to another row.
JITTER = 0.75


def _refuse_clock_text(first: Any, name: str) -> None:
    if isinstance(first, str) and CLOCK_TEXT.search(first):
        raise TypeError(
            f"{name} holds times as text, such as {first!r}: convert it with pd.to_datetime or "
            "pd.to_timedelta"
        )


def time_array(value: Any, name: str) -> FloatArray:
    """`real_array`, with durations in seconds, and timestamps in seconds from the first."""
    times = np.asarray(value, dtype=None if hasattr(value, "__array__") else object)
    first = times.flat[0] if times.size else None
    _refuse_clock_text(first, name)
    if isinstance(first, datetime | timedelta | np.datetime64 | np.timedelta64):
        # Only a missing time differs from itself.
        for row in np.flatnonzero(times != times):
            raise ValueError(f"{name} has no time in row {row}: drop such rows from the log")
    if isinstance(first, datetime | np.datetime64):
        times, first = np.asarray(times - times.ravel()[:1]), timedelta()
    if isinstance(first, timedelta | np.timedelta64):
        return np.asarray(times.astype("timedelta64[ns]") / np.timedelta64(1, "s"))
    return real_array(value, name)


def step_length(dt: Duration) -> float:
    """The checked argument `dt`."""
    # A pandas frequency, such as an index's `freq`, gives its length in nanoseconds.
    nanoseconds = getattr(dt, "nanos", None)
    length = time_array(dt if nanoseconds is None else np.timedelta64(nanoseconds, "ns"), "dt")
    if length.ndim or not 0 < length < np.inf:
        raise ValueError(f"dt must be positive and finite, and one number, got {dt}")
    return float(length)


def index_of(table: Any) -> Any:
    """A pandas frame's or series' index. None for any other table.

    Of several levels it is the innermost, unless another with more distinct values holds times.
    """
    index: Any = getattr(table, "index", None)
    if not hasattr(index, "get_level_values"):
        return None
    *outer, inner = map(index.get_level_values, range(index.nlevels))
    finer = (level for level in outer if _holds_times(level) and level.nunique() > inner.nunique())
    return next(finer, inner)


def _holds_times(index: Any) -> bool:
    is_time = len(index) > 0 and isinstance(index[0], datetime | timedelta)
    return is_time or index.dtype.kind in "fmM" or bool(TIME_NAME.search(str(index.name)))


def time_index(table: Any, argument: str) -> Any:
    """A table's index if that holds times, and None if it has none or only numbers its rows.

    Times are timestamps, durations, fractional numbers, or whole numbers under a name like "time".
    """
    index: Any = index_of(table)
    if index is None or len(index) == 0:
        return None
    if hasattr(index, "to_timestamp"):
        return index.to_timestamp()
    if isinstance(first := index[0], str):
        _refuse_clock_text(first, f"the index of {argument}")
        return None
    return index if _holds_times(index) else None


def require_every_row(table: Any, argument: str) -> None:
    """Refuses a frame whose row numbers show that some were dropped, as by `dropna`."""
    index = index_of(table)
    if index is None or index.dtype.kind not in "iu" or len(index) < 2:
        return
    strides = np.diff(np.asarray(index, dtype=np.int64))
    if strides.min() == 1 < strides.max():
        row = np.argmax(strides > 1)
        raise ValueError(
            f"{argument} must have a row for each step, but its index jumps from {index[row]} to "
            f"{index[row + 1]}: keep such rows as NaN, or pass a plain array if no step is missing"
        )


def require_steps_of(dt: float | None, table: Any, argument: str) -> None:
    """Refuses a table whose time index shows that its rows are not steps of a model's `dt`."""
    if isinstance(table, list | tuple) and table and index_of(table[0]) is not None:
        for k, each in enumerate(table):
            if np.ndim(each) == 2:
                require_steps_of(dt, each, f"{argument}[{k}]")
    index = None if dt is None else time_index(table, argument)
    if dt is None or index is None or len(index) < 2:
        return
    times = time_array(index, f"the index of {argument}")
    steps, counted = (times - times[0]) / dt, np.arange(len(times))
    # A clock may jitter by up to half a step either way, and run slightly fast or slow.
    off = np.abs(steps - counted) >= 0.5 + CLOCK_DRIFT * counted
    if (off[1:] | (np.abs(np.diff(steps) - 1) > 1 - CLOCK_DRIFT)).any():
        pauses = np.diff(times)
        raise ValueError(
            f"{argument} must have a row for each of the model's steps of dt={dt:g}, but by its "
            f"index the rows are from {pauses.min():g} to {pauses.max():g} apart: resample it, or "
            "pass a plain array if its rows are such steps"
        )


def require_next_rows(dt: float | None, controls: Any, past: Any) -> None:
    """Refuses controls whose time index does not start one step after that of `past` ends.

    Times that count from zero may be a plan's own, and are not compared. Nor are unlike clocks.
    """
    own, theirs = time_index(controls, "controls"), time_index(past, "past_outputs")
    if dt is None or own is None or theirs is None or not own[0]:
        return
    try:
        steps = time_array(own[0] - theirs[-1], "controls") / dt
    except TypeError:
        return
    if isinstance(own[0], datetime) == isinstance(theirs[-1], datetime) and abs(steps - 1) > JITTER:
        raise ValueError(
            f"controls must start one step after the history, which ends at {theirs[-1]}, but by "
            f"their index they start at {own[0]}: select the rows that follow, or pass a plain "
            "array if these do"
        )


def require_same_times(
    controls: Any, table: Any, argument: str, most_steps: float, name: str = "controls"
) -> None:
    """Refuses controls whose time index is over `most_steps` rows off that of another table."""
    theirs, own = time_index(table, argument), time_index(controls, name)
    if theirs is None or own is None or len(theirs) < 2:
        return
    shared = min(len(theirs), len(own))
    interval = np.ptp(time_array(theirs, f"the index of {argument}")) / (len(theirs) - 1)
    if (theirs.dtype.kind in "mM") != (own.dtype.kind in "mM") or (
        np.abs(time_array(own[:shared] - theirs[:shared], "times")) > most_steps * interval
    ).any():
        raise ValueError(
            f"{name} must have the times of {argument} in its index: join the two tables by "
            "their times, or pass a plain array if their rows do belong together"
        )
