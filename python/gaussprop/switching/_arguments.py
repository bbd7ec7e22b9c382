"""Python's numbers and lists of runs, in the types that the core takes."""

from typing import Any

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop.switching._results import Posterior, Stimulus

Run = tuple[FloatArray, FloatArray | None]
"""The frames of a run, and its stimulus."""


def real_number(value: Any, name: str) -> float:
    """`value` as a float. Errors name `name`."""
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a real number, got {value!r}")
    return float(number)


def is_list_of_runs(y: Any) -> bool:
    """Whether `y` is a sequence of matrices, rather than one matrix."""
    if isinstance(y, list | tuple) or (
        isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype == object
    ):
        return len(y) == 0 or _axes(y[0]) >= 2
    return _axes(y) == 3


def matrix_of(stimulus: Any) -> Any:
    """What `stimulus_from_events` returns stands for its matrix."""
    return stimulus.matrix if isinstance(stimulus, Stimulus) else stimulus


def one_posterior(posterior: Any) -> Posterior:
    """Refuses anything else, such as the list that several runs give."""
    if not isinstance(posterior, Posterior):
        kind = type(posterior).__name__
        raise TypeError(f"posterior must be the result of infer for one run, got a {kind}")
    return posterior


def pair_runs(y: Any, stimulus: Any) -> list[tuple[Any, Any]]:
    """The run `y`, or each in a list, with its stimulus."""
    stimulus = matrix_of(stimulus)
    if not is_list_of_runs(y):
        return [(y, stimulus)]
    if stimulus is None:
        return [(run, None) for run in y]
    is_list = is_list_of_runs(stimulus)
    if not is_list or len(stimulus) != len(y):
        arrived = f"a list of {len(stimulus)}" if is_list else "no list of matrices"
        raise ValueError(
            f"stimulus must be a list with a matrix for each of the {len(y)} runs, got {arrived}"
        )
    return list(zip(y, stimulus, strict=True))


def read_runs(runs: Any, stimulus: Any, name: str = "runs") -> list[Run]:
    """One run or a list of them, as a list of arrays that agree in their columns."""
    pairs = pair_runs(runs, stimulus)
    if not pairs:
        raise ValueError(f"{name} must hold at least one run")
    arrays = [
        (real_array(y, f"{name}[{i}]"), None if s is None else real_array(s, f"stimulus[{i}]"))
        for i, (y, s) in enumerate(pairs)
    ]
    y, s = arrays[0]
    if y.ndim != 2 or 0 in y.shape:
        raise ValueError(f"{name}[0] must have shape (frames, features), got {y.shape}")
    stimuli = 0 if s is None else s.shape[1] if s.ndim == 2 else 1
    _core.switching.check_runs(arrays, y.shape[1], stimuli, name)
    return arrays if stimuli else [(y, None) for y, _ in arrays]


def observed(y: FloatArray) -> Any:
    """Whether each frame of a checked run was observed."""
    return ~np.isnan(y[:, 0])


def _axes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))
