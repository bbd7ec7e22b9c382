"""Times and steps, which logs give as numbers, durations or timestamps."""

from datetime import datetime, timedelta
from typing import Any, TypeAlias

import numpy as np

from gaussprop._arrays import FloatArray, real_array

Duration: TypeAlias = float | timedelta | np.timedelta64


def time_array(value: Any, name: str) -> FloatArray:
    """`real_array`, with durations in seconds, and timestamps in seconds from the first."""
    times = np.asarray(value, dtype=None if hasattr(value, "dtype") else object)
    first = times.flat[0] if times.size else None
    if isinstance(first, datetime | np.datetime64):
        times, first = np.asarray(times - times.ravel()[:1]), timedelta()
    if isinstance(first, timedelta | np.timedelta64):
        return np.asarray(times.astype("timedelta64[ns]") / np.timedelta64(1, "s"))
    return real_array(value, name)


def step_length(dt: Duration) -> float:
    """The checked argument `dt`."""
    length = time_array(dt, "dt")
    if length.ndim or not 0 < length < np.inf:
        raise ValueError(f"dt must be positive and finite, and one number, got {dt}")
    return float(length)
