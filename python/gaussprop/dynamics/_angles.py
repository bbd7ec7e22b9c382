"""Angles as logs hold them: wrapped or not, with glitches, and sometimes in degrees by mistake."""

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray

TURN = 2 * np.pi
# The share of a log's rows, at each end of an angle's range, that may be glitches.
GLITCH_SHARE = 0.05
# How far noise may carry a wrapped angle past the ends of its range, as a share of a turn.
OVERSHOOT = 0.05
# The test for degrees needs no more rows than this to be sure.
MOST_ROWS = 5000
# It predicts each of this many stretches of the log from the others, and most must agree.
FOLDS, AGREEING_FOLDS = 8, 7
# Reading an angle in degrees must cut the squared error of some state's change by this share.
CLEAR_GAIN = 0.25
# That cut must also be this share of the change's variance, or it is only a trend in a residual.
MATERIAL_GAIN = 0.02
# Least squares needs this many rows for each weight to say anything.
ROWS_PER_WEIGHT = 3
# A velocity is an angle's rate of change if they differ by less than this share of its spread.
RATE_ERROR = 0.2

ADVICE = "convert it with np.radians"


def unwrapped(angle: FloatArray, name: str) -> FloatArray:
    """A logged angle without the jumps of a whole turn. Refuses one that wraps as degrees do."""
    low, high = _usual_range(angle)
    # Wrapping keeps an angle within one turn or, by C's fmod, within a turn of zero. Any other is
    # unwrapped already, however fast it moves.
    room = (1 + OVERSHOOT) * TURN
    if high - low < room or max(high, -low) < room:
        # A huge glitch would leave its rounding error in every later row.
        near = np.where(np.abs(angle - low) > 2 * room, low + np.fmod(angle - low, TURN), angle)
        return np.unwrap(near)
    steps = np.abs(np.diff(angle))
    turns_in_degrees = np.abs(steps - 360) < min(3 * _usual_range(steps)[1] + 1, 90)
    if max(high, -low) <= 360 * (1 + OVERSHOOT) and turns_in_degrees.any():
        row = turns_in_degrees.argmax()
        raise ValueError(
            f"{name} must be in radians, but it jumps by {steps[row]:.0f} at row {row + 1}, as "
            f"degrees do: {ADVICE}"
        )
    return angle


def require_radians(
    inputs: FloatArray,
    changes: FloatArray,
    angles: NDArray[np.int_],
    dt: float | None,
    labels: list[str],
    argument: str,
) -> None:
    """Refuses an angle that is in degrees, as judged from a log's steps.

    The size of an angle cannot tell degrees from the many turns of a shaft, but its rate of change
    and its effect on the motion can.
    """
    if len(inputs) == 0 or angles.size == 0:
        return
    low, high = _usual_range(changes)
    ordinary = (np.abs(changes - (low + high) / 2) <= 2 * (high - low)).all(axis=1)
    stride = 1 + len(inputs) // MOST_ROWS
    x, y = inputs[ordinary][::stride], changes[ordinary][::stride]
    for angle in angles if len(x) else ():
        low, high = _usual_range(x[:, angle])
        # Within one turn, the sine and cosine lose nothing whatever the unit.
        if high - low <= TURN:
            continue
        fault = f"the angle in column {labels[angle]} of {argument} must be in radians, but"
        if dt is not None and (rate := _rate_in_radians(x, y, y[:, angle] / dt)) is not None:
            raise ValueError(
                f"{fault} it moves 57.3 times as fast as column {labels[rate]}: {ADVICE}"
            )
        if _repeats_every_360(x[:, angle], np.delete(x, angles, axis=1), y):
            raise ValueError(
                f"{fault} the motion does not repeat as it goes from {low:.3g} to {high:.3g}: if "
                f"it is in degrees, {ADVICE}, and if whole turns matter, as on a winch, leave it "
                "out of angles"
            )


def _rate_in_radians(inputs: FloatArray, changes: FloatArray, rate: FloatArray) -> int | None:
    """The state, if any, that is an angle's `rate` of change converted from degrees to radians."""
    halfway = inputs[:, : changes.shape[1]] + changes / 2
    errors = np.linalg.norm(halfway - np.radians(rate)[:, None], axis=0)
    best = int(errors.argmin())
    return (
        best if errors[best] < RATE_ERROR * np.linalg.norm(np.radians(rate - rate.mean())) else None
    )


def _repeats_every_360(angle: FloatArray, others: FloatArray, changes: FloatArray) -> bool:
    """Whether least squares predicts held-out changes clearly better with the angle as degrees."""
    # The square is for drag and centrifugal forces, which could pass for the angle's effect.
    plain = np.c_[np.ones(len(angle)), others, others * np.abs(others)]
    if len(angle) < ROWS_PER_WEIGHT * (plain.shape[1] + 2):
        return False
    in_radians, in_degrees = (
        _held_out_error(np.c_[plain, np.sin(phase), np.cos(phase)], changes)
        for phase in (angle, np.radians(angle))
    )
    gains = in_radians - in_degrees
    needed = np.maximum(CLEAR_GAIN * in_radians.mean(axis=0), MATERIAL_GAIN * changes.var(axis=0))
    clear = (gains.mean(axis=0) > needed) & ((gains > 0).sum(axis=0) >= AGREEING_FOLDS)
    moving = np.ptp(changes, axis=0) > 0
    return bool((clear & moving).any() and (gains.mean(axis=0) >= -needed)[moving].all())


def _usual_range(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The least and greatest of each column, glitches aside."""
    ordered = np.sort(values, axis=0)
    glitches = min(int(np.ceil(GLITCH_SHARE * len(values))), (len(values) - 1) // 3)
    return ordered[glitches], ordered[-1 - glitches]


def _held_out_error(features: FloatArray, targets: FloatArray) -> FloatArray:
    """(FOLDS, targets): the mean squared error on each stretch, of least squares on the others."""
    features = features / (np.abs(features).max(axis=0) + np.finfo(float).tiny)
    errors = []
    for fold in np.array_split(np.arange(len(targets)), FOLDS):
        rest = np.delete(features, fold, axis=0), np.delete(targets, fold, axis=0)
        predicted = features[fold] @ np.linalg.lstsq(*rest, rcond=None)[0]
        errors.append(np.mean((predicted - targets[fold]) ** 2, axis=0))
    return np.array(errors)
