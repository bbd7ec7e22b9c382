"""The one conversion from array-likes to the float64 arrays that the core reads."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop import _core

FloatArray = NDArray[np.float64]


def real_array(value: ArrayLike, name: str) -> FloatArray:
    """`value` as a C-ordered float64 array, with missing entries as NaN. Errors name `name`."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.names:
        # A table with named columns, as np.genfromtxt reads it.
        table: Any = value if isinstance(value, np.ndarray) else array
        return np.stack([real_array(table[column], name) for column in array.dtype.names], -1)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real, got complex numbers")
    if value is None or array.dtype.kind not in "fiubO":
        arrived = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must hold real numbers, got {arrived}")
    if array.dtype != np.float64 or not array.flags.c_contiguous:
        _core.require_memory(8.0 * array.size, f"a float64 copy of {name}", "split it")
    if (missing := _missing(value, array)) is not None:
        array = np.where(missing, np.nan, array)
    try:
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
    return array if array.flags.aligned else array.copy()


def _missing(value: Any, array: NDArray[Any]) -> Any:
    """The entries that `value` marks as missing in a way that its plain `array` has lost."""
    if isinstance(value, np.ma.MaskedArray):
        return value.mask
    if isinstance(value, list | tuple):
        masked = array.ndim > 1 and np.ma.MaskedArray in map(type, value)
        return np.ma.array(value).mask if masked else None
    return value.isna() if array.dtype.kind == "O" and hasattr(value, "isna") else None
