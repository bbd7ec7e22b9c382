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
# It predicts each of this many stretches of the log from the others.
FOLDS = 8
# Reading an angle in degrees must cut the squared error of some state's change by this share.
CLEAR_GAIN = 0.25
# That cut must also be this share of the change's variance, or it is only a trend in a residual.
MATERIAL_GAIN = 0.02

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
    inputs: FloatArray, changes: FloatArray, angles: NDArray[np.int_], names: list[str]
) -> None:
    """Refuses an angle if the changes of state repeat with it every 360, rather than every 2 pi.

    The size of an angle cannot tell degrees from the many turns of a shaft, but its effect can. We
    compare two least-squares fits of the changes, one for each reading, on rows held out.
    """
    stride = 1 + len(inputs) // MOST_ROWS
    inputs, changes = inputs[::stride], changes[::stride]
    for angle in angles if len(inputs) else ():
        low, high = _usual_range(inputs[:, angle])
        # Within one turn, the sine and cosine lose nothing whatever the unit.
        if high - low <= TURN:
            continue
        low, high = _usual_range(changes)
        ordinary = (np.abs(changes - (low + high) / 2) <= 2 * (high - low)).all(axis=1)
        x, y = inputs[ordinary], changes[ordinary]
        others = np.delete(x, angles, axis=1)
        shared = np.c_[np.ones(len(x)), others, others * np.abs(others)]
        if len(x) < 3 * (shared.shape[1] + 2):
            continue
        in_radians, in_degrees = (
            _held_out_error(np.c_[shared, np.sin(phase), np.cos(phase)], y)
            for phase in (x[:, angle], np.radians(x[:, angle]))
        )
        needed = np.maximum(CLEAR_GAIN * in_radians, MATERIAL_GAIN * y.var(axis=0))
        material = (in_radians - in_degrees > needed) & (np.ptp(y, axis=0) > 0)
        if material.any() and not (in_degrees - in_radians > needed).any():
            raise ValueError(
                f"the angle in column {names[angle]} of states must be in radians, but the motion "
                f"does not repeat as it goes from {x[:, angle].min():.3g} to "
                f"{x[:, angle].max():.3g}: if it is in degrees, {ADVICE}, and if whole turns "
                "matter, as on a winch, leave it out of angles"
            )


def _usual_range(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The least and greatest of each column, glitches aside."""
    ordered = np.sort(values, axis=0)
    glitches = min(int(np.ceil(GLITCH_SHARE * len(values))), (len(values) - 1) // 3)
    return ordered[glitches], ordered[-1 - glitches]


def _held_out_error(features: FloatArray, targets: FloatArray) -> FloatArray:
    """The mean squared error of least squares for each target, by cross-validation."""
    features = features / (np.abs(features).max(axis=0) + np.finfo(float).tiny)
    errors = np.empty_like(targets)
    for fold in np.array_split(np.arange(len(targets)), FOLDS):
        rest = np.delete(features, fold, axis=0), np.delete(targets, fold, axis=0)
        errors[fold] = features[fold] @ np.linalg.lstsq(*rest, rcond=None)[0] - targets[fold]
    return np.asarray(np.mean(errors**2, axis=0))
