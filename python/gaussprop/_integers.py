"""The checks of integer arguments."""

import operator
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray, real_array


def integer(value: SupportsIndex, name: str, least: int = -(2**62)) -> int:
    """`value` as an int, from `least` up to what the core can count. Errors name `name`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not least <= number <= 2**62:
        limit = f"at least {least}" if number < least else "at most 2**62"
        raise ValueError(f"{name} must be {limit}, got {number}")
    return number


def indices_of(value: ArrayLike, name: str) -> FloatArray:
    """`value` as the core takes indices. A mask would otherwise pass for zeros and ones."""
    indices = real_array(value, name)
    if np.asarray(value).dtype == bool:
        raise TypeError(
            f"{name} must hold indices, got a mask: pass {np.flatnonzero(indices).tolist()}"
        )
    return indices
