"""Python's numbers and lists of runs, matched by name and in the types that the core takes."""

import os
from collections.abc import Iterator, Mapping, ValuesView
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._names import Names, by_name, checked_names, column_names, entry_names, order_of
from gaussprop.switching._results import Posterior, Stimulus

Run = tuple[FloatArray, FloatArray | None]
"""The frames of a run, and its stimulus."""


class Runs(NamedTuple):
    """Checked runs, and the names of their columns."""

    runs: list[Run]
    feature_names: Names
    conditions: Names


def real_number(value: Any, name: str) -> float:
    """`value` as a float. Errors name `name`."""
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a real number, got {value!r}")
    return float(number)


def read_response(response: Any, n_features: int | None = None) -> FloatArray:
    """`response` as an array. A list of them, one for each run, is the likely mistake."""
    if type(response) is np.ndarray and response.dtype == np.float64:
        return response
    if isinstance(response, list | tuple) and all(np.ndim(each) == 1 for each in response):
        lengths = {len(each) for each in response}
        if len(lengths) > 1 or (n_features and lengths - {n_features}):
            raise ValueError(
                "response must be one array, which all runs share, but got a list of "
                f"{len(response)} with lengths {sorted(lengths)}. Resample runs of different TRs "
                "to one TR, or fit them separately. A response for each feature has shape (L, D)"
            )
    return real_array(response, "response")


def is_list_of_runs(y: Any) -> bool:
    """Whether `y` is a sequence of matrices, rather than one matrix."""
    if isinstance(y, Stimulus):
        return is_list_of_runs(y.matrix)
    if isinstance(y, list | tuple) or (
        isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype == object
    ):
        first = next((each for each in y if each is not None), None)
        if _axes(first) == 1 and hasattr(first, "shape"):
            # Vectors of different lengths cannot be the frames of one run.
            return len({len(each) for each in y if hasattr(each, "__len__")}) > 1
        return len(y) == 0 or _axes(first) >= 2
    return _axes(y) == 3


def one_posterior(posterior: Any) -> Posterior:
    """Refuses anything else, such as the list that several runs give."""
    if not isinstance(posterior, Posterior):
        kind = type(posterior).__name__
        raise TypeError(f"posterior must be the result of infer for one run, got a {kind}")
    return posterior


def counted_names(names: Any, count: int, argument: str) -> Names:
    """A distinct name for each of `count` columns, or none."""
    if names is None:
        return ()
    texts = checked_names(names, argument)
    if texts and len(texts) != count:
        raise ValueError(f"{argument} must be {count} distinct names, got {list(texts)}")
    return texts


def last_length(array: Any, argument: str) -> int:
    """The number of columns, before the array's shape has been checked."""
    return (0, *real_array(array, argument).shape)[-1]


def conditions_of(stimulus: Any, argument: str = "stimulus") -> Names:
    """The names of the columns of one run's stimulus, or of one frame's."""
    if not isinstance(stimulus, Stimulus):
        return entry_names(stimulus, argument)
    count = last_length(stimulus.matrix, argument)
    return counted_names([*map(str, stimulus.conditions)], count, f"the conditions of {argument}")


def stimulus_by_name(stimulus: Any, conditions: Names, argument: str = "stimulus") -> Any:
    """The matrix of one run's stimulus, or one frame's row, in the order of `conditions`."""
    if not isinstance(stimulus, Stimulus):
        return by_name(stimulus, conditions, argument)
    given = conditions_of(stimulus, argument)
    if not (given and conditions) or given == conditions:
        return stimulus.matrix
    if set(given) != set(conditions):
        raise ValueError(
            f"{argument} must have the conditions {list(conditions)}, got {list(given)}: give "
            "stimulus_from_events the events of all runs at once, or pass it those conditions "
            "with allow_absent=True"
        )
    return real_array(stimulus.matrix, argument)[..., order_of(given, conditions, argument)]


def each_run(runs: Any) -> list[Any]:
    """One run or several as a list, whose entries keep their names. The same for a stimulus."""
    if isinstance(runs, Mapping | ValuesView | Iterator):
        raise TypeError(
            f"runs and their stimuli must be matrices or lists of them, got a {type(runs).__name__}"
        )
    if not is_list_of_runs(runs):
        return [runs]
    if isinstance(runs, Stimulus):
        return [Stimulus(matrix, runs.conditions) for matrix in runs.matrix]
    return list(runs)


def each_stimulus(stimulus: Any) -> list[Any]:
    """As `each_run`. Events are refused, as they do not say when the frames were."""
    for each in stimulus if isinstance(stimulus, list) else [stimulus]:
        keys = each if isinstance(each, Mapping) else getattr(each, "columns", ())
        if isinstance(each, str | os.PathLike) or ("onset" in keys and "duration" in keys):
            raise ValueError("stimulus holds events: pass them through stimulus_from_events")
    return each_run(stimulus)


def pair_runs(
    y: Any, stimulus: Any, feature_names: Names, conditions: Names, name: str = "y"
) -> list[tuple[Any, Any]]:
    """The run `y`, or each in a list, with its stimulus. Columns are in the order of the names."""
    runs = each_run(y)
    stimuli = [None] * len(runs) if stimulus is None else each_stimulus(stimulus)
    if len(stimuli) != len(runs):
        arrived = f"a list of {len(stimuli)}" if is_list_of_runs(stimulus) else "one matrix"
        raise ValueError(
            f"stimulus must be a list with a matrix for each of the {len(runs)} runs, got {arrived}"
        )
    suffixes = [f"[{i}]" for i in range(len(runs))] if is_list_of_runs(y) else [""]
    return [
        (by_name(run, feature_names, name + at), stimulus_by_name(s, conditions, "stimulus" + at))
        for run, s, at in zip(runs, stimuli, suffixes, strict=True)
    ]


def read_runs(
    runs: Any, stimulus: Any, name: str = "runs", feature_names: Names = (), conditions: Names = ()
) -> Runs:
    """One run or a list of them, as arrays that agree in their columns.

    Those are in the order of `feature_names`, or else of the first run that has names.
    """
    names = feature_names or next(filter(None, (column_names(y, name) for y in each_run(runs))), ())
    conditions = conditions or next(filter(None, map(conditions_of, each_stimulus(stimulus))), ())
    pairs = pair_runs(runs, stimulus, names, conditions, name)
    if not pairs:
        raise ValueError(f"{name} must hold at least one run")
    arrays = [
        (real_array(y, f"{name}[{i}]"), None if s is None else real_array(s, f"stimulus[{i}]"))
        for i, (y, s) in enumerate(pairs)
    ]
    y, s = arrays[0][0], next((s for _, s in arrays if s is not None), None)
    if y.ndim != 2 or 0 in y.shape:
        raise ValueError(f"{name}[0] must have shape (frames, features), got {y.shape}")
    stimuli = 0 if s is None else s.shape[1] if s.ndim == 2 else 1
    for i, run in enumerate(arrays):
        check_run(*run, y.shape[1], stimuli, True, f"{name}[{i}]")
    return Runs(arrays if stimuli else [(y, None) for y, _ in arrays], names, conditions)


def read_labels(labels: Any, runs: list[FloatArray], n_states: int) -> list[NDArray[np.intp]]:
    """Each run's states, with -1 where unknown. They are empty for a run that has none."""
    if labels is None:
        labels = [None] * len(runs)
    elif not hasattr(labels, "__len__") or isinstance(labels, str | Mapping):
        raise TypeError(
            f"labels must hold an integer for each frame, got a {type(labels).__name__}"
        )
    elif hasattr(labels, "columns") or all(x is not None and not np.ndim(x) for x in labels):
        labels = [labels]
    if len(labels) != len(runs):
        raise ValueError(
            f"labels must be a list with an entry for each of the {len(runs)} runs, "
            f"got {len(labels)}"
        )
    checked = []
    for i, (given, y) in enumerate(zip(labels, runs, strict=True)):
        if given is not None and np.asarray(given).dtype.kind not in "biuf":
            raise TypeError(
                f"labels[{i}] must be integers: number the names, and use -1 for unknown"
            )
        own = np.full(len(y), -1) if given is None else np.asarray(given)
        if own.shape not in ((len(y),), (len(y), 1)):
            raise ValueError(f"labels[{i}] must have shape ({len(y)},), got {own.shape}")
        if (bad := ~np.isin(own, range(-1, n_states))).any():
            raise ValueError(
                f"labels[{i}] must be states from 0 to {n_states - 1}, or -1 where unknown, "
                f"got {own[bad][0]} at frame {bad.argmax()}"
            )
        checked.append(own.ravel().astype(np.intp)[: len(y) if own.max() >= 0 else 0])
    return checked


def observed(y: FloatArray) -> Any:
    """Whether each frame of a checked run was observed."""
    return ~np.isnan(y).all(axis=1)


def present(y: FloatArray) -> Any:
    """Whether each feature of a checked run was recorded. A run with no frames lacks none."""
    absent = np.isnan(y).all(axis=0)
    return ~absent | absent.all()


def check_run(
    y: FloatArray,
    stimulus: FloatArray | None,
    n_features: int,
    n_stimuli: int,
    may_be_unknown: bool,
    name: str,
) -> None:
    """The core's rules, except that a feature may be missing from the whole run."""
    if y.ndim == 2 and y.size and np.isnan(y[0]).any():
        y = np.where(~present(y) & observed(y)[:, None], 0, y)
    stem, bracket, index = name.partition("[")
    _core.switching.check_run(
        y, stimulus, n_features, n_stimuli, may_be_unknown, stem, bracket + index
    )


def _axes(value: Any) -> int:
    if isinstance(value, Stimulus):
        return _axes(value.matrix)
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    has_fields = isinstance(value, np.ndarray | np.void) and bool(value.dtype.names)
    return len(getattr(value, "shape", ())) + has_fields
