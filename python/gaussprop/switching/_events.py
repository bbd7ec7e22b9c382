"""Stimulus matrices from BIDS events, and the lag at which they fit the data."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray, real_array
from gaussprop._integers import integer
from gaussprop.switching._arguments import observed, read_runs, real_number
from gaussprop.switching._hrf import hrf
from gaussprop.switching._results import Stimulus
from gaussprop.switching._series import convolve, shifted

BLANK = {"", "n/a", "na", "nan", "none", "<na>"}
MOST_FRAMES = 10**7
# A run may be cut short, but an event that starts this many runs later is not timed in seconds.
MOST_OVERRUN = 100


class LagProfile(NamedTuple):
    """How well the events explain the data when all onsets are shifted."""

    shifts: FloatArray
    """In seconds. Positive is later."""
    explained: FloatArray
    """The share of each feature's variance, averaged over features."""
    best_shift: float
    """To add to `shift` in `stimulus_from_events`."""


class _Event(NamedTuple):
    onset: float
    duration: float
    condition: str
    height: float


def _names(header: Sequence[Any]) -> list[str]:
    return [str(cell).strip().lower() for cell in header]


def _rows_of_file(path: Path) -> tuple[list[str], list[tuple[str, Sequence[Any]]]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be UTF-8 text: {error}") from None
    for separator in "\t,;":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for header in reader:
                if "onset" in _names(header):
                    return _names(header), [(f"{path}, line {reader.line_num}", r) for r in reader]
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
    raise ValueError(f"{path} has no column named onset, between tabs, commas or semicolons")


def _rows_of_table(table: Any, name: str) -> tuple[list[str], list[tuple[str, Sequence[Any]]]]:
    if not hasattr(table, "keys"):
        raise TypeError(f"{name} must be a path, a data frame or a dict of columns, got {table!r}")
    header = list(table.keys())
    columns = [list(np.atleast_1d(table[key])) for key in header]
    if len({len(column) for column in columns}) > 1:
        raise ValueError(f"the columns of {name} must have one length")
    rows = zip(*columns, strict=True)
    return _names(header), [(f"{name}, row {i}", row) for i, row in enumerate(rows)]


def _number(cells: dict[str, str], column: str, where: str, default: float = math.nan) -> float:
    text = cells.get(column, "")
    try:
        value = default if text.lower() in BLANK else float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{where}: {column} must be a number such as 12.5, got {text!r}")
    return value


def _condition(value: Any) -> str:
    """A data frame turns the codes 1, 2 and n/a into 1.0, 2.0 and NaN."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if text.lower() in {"", "n/a", "nan", "<na>"} or value is None:
        return "n/a"
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdigit() else text


def _holds_rows(text: str) -> bool:
    """Whether a cell runs on into a line that starts as an event does."""
    return re.search(r"\n\s*-?[\d.]+\s*[\t,;]|\n.*\t", text) is not None


def _read(source: Any, name: str) -> list[_Event]:
    is_path = isinstance(source, str | os.PathLike)
    header, rows = _rows_of_file(Path(source)) if is_path else _rows_of_table(source, name)
    header = [column.replace(" ", "_").replace("-", "_") for column in header]
    for column in "onset", "duration", "trial_type":
        if header.count(column) > 1 or (column not in header and column != "trial_type"):
            raise ValueError(
                f"{source if is_path else name} must have one column named {column}, got {header}"
            )
    events = []
    for where, row in rows:
        texts = [str(cell).strip() for cell in row]
        if all(text.lower() in BLANK for text in texts):
            continue
        if is_path and any(_holds_rows(text) for text in texts):
            raise ValueError(f"{where}: a quotation mark that is left open takes in whole rows")
        if any(texts[len(header) :]) or any(header[len(texts) :]):
            raise ValueError(f"{where}: there are {len(texts)} values for {len(header)} columns")
        cells = dict(zip(header, texts, strict=False))
        onset, duration = _number(cells, "onset", where), _number(cells, "duration", where, 0)
        if duration < 0:
            raise ValueError(f"{where}: duration must not be negative, got {duration}")
        condition = row[header.index("trial_type")] if "trial_type" in header else "event"
        height = _number(cells, "modulation", where, 1)
        events.append(_Event(onset, duration, _condition(condition), height))
    return events


def _columns(present: list[str], conditions: Sequence[str] | None) -> list[str]:
    """The conditions to keep, of those that are `present`."""
    if isinstance(conditions, str):
        raise TypeError(f"conditions must be a list of names, got {conditions!r}")
    chosen = [] if conditions is None else [_condition(name) for name in conditions]
    names = present if conditions is None else chosen
    if len(set(names)) < len(names) or (present and not set(names) & set(present)):
        raise ValueError(f"conditions must be distinct, and name some of {present}, got {names}")
    kept = {name.casefold(): name for name in names}
    for name in sorted(set(present) - set(chosen)):
        if (twin := kept.get(name.casefold(), name)) != name:
            raise ValueError(
                f"the trial types {name!r} and {twin!r} differ only in case: "
                "spell them alike, or list both in conditions"
            )
    return names


def _tabulate(
    events: Sequence[_Event], frames: int, tr: float, shift: float, names: list[str]
) -> FloatArray:
    matrix, columns = np.zeros((frames, len(names))), {name: s for s, name in enumerate(names)}
    for onset, duration, condition, height in events:
        # The rounding keeps an onset that is a multiple of tr in its own frame.
        start, end = (round((time + shift) / tr, 9) for time in (onset, onset + duration))
        if condition not in columns or start >= frames or end < 0:
            continue
        if start == end:
            matrix[int(start), columns[condition]] += height
            continue
        t = np.arange(int(max(start, 0)), math.ceil(min(end, frames)))
        matrix[t, columns[condition]] += height * (np.minimum(end, t + 1) - np.maximum(start, t))
    return matrix


def stimulus_from_events(
    events: Any,
    n_frames: int | Sequence[int],
    tr: float,
    *,
    shift: float = 0.0,
    conditions: Sequence[str] | None = None,
) -> Stimulus:
    """The stimulus of a run, or of each in a list, from BIDS events.

    Frame t spans t `tr` to (t + 1) `tr`. An event of zero or `n/a` duration counts in full in the
    frame of its onset. What falls outside the run is cut off.

    Args:
        events: A path, data frame or dict with the columns `onset` and `duration` in seconds, and
            optionally `trial_type` and `modulation`, a height. Or a list with one for each run.
        n_frames: The length of every run, or of each.
        tr: Seconds between frames.
        shift: Seconds to add to every onset.
        conditions: The trial types to keep, in order. By default all that any run has, sorted.
    """
    tr, shift = real_number(tr, "tr"), real_number(shift, "shift")
    if not (0 < tr < math.inf and math.isfinite(shift)):
        raise ValueError(f"tr must be positive, and it and shift finite, got {tr} and {shift}")
    several = isinstance(events, list | tuple)
    named = [(e, f"events[{i}]") for i, e in enumerate(events)] if several else [(events, "events")]
    given: Any = n_frames if np.ndim(n_frames) else [n_frames] * len(named)
    lengths = [integer(length, "n_frames", 1) for length in given]
    if not named or len(lengths) != len(named) or max(lengths) > MOST_FRAMES:
        raise ValueError(
            f"n_frames must be at most {MOST_FRAMES} for each of the {len(named)} runs of events, "
            f"got {n_frames}"
        )
    runs = [_read(*source) for source in named]
    for run, (_, name), length in zip(runs, named, lengths, strict=True):
        if run and min(event.onset for event in run) + shift >= length * tr:
            raise ValueError(
                f"all of {name} start after the run's {length * tr:g} s: times are in seconds"
            )
        if run and (last := max(event.onset for event in run)) + shift > MOST_OVERRUN * length * tr:
            raise ValueError(
                f"{name} has an onset at {last:g}, far past the run's {length * tr:g} s: "
                "times are in seconds"
            )
    names = _columns(sorted({event.condition for run in runs for event in run}), conditions)
    matrices = [_tabulate(run, n, tr, shift, names) for run, n in zip(runs, lengths, strict=True)]
    return Stimulus(matrices if several else matrices[0], names)


def lag_profile(
    runs: Any, stimulus: Any, tr: float, *, response: ArrayLike | None = None, reach: float = 12.0
) -> LagProfile:
    """Regress the runs on their stimulus, through the response, at each shift of whole frames.

    A best shift far from zero means that the onsets are off, or include the response's delay.

    Args:
        runs: (T, D) features, or a list of such runs.
        stimulus: (T, S) for each run. Unknown values count as zero.
        tr: Seconds between frames.
        response: (L,). By default `hrf(tr)`.
        reach: The largest shift either way, in seconds.
    """
    kernel = hrf(tr) if response is None else real_array(response, "response")
    if kernel.ndim != 1 or not np.isfinite(kernel).all():
        raise ValueError(f"response must be finite, and have shape (L,), got {kernel.shape}")
    if not (real_number(tr, "tr") > 0 and 0 <= real_number(reach, "reach") / tr <= 1000):
        raise ValueError(f"reach must be from 0 to 1000 times a positive tr, got {reach} and {tr}")
    pairs = [(y, s) for y, s in read_runs(runs, stimulus) if s is not None and observed(y).any()]
    if not pairs:
        raise ValueError("stimulus must be given, for runs with frames that are not missing")

    def centred(arrays: Sequence[FloatArray]) -> FloatArray:
        seen = [array[observed(y)] for array, (y, _) in zip(arrays, pairs, strict=True)]
        return np.concatenate([array - array.mean(axis=0) for array in seen])

    data = centred([y for y, _ in pairs])
    data = data[:, data.any(axis=0)]
    if data.size == 0:
        raise ValueError("runs must vary, but every feature is constant")
    data /= np.linalg.norm(data, axis=0)
    frames = np.arange(-int(reach / tr), int(reach / tr) + 1)
    explained = np.empty(len(frames))
    for i, later in enumerate(frames.tolist()):
        design = centred([convolve(kernel, shifted(np.nan_to_num(s), later)) for _, s in pairs])
        fitted = design @ np.linalg.lstsq(design, data, rcond=None)[0]
        explained[i] = np.sum(fitted**2) / data.shape[1]
    return LagProfile(
        frames.astype(np.float64) * tr, explained, float(frames[explained.argmax()] * tr)
    )
