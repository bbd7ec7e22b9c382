"""Readings that no machine could have given, such as a logger's -999."""

import numpy as np

from gaussprop._arrays import FloatArray

# The usual range of a column leaves out this share of its values at each end.
TAIL = 0.05
# A glitch lies this many times that range's width outside it. Its neighbours lie within the second.
FAR, NEAR = 3, 0.5
# The most rows in a row that count as one glitch. A longer excursion may be the machine's own.
LONGEST_GLITCH = 3


def without_glitches(outputs: FloatArray, controls: FloatArray) -> FloatArray:
    """The outputs, with NaN for each brief jump to a far value and back.

    If a control has such values too, the jumps may be the machine's response, and they all stay.
    """
    if (_excess(controls) > FAR).any():
        return outputs
    cleaned = outputs.copy()
    for column, excess in zip(cleaned.T, _excess(outputs).T, strict=True):
        edges = np.flatnonzero(np.diff(excess > NEAR, prepend=False, append=False))
        for first, end in edges.reshape(-1, 2):
            if end - first <= LONGEST_GLITCH and (excess[first:end] > FAR).all():
                column[first:end] = np.nan
    return cleaned


def _excess(table: FloatArray) -> FloatArray:
    """How far each entry is outside its column's usual range, in widths of that range."""
    if table.size == 0:
        return table
    low, high = np.nanquantile(table, [TAIL, 1 - TAIL], axis=0)
    outside = np.maximum(low - table, table - high)
    excess = np.zeros_like(table)
    np.divide(outside, high - low, out=excess, where=high > low)
    return excess
