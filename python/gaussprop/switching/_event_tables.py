"""Reading events: BIDS files, data frames, and FSL's three-column files."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

# BIDS writes n/a. The rest are what R, spreadsheets and data frames make of it.
MISSING_NUMBERS = {"", "n/a", "#n/a", "na", "nan", "none", "null", "<na>"}
# "none" and "null" are not among these, as experiments have conditions of those names.
MISSING_TYPES = {"", "n/a", "#n/a", "nan", "<na>"}
# R writes NA for a missing type. It is a condition only for those who ask for it.
NO_CONDITION = {"n/a", "NA"}
# The one condition of events that have no types.
UNTYPED = "event"
# What files without a trial_type call it.
TYPE_COLUMNS = {"condition", "cond", "type", "trialtype", "stim_type", "event_type", "category"}
HEIGHT_COLUMNS = "amplitude", "weight"
# BIDS gives these a meaning that is not a type.
NOT_TYPE_COLUMNS = {"", "onset", "duration", "modulation", "response_time", "sample"}
# The parts of an FSL file's name that say whose run it is, and not which condition.
RUN_ENTITY = r"[-_]?((?<![a-z])(sub|ses)|run)(-[^_]+|_?\d+)_?"
# Spreadsheets often give the unit after a column's name.
SECONDS = r"\s*[(\[](s|secs?|seconds)[)\]]$"

Column = str | Literal[False] | None
"""A column's name, False for no column, or None to choose one."""


class Event(NamedTuple):
    onset: float
    duration: float
    condition: str
    height: float


class Row(NamedTuple):
    where: str
    """How a message finds it."""
    cells: Sequence[Any]


class Table(NamedTuple):
    """One run's events, before their columns have a meaning."""

    source: str
    header: list[str]
    rows: list[Row]
    stem: str | None = None
    """The name of an FSL file that came without a condition."""
    declared: Sequence[str] = ()
    """The conditions that FSL files were given for, which may have no events."""

    def cell(self, row: Row, column: str | None) -> Any:
        """None if the table or the row lacks that column."""
        place = self.header.index(column) if column in self.header else len(row.cells)
        return row.cells[place] if place < len(row.cells) else None

    def column(self, name: str) -> Iterator[Any]:
        return (self.cell(row, name) for row in self.rows)


def condition_name(value: Any) -> str:
    """A data frame turns the codes 1, 2 and n/a into 1.0, 2.0 and NaN."""
    value = value.decode() if isinstance(value, bytes) else value
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if value is None or text.lower() in MISSING_TYPES:
        return "n/a"
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdigit() else text


def _column_name(cell: Any) -> str:
    return re.sub("[ -]", "_", re.sub(SECONDS, "", str(cell).strip().lower()))


def _is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in MISSING_NUMBERS


def _as_number(cell: Any) -> float:
    """NaN if it is none. A float32 goes by its digits, so that 0.1 stays 0.1."""
    try:
        return float(str(cell))
    except ValueError:
        return math.nan


def _table(source: str, header: Sequence[Any], rows: Sequence[Row]) -> Table:
    filled = [row for row in rows if not all(map(_is_missing, row.cells))]
    return Table(source, [_column_name(cell) for cell in header], filled)


def _text_of(path: Any) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be UTF-8 text: {error}") from None


def _bids_table(path: Any, text: str) -> Table | None:
    """None if no line is a header. The lines above the header are titles."""
    # A title may speak of onsets too, so a line that also names durations comes first.
    for needed, separator in product([{"onset", "duration"}, {"onset"}], "\t,; "):
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for header in reader:
                names = [_column_name(cell) for cell in header]
                # Spaces also part the words of a title.
                is_title = separator == " " and names[:1] != ["onset"] and "trial_type" not in names
                if needed.issubset(names) and len(names) > 1 and not is_title:
                    rows = [Row(f"{path}, line {reader.line_num}", cells) for cells in reader]
                    _refuse_open_quotes(rows)
                    return _table(str(path), header, rows)
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
    return None


def _refuse_open_quotes(rows: Sequence[Row]) -> None:
    """A cell may have several lines, but none that starts as an event does."""
    for where, cells in rows:
        if any(re.search(r"\n\s*-?[\d.]+\s*[\t,;]|\n.*\t", cell.strip()) for cell in cells):
            raise ValueError(f"{where}: a quotation mark that is left open takes in whole rows")


def _fsl_table(path: Any, text: str, condition: str) -> Table:
    """Lines of onset, duration and height, with no header. FSL writes 0 0 0 for no events."""
    rows, started = [], False
    for number, line in enumerate(text.splitlines(), 1):
        bare, where = line.strip(" \t,;"), f"{path}, line {number}"
        splits = (bare.split(separator) for separator in (";", "\t", ",", None))
        cells = [cell.strip(' "') for cell in next((s for s in splits if len(s) == 3), [])]
        is_title = not (started or cells or re.match(r'["+-]*\.?\d', bare))
        is_header = not started and [*map(_column_name, cells[:2])] == ["onset", "duration"]
        if not bare or bare.startswith("#") or is_title or is_header:
            continue
        if not cells or not (started or _is_missing(cells[0]) or _as_number(cells[0]) < math.inf):
            raise ValueError(
                f"{path} has no column named onset, so it must be an FSL file, but line {number} "
                f"is not the three numbers onset, duration and height: {line[:60]!r}"
            )
        started = True
        if any(_as_number(cell) != 0 and not _is_missing(cell) for cell in cells):
            rows.append(Row(where, [*cells, condition]))
    return Table(str(path), ["onset", "duration", "weight", "trial_type"], rows)


def _read_file(path: Any) -> Table:
    text = _text_of(path)
    if (table := _bids_table(path, text)) is not None:
        return table
    if not re.search(r"^\W*\d", text, re.MULTILINE):
        raise ValueError(f"{path} has no column named onset, and no line of numbers")
    stem = re.sub(RUN_ENTITY, "", Path(path).stem) or UNTYPED
    return _fsl_table(path, text, stem)._replace(stem=stem)


def _read_frame(frame: Any, name: str) -> Table:
    if isinstance(frame, Mapping):
        header = list(frame)
    elif isinstance(frame, np.ndarray) and frame.dtype.names:
        header = list(frame.dtype.names)
    elif hasattr(frame, "columns"):
        header = list(getattr(frame, "column_names", frame.columns))
    else:
        raise TypeError(
            f"{name} must be a path, a data frame, a dict of columns or a dict of FSL files, "
            f"got a {type(frame).__name__}"
        )
    # As in a data frame, a single value holds for every row.
    given = [frame[key] for key in header]
    count = max((len(column) for column in given if np.ndim(column)), default=1)
    columns = [
        list(np.asarray(column)) if np.ndim(column) else [column] * count for column in given
    ]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"the columns of {name} must have one length")
    rows = [Row(f"{name}, row {i}", cells) for i, cells in enumerate(zip(*columns, strict=True))]
    return _table(name, header, rows)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def holds_several_runs(events: Any) -> bool:
    """A list does, unless each entry is one event, as from a data frame's `to_dict("records")`."""
    return isinstance(events, list | tuple) and not (events and all(map(_is_record, events)))


def _is_record(entry: Any) -> bool:
    if not isinstance(entry, Mapping) or "onset" not in map(_column_name, entry):
        return False
    return not any(map(np.ndim, entry.values()))


def read_table(source: Any, name: str) -> Table:
    """One run's events, in any form that `stimulus_from_events` takes."""
    if _is_path(source):
        return _read_file(source)
    if isinstance(source, list | tuple) and source and not holds_several_runs(source):
        keys = dict.fromkeys(key for record in source for key in record)
        return _read_frame({key: [record.get(key) for record in source] for key in keys}, name)
    if isinstance(source, Mapping) and source and all(map(_is_path, source.values())):
        tables = [_fsl_table(path, _text_of(path), key) for key, path in source.items()]
        rows = [row for table in tables for row in table.rows]
        return Table(name, tables[0].header, rows, declared=[*map(condition_name, source)])
    return _read_frame(source, name)


def _values(tables: Sequence[Table], column: str) -> list[str]:
    names = (condition_name(cell) for table in tables for cell in table.column(column))
    return [name for name in names if name not in NO_CONDITION]


def _may_hold_types(column: str, values: Sequence[str]) -> bool:
    """Words that differ may be types, and so may whole numbers that recur."""
    if column in TYPE_COLUMNS:
        return bool(values)
    if column in NOT_TYPE_COLUMNS or column in HEIGHT_COLUMNS or len(set(values)) < 2:
        return False
    numbers = [_as_number(value) for value in values]
    if any(map(math.isnan, numbers)):
        return True
    is_code = column in ("value", "code", "trigger") or len(set(values)) < len(values)
    return is_code and all(number.is_integer() for number in numbers)


def _choose_type_column(tables: Sequence[Table], height: str | None) -> str | None:
    if _values(tables, "trial_type"):
        return "trial_type"
    columns = dict.fromkeys(name for table in tables for name in table.header if name != height)
    candidates = [name for name in columns if _may_hold_types(name, _values(tables, name))]
    if len(candidates) > 1 or not TYPE_COLUMNS.issuperset(candidates):
        raise ValueError(
            f"the events have no trial_type, and their conditions may be in {candidates}: name "
            "the column with type_column, or pass type_column=False for a single condition"
        )
    return candidates[0] if candidates else None


def _choose_height_column(table: Table, types: str | None) -> str | None:
    if _values([table], "modulation"):
        return "modulation"
    candidates = [name for name in HEIGHT_COLUMNS if name != types and _values([table], name)]
    if len({tuple(map(condition_name, table.column(name))) for name in candidates}) > 1:
        raise ValueError(
            f"{table.source} has heights in both of {candidates}: name one with height_column, "
            "or pass height_column=False to use neither"
        )
    return next(iter(candidates), "modulation" if "modulation" in table.header else None)


def _named_column(column: Column, argument: str) -> str | None:
    if not (column is None or column is False or isinstance(column, str)):
        raise TypeError(f"{argument} must be a column's name or False, got {column!r}")
    return _column_name(column) if column else None


def _require_columns(table: Table, *columns: str | None) -> None:
    for column in filter(None, columns):
        if table.header.count(column) != 1:
            raise ValueError(
                f"{table.source} must have one column named {column}, got {table.header}"
            )


def _number(table: Table, row: Row, column: str | None, hint: str = "") -> float:
    """NaN if it is missing."""
    cell = table.cell(row, column)
    if _is_missing(cell):
        return math.nan
    if not math.isfinite(value := _as_number(cell)):
        raise ValueError(
            f"{row.where}: {column} must be a number such as 12.5, got {str(cell).strip()!r}{hint}"
        )
    return value


def _events(
    table: Table, types: str | None, heights: str | None, wanted: Sequence[str] | None
) -> Iterator[Event]:
    """Those of the wanted conditions that have an onset. A missing height is NaN."""
    for row in table.rows:
        condition = condition_name(table.cell(row, types)) if types else UNTYPED
        count, width = len(row.cells), len(table.header)
        if any(table.header[count:]) or any(str(cell).strip() for cell in row.cells[width:]):
            # Its cells may have moved, so it is passed over only if none names a wanted type.
            names = {condition, *map(condition_name, row.cells)}
            if wanted is None or condition == "n/a" or names.intersection(wanted):
                raise ValueError(f"{row.where}: there are {count} values for {width} columns")
        if condition in NO_CONDITION if wanted is None else condition not in wanted:
            continue
        if math.isnan(onset := _number(table, row, "onset")):
            continue
        if (duration := _number(table, row, "duration")) < 0:
            raise ValueError(
                f"{row.where}: duration must not be negative, got {duration}. Mend the row, or "
                f"leave {condition!r} out of conditions"
            )
        hint = ". If that column holds no heights, pass height_column=False"
        height = _number(table, row, heights, hint) if heights else 1.0
        yield Event(onset, 0 if math.isnan(duration) else duration, condition, height)


class Events(NamedTuple):
    """What the tables of all runs hold."""

    runs: list[list[Event]]
    """Those of the wanted conditions."""
    present: list[str]
    """Every condition that some run has, sorted."""
    first_onsets: list[float]
    """Each run's earliest, of any condition. Minus infinity if it has none."""


def read_events(
    tables: Sequence[Table],
    wanted: Sequence[str] | None,
    type_column: Column,
    height_column: Column,
) -> Events:
    """Each run's events. Rows of conditions that are not `wanted` may hold anything."""
    if len(stems := {table.stem for table in tables if table.stem}) > 1:
        raise ValueError(
            f"a list of events has one entry for each run, but these FSL files seem to be the "
            f"conditions {sorted(stems)}: pass a dict from condition to file for each run"
        )
    types = _named_column(type_column, "type_column")
    named_heights = _named_column(height_column, "height_column")
    if type_column is None:
        types = _choose_type_column(tables, named_heights)
    runs = []
    for table in tables:
        heights = _choose_height_column(table, types) if height_column is None else named_heights
        _require_columns(table, "onset", "duration", *((types, heights) if table.rows else ()))
        runs.append(list(_events(table, types, heights, wanted)))

    # A condition that never has a height is not modulated. In one that is, an event without a
    # height adds nothing, as in nilearn: heights are often centred, so that 1 would be far off.
    modulated = {event.condition for run in runs for event in run if not math.isnan(event.height)}
    for run in runs:
        for i, event in enumerate(run):
            if math.isnan(event.height):
                run[i] = event._replace(height=float(event.condition not in modulated))
    present = {event.condition for run in runs for event in run}
    if wanted is not None:
        others = _values(tables, types) if types else [UNTYPED] * any(t.rows for t in tables)
        present.update(set(others).difference(wanted))
    onsets = (filter(math.isfinite, map(_as_number, table.column("onset"))) for table in tables)
    return Events(runs, sorted(present), [min(own, default=-math.inf) for own in onsets])
