"""The units in which a fit works, and the ranges that it searches."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray, real_array
from gaussprop._names import Names, by_name

Bounds: TypeAlias = Mapping[str, tuple[ArrayLike | None, ArrayLike | None]]
Fixed: TypeAlias = Mapping[str, ArrayLike | None]

EPSILON = float(np.finfo(float).eps)
# Larger values would overflow when they are squared and summed, and smaller spreads underflow.
LARGEST_VALUE, LEAST_SPREAD = 1e90, 1e-90
# Values that differ by less than this share of their size differ only by rounding.
ROUNDING = 8 * EPSILON
# A constant below this, such as the sine of pi, is zero and says nothing of the column's units.
ZERO = 1e-14
# The default ranges, in standard deviations of the data. Both ends are beyond any useful model.
LENGTHSCALES = 1e-4, 1e5
SIGNAL_STD = 1e-6, 1e6
LARGEST_NOISE_RATIO = 1e3
# The length scale of an input that never varied, over its size. The model then knows nothing a
# percent away, and still ignores rounding to single precision.
CONSTANT_LENGTHSCALE = 1e-3
# Under a ceiling on noise_std, signal_std may still reach this many standard deviations.
SIGNAL_HEADROOM = 100
# The standard deviation of normal values over their median absolute deviation.
STD_PER_MAD = 1.4826
# An input is rarely active if all but this share of its values, at each end, span less than this
# share of its range. Normal values span a third of theirs, even in a million rows.
RARE_SHARE = 0.05
# Standardised values that are closer than this are repeats. It takes a few gaps to judge by.
LEAST_GAP, LEAST_GAPS = 1e-9, 5
# The median gap between normal or uniform values, times their number, in standard deviations.
GAPS_PER_STD = 2.4
# The ordinary starting points reach length scales down to this share of the spread.
NARROW_BULK = 0.1


class Units(NamedTuple):
    """The centre and spread of each column of a table."""

    centre: FloatArray
    spread: FloatArray
    constant: np.ndarray

    @classmethod
    def of(cls, table: FloatArray, name: str, noise_var: FloatArray | None = None) -> "Units":
        """An entry counts for less as its `noise_var` exceeds the variance of its column."""
        size = np.abs(table).max(0)
        if size.max() > LARGEST_VALUE:
            raise ValueError(f"{name} must stay below 1e90 in size, got {size.max():g}")
        # Summing a large offset would cost more digits than storing it did.
        origin = table[0] if noise_var is None else np.median(table, 0)
        shifted = table - origin
        mean, spread = shifted.mean(0), shifted.std(0)
        constant = (np.ptp(table, axis=0) <= ROUNDING * size) | (spread < LEAST_SPREAD)
        if noise_var is not None:
            typical = STD_PER_MAD * np.median(np.abs(shifted), 0)
            typical = np.maximum(np.where(typical > 0, typical, spread), LEAST_SPREAD)
            weights = 1 / (typical**2 + noise_var)
            mean = np.average(shifted, 0, weights)
            spread = np.sqrt(np.average((shifted - mean) ** 2, 0, weights))
            constant |= spread < LEAST_SPREAD
        spread = np.where(constant, np.where(size > ZERO, size, 1.0), spread)
        return cls(origin + np.where(constant, 0, mean), spread, constant)

    def standardise(self, table: FloatArray) -> FloatArray:
        return np.where(self.constant, 0.0, (table - self.centre) / self.spread)


class Inputs(NamedTuple):
    """The standardised inputs, and what the spacing of each column's values shows."""

    x: FloatArray
    units: Units
    # The spread that a column would have without its wide gaps, or else one. An outlier, or a
    # jump between sessions, inflates the standard deviation far beyond any useful length scale.
    bulk_spread: FloatArray
    # Whether a column has nearly the same value in all but a few rows.
    rare: np.ndarray

    @classmethod
    def of(cls, inputs: FloatArray) -> "Inputs":
        units, ordered = Units.of(inputs, "inputs"), np.sort(inputs, axis=0)
        tail, span = int(RARE_SHARE * len(inputs)), ordered[-1] - ordered[0]
        rare = (ordered[-1 - tail] - ordered[tail] < RARE_SHARE * span) & ~units.constant
        # A rare input's standard deviation is far below the distance between its values. Length
        # scales that short leave the active rows unrelated to the rest, and give no gradient.
        units = units._replace(spread=np.where(rare, span / 2, units.spread))
        bulk_spread = np.ones(len(span))
        for d, column in enumerate(units.standardise(ordered).T):
            gaps = np.diff(column)
            gaps = gaps[gaps > LEAST_GAP]
            if len(gaps) >= LEAST_GAPS:
                spread = np.median(gaps) * len(gaps) / GAPS_PER_STD
                bulk_spread[d] = spread if spread < NARROW_BULK else 1
        return cls(units.standardise(inputs), units, bulk_spread, rare)


def resolution_of(targets: FloatArray) -> FloatArray:
    """The step of each column that is mostly one value and otherwise quantised, or else zero.

    A coarse sensor on a slow machine gives such changes. The few that are not zero are its signal.
    """
    distances = np.sort(np.abs(targets - np.median(targets, 0)), axis=0)
    steps = np.zeros(targets.shape[1])
    for e in np.flatnonzero(distances[len(distances) // 2] == 0):
        least = distances[distances[:, e] > 0, e][:LEAST_GAPS]
        # One step is less than half as large again as another, and two steps are more.
        if len(least) == LEAST_GAPS and least[-1] < 1.5 * least[0]:
            steps[e] = least[0]
    return steps


class Limits(NamedTuple):
    """The low and high end of each hyperparameter, on a first axis of two, in the data's units."""

    lengthscales: FloatArray
    signal_std: FloatArray
    noise_std: FloatArray
    prior_mean: FloatArray


def broadcast(value: ArrayLike, name: str, shape: tuple[int, ...]) -> FloatArray:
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
        first, last = bounds[name]
        ends = (least if first is None else first, np.inf if last is None else last)
    else:
        return np.stack([low, high])
    own_low, own_high = (broadcast(end, label, low.shape) for end in ends)
    if not np.all((own_low >= least) & (own_low < np.inf) & (own_high > least)):
        quality = "finite" if name == "prior_mean" else "positive and finite"
        raise ValueError(f"{label} must be {quality}, got {bounds.get(name, fixed)!r}")
    if np.any(own_low > own_high):
        raise ValueError(f"{label} must have low <= high, got {bounds[name]!r}")
    low = np.where(own_low > least, own_low, np.minimum(low, own_high))
    return np.stack([low, np.where(own_high < np.inf, own_high, np.maximum(high, low))])


def in_order(
    fixed: Fixed, bounds: Bounds | None, columns: Names, outputs: Names
) -> tuple[Fixed, Bounds]:
    """The user's fixed values and checked bounds, with labelled entries in the data's order."""

    def ordered(name: str, value: Any) -> Any:
        if name == "lengthscales":
            return by_name(value, columns, name, outputs)
        return by_name(value, outputs, name)

    if not isinstance(bounds, Mapping | None):
        raise TypeError(f"bounds must map names to pairs (low, high), got {bounds!r}")
    pairs = {}
    for name, ends in (bounds or {}).items():
        if name not in Limits._fields:
            raise ValueError(f"bounds may name {', '.join(Limits._fields)}; got {name!r}")
        try:
            low, high = ends
        except (TypeError, ValueError):
            raise ValueError(f"bounds[{name!r}] must be a pair (low, high), got {ends!r}") from None
        pairs[name] = ordered(name, low), ordered(name, high)
    return {name: ordered(name, value) for name, value in fixed.items()}, pairs


def limits_of(inputs: Inputs, y: Units, fixed: Fixed, bounds: Bounds) -> Limits:
    x = inputs.units
    longest = np.tile(LENGTHSCALES[1] * x.spread, (len(y.spread), 1))
    shortest = np.tile(LENGTHSCALES[0] * inputs.bulk_spread * x.spread, (len(y.spread), 1))
    endless = np.full_like(y.spread, np.inf)
    defaults = {
        "lengthscales": (shortest, longest),
        "signal_std": (SIGNAL_STD[0] * y.spread, SIGNAL_STD[1] * y.spread),
        "noise_std": (np.zeros_like(endless), endless),
        # The likeliest mean gains almost nothing, and can lie far outside the targets.
        "prior_mean": (-endless, endless) if "prior_mean" in bounds else (y.centre, y.centre),
    }
    limits = Limits(*(_range(name, fixed[name], bounds, *defaults[name]) for name in defaults))
    # The data cannot choose the length scale of a constant input.
    if x.constant.any():
        held = np.clip(CONSTANT_LENGTHSCALE * x.spread, *limits.lengthscales)
        limits = limits._replace(lengthscales=np.where(x.constant, held, limits.lengthscales))
    return limits


def noise_ratio_range(limits: Limits, y: Units, rows: int, max_snr: float) -> FloatArray:
    """(2, E): the range of noise_std / signal_std."""
    signal, noise = limits.signal_std, limits.noise_std
    # The trace of the inverse kernel matrix is at most rows / ratio**2: a tenth of what is refused.
    safe = np.sqrt(100 * rows * EPSILON)
    # A low ceiling on the noise overrides max_snr, which would otherwise squeeze the signal.
    floor = np.maximum(np.minimum(1 / max_snr, noise[1] / (SIGNAL_HEADROOM * y.spread)), safe)
    needed = floor * np.minimum(y.spread, signal[1])
    for e in np.flatnonzero((noise[1] < needed) & (signal[0] < signal[1]) & ~y.constant):
        raise ValueError(
            f"noise_std of output {e} is held to {noise[1, e]:g}, too small beside targets "
            f"that vary by {y.spread[e]:.2g}: allow at least {1.1 * needed[e]:.2g}"
        )
    possible = noise[0] / signal[1], noise[1] / signal[0]
    return np.stack([np.clip(floor, *possible), np.clip(LARGEST_NOISE_RATIO, *possible)])
