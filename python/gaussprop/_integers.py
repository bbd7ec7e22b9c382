"""The one check of an integer argument."""

import operator
from typing import SupportsIndex


def integer(value: SupportsIndex, name: str, least: int = -(2**62)) -> int:
    """`value` as an int, from `least` up to what the core can count. Errors name `name`."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    number = operator.index(value)
    if not least <= number <= 2**62:
        limit = f"at least {least}" if number < least else "at most 2**62"
        raise ValueError(f"{name} must be {limit}, got {number}")
    return number
