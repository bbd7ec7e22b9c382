"""The names of a table's columns, and how they are matched with those that a model remembers.

A model's names are a tuple with one text for each column, or an empty tuple if it has none. An
empty text is a column without a name. Plain arrays have no names, and go by position.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gaussprop._arrays import FloatArray, real_array

Names: TypeAlias = tuple[str, ...]
Result = TypeVar("Result", bound="NamedStates")

NUMPY_TYPES = np.ndarray, np.void


class Table:
    """An array (rows, columns) with the names of its columns."""

    def __init__(self, values: FloatArray, columns: Names) -> None:
        self.values, self.columns = values, columns

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return self.values.copy() if copy else self.values


class NamedStates:
    """Lets a named tuple of results carry the names of the states, beside its fields."""

    names: Names = ()

    def _named(self: Result, names: Names) -> Result:
        if names:
            self.names = names
        return self


def _require_distinct(names: Names, argument: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name]:
        raise ValueError(f"{argument} has several columns named {repeated[0]!r}: rename them")


def _names_in(labels: Any) -> Names:
    names = tuple(map(str, labels))
    # A frame that was made from a plain array has its columns' positions for labels.
    return () if names == tuple(map(str, range(len(names)))) else names


def column_names(table: Any, argument: str) -> Names:
    """The names of a table's columns: a data frame's, a structured array's, or a series' own."""
    if isinstance(table, NUMPY_TYPES):
        if not table.dtype.names:
            return ()
        names = _names_in(table.dtype.names)
    elif hasattr(table, "columns"):
        names = _names_in(getattr(table, "column_names", table.columns))
    else:
        name = getattr(table, "name", None)
        names = (name,) if isinstance(name, str) and name else ()
    _require_distinct(names, argument)
    return names


def row_names(table: Any) -> Names:
    """The names in the index of a series or a frame. Row numbers and times are not names."""
    index: Any = getattr(table, "index", None)
    if not hasattr(index, "dtype") or not all(isinstance(label, str) for label in index):
        return ()
    return _names_in(index)


def entry_names(value: Any, argument: str) -> Names:
    """The names along the last axis: a table's columns, or the index of one of its rows."""
    if type(value) is np.ndarray:
        return column_names(value, argument)
    if isinstance(value, Mapping):
        return tuple(map(str, value))
    is_series = hasattr(value, "index") and not hasattr(value, "columns")
    return row_names(value) if is_series else column_names(value, argument)


def order_of(given: Names, known: Sequence[str], argument: str) -> list[int]:
    """For each of the model's `known` names, its place among those `given` in an argument.

    Columns that have no name, on either side, are paired in order with what is left over.
    """
    places = {name: place for place, name in enumerate(given) if name}
    missing = [name for name in known if name not in places]
    wanted = set(filter(None, known))
    others = [place for place, name in enumerate(given) if name not in wanted]
    if len(given) != len(known) or any(
        name and given[place] for name, place in zip(missing, others, strict=True)
    ):
        faults = [f"lacks {list(filter(None, missing))}"] if any(missing) else []
        if len(others) > known.count(""):
            faults.append(f"has {[given[place] for place in others]} besides")
        raise ValueError(
            f"{argument} must have the columns {list(known)}, but it "
            f"{' and '.join(faults) or f'has {list(given)}'}: select or rename its columns, or "
            "leave them without names and in that order"
        )
    rest = iter(others)
    return [places[name] if name in places else next(rest) for name in known]


def distinct(names: Iterable[str]) -> Names:
    """The names, where a column that repeats an earlier one's goes without. Empty if all do."""
    names = tuple(names)
    first = {name: place for place, name in reversed(list(enumerate(names)))}
    return tuple(n if first[n] == k else "" for k, n in enumerate(names)) if any(names) else ()


def padded(names: Names, count: int) -> Names:
    """An entry for each of `count` columns, even if none has a name."""
    return names or ("",) * count


def checked_names(names: Iterable[str], argument: str) -> Names:
    """Names that a user gave as a list."""
    given = () if isinstance(names, str) else tuple(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{argument} must be a list with a text for each column, got {names!r}")
    _require_distinct(given, argument)
    return given if any(given) else ()


def _numbered_as(value: Any, known: Sequence[str]) -> Names:
    """Labels such as 0, 1, 2 are names after all if the model's names are the same numbers."""
    labels: Any = getattr(value, "columns", getattr(value, "index", None))
    numbers = tuple(map(str, labels)) if hasattr(labels, "dtype") else ()
    return numbers if sorted(numbers) == sorted(known) else ()


def is_plain(value: Any) -> bool:
    """Whether it is a number or an array without names, which a small call need not look into."""
    return isinstance(value, float) or (type(value) is np.ndarray and not value.dtype.names)


def by_name(value: Any, known: Sequence[str], argument: str, rows: Sequence[str] = ()) -> Any:
    """`value` with its last axis in the order of `known`, and a frame's rows in that of `rows`.

    An axis stays as it is unless both it and the model have names. A list of labelled rows or
    tables is matched entry by entry.
    """
    if is_plain(value) or not (any(known) or any(rows)):
        return value
    if isinstance(value, Mapping) and any(known):
        order = order_of(entry_names(value, argument), known, argument)
        return np.moveaxis(real_array([*value.values()], argument)[order], 0, -1)
    if isinstance(value, list | tuple):
        # A named tuple cannot spell every name, so its fields count only if they are the model's.
        if (fields := getattr(value, "_fields", ())) and sorted(fields) == sorted(known):
            return by_name(dict(zip(fields, value, strict=True)), known, argument)
        if value and isinstance(value[0], float | int):
            return value
        return [by_name(each, known, argument, rows) for each in value]
    given = (entry_names(value, argument) or _numbered_as(value, known)) if any(known) else ()
    given_rows = row_names(value) if any(rows) and hasattr(value, "columns") else ()
    if not (given or given_rows):
        return value
    columns = order_of(given, known, argument) if given else slice(None)
    lines = order_of(given_rows, rows, f"the index of {argument}") if given_rows else ...
    return real_array(value, argument)[..., columns][lines]


def table_by_name(table: Any, known: Sequence[str], argument: str) -> Any:
    """As `by_name`, for samples in rows, where a series is one whole column."""
    if len(known) == 1 and known[0] and (given := column_names(table, argument)):
        if entry_names(table, argument) != tuple(known):
            order_of(given, known, argument)
        return table
    return by_name(table, known, argument)


def symmetric_by_name(matrix: Any, known: Sequence[str], argument: str) -> Any:
    """As `by_name`, for a covariance or a list of them. Names on one axis hold for both."""
    if isinstance(matrix, list | tuple) and any(map(_is_table, matrix)):
        return [symmetric_by_name(each, known, argument) for each in matrix]
    if _is_table(matrix) and any(known) and len(matrix) == len(known):
        columns = column_names(matrix, argument) or _numbered_as(matrix, known)
        if bool(columns) != bool(rows := row_names(matrix)):
            order = order_of(columns or rows, known, argument)
            if (values := real_array(matrix, argument)).shape == (len(order), len(order)):
                return values[np.ix_(order, order)]
    return by_name(matrix, known, argument, known)


def _is_table(value: Any) -> bool:
    is_structured = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.names
    return bool(is_structured) or hasattr(value, "columns")


def gaussian_by_name(mean: Any, cov: Any, known: Names) -> tuple[Any, Any]:
    """A mean and covariance in the order of `known`, or without that in the mean's own order."""
    if type(mean) is type(cov) is np.ndarray and not (mean.dtype.names or cov.dtype.names):
        return mean, cov
    known = known if any(known) else entry_names(mean, "mean")
    return by_name(mean, known, "mean"), symmetric_by_name(cov, known, "cov")
