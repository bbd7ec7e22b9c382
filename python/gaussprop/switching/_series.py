"""Shifts and convolutions along time."""

import numpy as np

from gaussprop._arrays import FloatArray


def shifted(array: FloatArray, later: int) -> FloatArray:
    """`array` moved `later` places along its first axis, with zeros in the gap."""
    moved = np.roll(array, later, axis=0)
    moved[slice(later) if later >= 0 else slice(later, None)] = 0
    return moved


def convolve(kernel: FloatArray, signal: FloatArray) -> FloatArray:
    """The response to each column of `signal`, over as many frames."""
    total = np.zeros(signal.shape)
    for lag, weight in enumerate(kernel[: len(signal)]):
        total[lag:] += weight * signal[: len(signal) - lag]
    return total
