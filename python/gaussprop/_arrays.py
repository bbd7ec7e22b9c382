"""The one conversion from array-likes to the float64 arrays that the core reads."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]


def real_array(value: ArrayLike, name: str) -> FloatArray:
    """`value` as a C-ordered float64 array, with masked entries as NaN. Errors name `name`."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real, got complex numbers")
    if value is None or array.dtype.kind not in "fiubO":
        arrived = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must hold real numbers, got {arrived}")
    try:
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
    if isinstance(value, np.ma.MaskedArray):
        return np.ascontiguousarray(np.where(value.mask, np.nan, array)).reshape(array.shape)
    return array if array.flags.aligned else array.copy()
