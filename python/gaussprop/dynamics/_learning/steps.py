"""The steps of the logs, and how they follow one another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._model import Dynamics, seen_angles
from gaussprop.pieces import PieceLike

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# Held-out errors come from this many folds, or from one for each run if there are three or four.
FOLDS, LEAST_RUNS = 5, 3
# A step continues the last if their states agree to this share of the state's size.
ROUNDING = 1e-12
# The slope of the known part is a difference over this share of each state's spread.
DIFFERENCE = 1e-5
# A longer log is sampled in this many evenly spaced blocks.
SAMPLED_BLOCKS = 20


class Features:
    """What the learned part sees of the state and the controls, as in a `Dynamics`."""

    def __init__(self, model: Dynamics) -> None:
        self.states = model.n_outputs
        self.angles = [model.features[place] for place in seen_angles(model)]
        self.others = [d for d in model.features if d not in self.angles]

    def __call__(self, inputs: FloatArray) -> FloatArray:
        """(n, F)."""
        angles = inputs[:, self.angles]
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2)
        return np.hstack([inputs[:, self.others], waves.reshape(len(inputs), -1)])

    @property
    def mirror(self) -> FloatArray:
        """(F,): the sign that each feature takes when the state and the controls change theirs."""
        return np.array([-1.0] * len(self.others) + [-1.0, 1.0] * len(self.angles))

    def slope(self, features: FloatArray) -> FloatArray:
        """(n, F, E): the derivatives of these features by the state."""
        slope = np.zeros((*features.shape, self.states))
        for place, d in enumerate(self.others):
            if d < self.states:
                slope[:, place, d] = 1
        for k, d in enumerate(self.angles):
            sine = len(self.others) + 2 * k
            slope[:, sine, d], slope[:, sine + 1, d] = features[:, sine + 1], -features[:, sine]
        return slope


@dataclass(frozen=True)
class Steps:
    """n steps of a machine with E states."""

    features: Features
    # The states that the learned part corrects.
    outputs: list[int]
    # (n, D): each state and its controls. (n, E): its change, and the part that is not known.
    inputs: FloatArray
    changes: FloatArray
    targets: FloatArray
    # (n, E, E): the slope of the next state by the state, without the learned part.
    known_slope: FloatArray
    # (n,): whether the next row is the next step, and the fold in which each row is held out.
    linked: Mask
    fold: Indices

    @classmethod
    def of(
        cls,
        model: Dynamics,
        known: PieceLike | None,
        inputs: FloatArray,
        changes: FloatArray,
        rows: Indices,
    ) -> "Steps":
        """These `rows` of the logs' steps, for a model with the columns of `model`."""
        E = changes.shape[1]
        states = inputs[:, :E]
        gaps = np.abs(states[:-1] + changes[:-1] - states[1:])
        continues = np.all(gaps <= ROUNDING * np.abs(states).max(axis=0), axis=1)
        run = np.r_[0, np.cumsum(~continues)][rows]
        fold = _folds(run)
        linked = (np.diff(rows) == 1) & (np.diff(run) == 0) & (np.diff(fold) == 0)
        inputs, changes = inputs[rows], changes[rows]
        targets, slope = changes, np.tile(np.eye(E), (len(rows), 1, 1))
        if known is not None:
            value = known.predict(inputs).mean
            targets = changes - value
            for e in np.flatnonzero(np.ptp(inputs[:, :E], axis=0)):
                # Towards the middle of the log, which keeps within the known part's domain.
                moved, column = inputs.copy(), inputs[:, e]
                step = DIFFERENCE * column.std() * np.where(column > column.mean(), -1, 1)
                moved[:, e] += step
                slope[:, :, e] += (known.predict(moved).mean - value) / step[:, None]
        features, outputs = Features(model), list(model.outputs)
        return cls(features, outputs, inputs, changes, targets, slope, np.r_[linked, False], fold)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def states(self) -> FloatArray:
        """(n, E)."""
        return self.inputs[:, : self.changes.shape[1]]

    def inputs_with(self, errors: FloatArray, rows: Indices | slice) -> FloatArray:
        """The inputs of these rows, with states that are `errors` (n, E) above the measured."""
        inputs = self.inputs[rows].copy()
        inputs[:, : errors.shape[1]] += errors
        return inputs

    def known_errors(self, errors: FloatArray, rows: Indices | slice) -> FloatArray:
        """What those errors become in a step of the known part, which is taken as linear."""
        return np.asarray(
            np.einsum("nij,nj->ni", self.known_slope[rows], errors) - self.targets[rows]
        )

    @cached_property
    def rounding(self) -> FloatArray:
        """(E,): a least variance, so that a state which is predicted exactly still has a scale."""
        size = np.abs(self.states).max(axis=0)
        return np.asarray(np.square(ROUNDING * np.where(size > 0, size, 1)))

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def remaining(self) -> Indices:
        """(n,): the number of steps that follow one another from each row on."""
        ends, rows = np.flatnonzero(~self.linked), np.arange(len(self))
        return ends[np.searchsorted(ends, rows)] + 1 - rows


def sampled_rows(rows: Indices, most: int) -> Indices:
    """The rows, or if there are too many, blocks of them from all over the logs."""
    if len(rows) <= most:
        return rows
    blocks = np.array_split(rows, SAMPLED_BLOCKS)
    return np.concatenate([block[: most // SAMPLED_BLOCKS] for block in blocks])


def _folds(run: Indices) -> Indices:
    """Whole runs, unless there are too few or one holds most steps, and else even blocks."""
    n = len(run)
    _, first, place, lengths = np.unique(
        run, return_index=True, return_inverse=True, return_counts=True
    )
    if len(lengths) < LEAST_RUNS or lengths.max() > n / 2:
        return np.arange(n) * FOLDS // n
    if len(lengths) <= FOLDS:
        return place
    return np.unique((2 * first + lengths) * FOLDS // (2 * n), return_inverse=True)[1][place]
