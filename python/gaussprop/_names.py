"""The names of a table's columns, and how they are matched with those that a model remembers.

A model's names are a tuple with one text for each column, or an empty tuple if it has none. An
empty text is a column without a name. Plain arrays have no names, and go by position.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gaussprop._arrays import real_array

Names: TypeAlias = tuple[str, ...]


def _names_in(labels: Any) -> Names:
    names = tuple(map(str, labels))
    # A frame that was made from a plain array has its columns' positions for labels.
    return () if names == tuple(map(str, range(len(names)))) else names


def column_names(table: Any, argument: str) -> Names:
    """The names of a table's columns: a data frame's, a structured array's, or a series' own."""
    if isinstance(table, np.ndarray | np.void):
        names = _names_in(table.dtype.names or ())
    elif hasattr(table, "columns"):
        names = _names_in(getattr(table, "column_names", table.columns))
    else:
        name = getattr(table, "name", None)
        names = (name,) if isinstance(name, str) and name else ()
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name]:
        raise ValueError(f"{argument} has several columns named {repeated[0]!r}: rename them")
    return names


def row_names(table: Any) -> Names:
    """The names in the index of a series or a frame. Row numbers and times are not names."""
    index = getattr(table, "index", None)
    if not hasattr(index, "dtype") or not all(isinstance(label, str) for label in index):
        return ()
    return _names_in(index)


def entry_names(value: Any, argument: str) -> Names:
    """The names along the last axis: a table's columns, or the index of one of its rows."""
    is_series = hasattr(value, "index") and not hasattr(value, "columns")
    return row_names(value) if is_series else column_names(value, argument)


def order_of(given: Names, known: Sequence[str], argument: str) -> list[int]:
    """For each of the model's `known` names, its place among those `given` in an argument.

    The model's columns without a name take, in order, what is left over.
    """
    places = {name: place for place, name in enumerate(given)}
    missing = [name for name in known if name and name not in places]
    wanted = set(filter(None, known))
    others = [place for place, name in enumerate(given) if name not in wanted]
    if missing or len(given) != len(known):
        faults = [f"lacks {missing}"] if missing else []
        if len(others) > known.count(""):
            faults.append(f"has {[given[place] for place in others]} besides")
        raise ValueError(
            f"{argument} must have the model's columns {list(known)}, but it "
            f"{' and '.join(faults) or f'has {list(given)}'}: select or rename its columns, or "
            "pass a plain array in the model's order"
        )
    rest = iter(others)
    return [places[name] if name else next(rest) for name in known]


def by_name(value: Any, known: Sequence[str], argument: str, rows: Sequence[str] = ()) -> Any:
    """`value` with its last axis in the order of `known`, and a frame's rows in that of `rows`.

    An axis stays as it is unless both it and the model have names. A list of labelled rows or
    tables is matched entry by entry.
    """
    if not (any(known) or any(rows)) or (type(value) is np.ndarray and not value.dtype.names):
        return value
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], float | int):
            return value
        return [by_name(each, known, argument, rows) for each in value]
    given = entry_names(value, argument) if any(known) else ()
    given_rows = row_names(value) if any(rows) and hasattr(value, "columns") else ()
    if not (given or given_rows):
        return value
    columns = order_of(given, known, argument) if given else slice(None)
    lines = order_of(given_rows, rows, f"the index of {argument}") if given_rows else ...
    return real_array(value, argument)[..., columns][lines]


def table_by_name(table: Any, known: Sequence[str], argument: str) -> Any:
    """As `by_name`, for samples in rows, where a series is one whole column."""
    if len(known) == 1 and known[0] and (given := column_names(table, argument)):
        order_of(given, known, argument)
        return table
    return by_name(table, known, argument)
