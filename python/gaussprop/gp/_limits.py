"""The units in which a fit works, and the ranges that it searches."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray, real_array

Bounds: TypeAlias = Mapping[str, tuple[ArrayLike | None, ArrayLike | None]]

EPSILON = float(np.finfo(float).eps)
# These are in standard deviations of the data.
LENGTHSCALES = 1e-4, 1e5
SIGNAL_STD = 1e-6, 1e6
ROUNDING_GAP = 1e-9
LARGEST_NOISE_RATIO = 1e3


class Units(NamedTuple):
    """The centre and spread of each column of a table."""

    centre: FloatArray
    spread: FloatArray
    constant: np.ndarray

    @classmethod
    def of(cls, table: FloatArray, name: str) -> "Units":
        size = np.abs(table).max(0)
        if size.max() > 1e90:
            raise ValueError(f"{name} must stay below 1e90 in size, got {size.max():g}")
        # Summing a large offset would cost more digits than storing it did.
        shifted = table - table[0]
        spread = shifted.std(0)
        constant = (np.ptp(table, axis=0) <= 8 * EPSILON * size) | (spread < 1e-90)
        spread = np.where(constant, np.where(size > 1e-80, size, 1.0), spread)
        return cls(table[0] + np.where(constant, 0, shifted.mean(0)), spread, constant)

    def standardise(self, table: FloatArray) -> FloatArray:
        return np.where(self.constant, 0.0, (table - self.centre) / self.spread)


def detail_of(x: FloatArray) -> FloatArray:
    """The spread that each standardised column would have without its wide gaps, or else one.

    An outlier, or a jump between sessions, swells the spread far beyond any useful length scale.
    """
    detail = np.ones(x.shape[1])
    for d, column in enumerate(x.T):
        gaps = np.diff(np.sort(column))
        gaps = gaps[gaps > ROUNDING_GAP]
        # The divisor makes this the standard deviation of normal or uniform values.
        if len(gaps) >= 5 and (spread := np.median(gaps) * len(gaps) / 2.4) < 0.1:
            detail[d] = spread
    return detail


class Limits(NamedTuple):
    """The low and high end of each hyperparameter, on a first axis of two, in the data's units."""

    lengthscales: FloatArray
    signal_std: FloatArray
    noise_std: FloatArray
    prior_mean: FloatArray


def _broadcast(value: ArrayLike, name: str, shape: tuple[int, ...]) -> FloatArray:
    array = real_array(value, name)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} must have shape {shape}, or broadcast to it, got {array.shape}"
        ) from None


def _range(
    name: str, fixed: ArrayLike | None, bounds: Bounds, low: FloatArray, high: FloatArray
) -> FloatArray:
    """The user's range, with the default `low` and `high` where it is open."""
    least = -np.inf if name == "prior_mean" else 0.0
    if fixed is not None:
        if name in bounds:
            raise ValueError(f"{name} is both fixed and in bounds: give one or the other")
        label, ends = name, (fixed, fixed)
    elif name in bounds:
        label = f"bounds[{name!r}]"
        try:
            first, last = bounds[name]
        except (TypeError, ValueError):
            raise ValueError(f"{label} must be a pair (low, high), got {bounds[name]!r}") from None
        ends = (least if first is None else first, np.inf if last is None else last)
    else:
        return np.stack([low, high])
    own_low, own_high = (_broadcast(end, label, low.shape) for end in ends)
    if not np.all((own_low >= least) & (own_low < np.inf) & (own_high > least)):
        quality = "finite" if name == "prior_mean" else "positive and finite"
        raise ValueError(f"{label} must be {quality}, got {bounds.get(name, fixed)!r}")
    if np.any(own_low > own_high):
        raise ValueError(f"{label} must have low <= high, got {bounds[name]!r}")
    low = np.where(own_low > least, own_low, np.minimum(low, own_high))
    return np.stack([low, np.where(own_high < np.inf, own_high, np.maximum(high, low))])


def limits_of(
    x: Units,
    detail: FloatArray,
    y: Units,
    fixed: Mapping[str, ArrayLike | None],
    bounds: Bounds | None,
) -> Limits:
    bounds = {} if bounds is None else bounds
    if not isinstance(bounds, Mapping):
        raise TypeError(f"bounds must map names to pairs (low, high), got {bounds!r}")
    if unknown := set(bounds) - set(Limits._fields):
        raise ValueError(f"bounds may name {', '.join(Limits._fields)}; got {unknown.pop()!r}")
    # The data say nothing of a constant input, so the model ignores it.
    longest = np.tile(LENGTHSCALES[1] * x.spread, (len(y.spread), 1))
    shortest = np.where(x.constant, longest, LENGTHSCALES[0] * detail * x.spread)
    endless = np.full_like(y.spread, np.inf)
    defaults = {
        "lengthscales": (shortest, longest),
        "signal_std": (SIGNAL_STD[0] * y.spread, SIGNAL_STD[1] * y.spread),
        "noise_std": (np.zeros_like(endless), endless),
        # The likeliest mean gains almost nothing, and can lie far outside the targets.
        "prior_mean": (-endless, endless) if "prior_mean" in bounds else (y.centre, y.centre),
    }
    return Limits(*(_range(name, fixed[name], bounds, *defaults[name]) for name in Limits._fields))


def noise_ratio_range(limits: Limits, y: Units, rows: int, max_snr: float) -> FloatArray:
    """(2, E): the range of noise_std / signal_std."""
    signal, noise = limits.signal_std, limits.noise_std
    # The trace of the inverse kernel matrix is at most rows / ratio**2: a tenth of what is refused.
    safe = np.sqrt(100 * rows * EPSILON)
    # A low ceiling on the noise overrides max_snr, which would otherwise squeeze the signal.
    floor = np.maximum(np.minimum(1 / max_snr, noise[1] / (100 * y.spread)), safe)
    needed = floor * np.minimum(y.spread, signal[1])
    for e in np.flatnonzero((noise[1] < needed) & (signal[0] < signal[1]) & ~y.constant):
        raise ValueError(
            f"noise_std of output {e} is held to {noise[1, e]:g}, too small beside targets "
            f"that vary by {y.spread[e]:.2g}: allow at least {1.1 * needed[e]:.2g}"
        )
    possible = noise[0] / signal[1], noise[1] / signal[0]
    return np.stack([np.clip(floor, *possible), np.clip(LARGEST_NOISE_RATIO, *possible)])
