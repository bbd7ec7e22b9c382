"""From logs of outputs and controls to a model of the machine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray
from gaussprop._blas import serial_blas
from gaussprop._integers import integer
from gaussprop.dynamics._angles import TURN
from gaussprop.dynamics._logs import column_label
from gaussprop.dynamics._resampling import Series, read_series
from gaussprop.dynamics._time import Duration
from gaussprop.dynamics.identification._candidates import (
    FOLDS,
    Backtest,
    Candidate,
    backtest,
    fitted,
    windows_of,
)
from gaussprop.dynamics.identification._ensemble import (
    ERROR_POWER,
    Member,
    band_scales,
    with_priors,
)
from gaussprop.dynamics.identification._glitches import without_glitches
from gaussprop.dynamics.identification._identified import IdentifiedModel
from gaussprop.dynamics.identification._pieces import Units, pieces_of
from gaussprop.dynamics.identification._search import (
    Search,
    Trial,
    best_of_each_family,
    expected_errors,
    in_parallel,
)
from gaussprop.dynamics.identification._starts import restarted
from gaussprop.dynamics.identification._state_space import JoinedLogs

MOST_COLUMNS, MOST_STATES = 32, 64
# Logs need this many values of each output, and this many more for each other column. Less leaves
# too little to fit two states to three quarters, and judge them on the rest.
LEAST_ROWS, ROWS_PER_COLUMN = 30, 10
# A shorter log than this is passed over, as its rows would all go to finding its first state.
SHORTEST_LOG = 8
# A column is constant if it varies by less than this share of its size, which is rounding.
ROUNDING = 1e-13
# A control is tied to the others if they explain all but this share of its standard deviation,
# which is about what a file with six digits leaves.
LEAST_INDEPENDENT = 1e-5
# The search sees this many output values, but at least this many rows. A longer log gives it so
# many stretches, evenly spread, of which the last is held out.
SEARCH_VALUES, LEAST_SEARCH_ROWS, STRETCHES = 6000, 2000, 4
# The best so many trials are fitted again to all the rows, for so many iterations. A log that is
# too long for the search has fewer of both, as it leaves less in doubt.
FINALISTS, FINAL_ITERATIONS = 14, 15
LONG_FINALISTS, LONG_ITERATIONS = 3, 5
# The most finalists that are variations of one model.
RELATIVES = 3
# Two fits have found the same model if the logs of their errors all differ by less than this.
SAME_ERRORS = 0.01
# Linear models within this factor of the best error get several finalists of each kind.
RIVAL = 2.0
# A member is dropped if at no horizon its weight is this share of the best one's.
LEAST_WEIGHT = 0.02
# The directions that stand in for a member's posterior, which gives its spread to within 10%.
DEVIATIONS = 48


def identify(
    outputs: ArrayLike | Sequence[ArrayLike],
    controls: ArrayLike | Sequence[ArrayLike] | None,
    *,
    times: ArrayLike | Sequence[ArrayLike] | None = None,
    dt: Duration | None = None,
    angles: ArrayLike = (),
    n_states: int | Literal["auto"] = "auto",
    feedthrough: bool | Literal["auto"] = "auto",
    seed: int = 0,
    progress: bool = True,
) -> IdentifiedModel:
    """Learn a machine whose state is not measured, from one log or a list of logs.

    Args:
        outputs: (T, P), or (T,) for one. A NaN is missing. The model keeps the names of a table's
            columns, here and in `controls`. Other logs are matched by name with the first.
        controls: (T, U), with row t set at the time of output t and held until the next, or None.
        times: (T,), in order: by default, a data frame's time index. With them, logs are resampled
            to even steps. Timestamps and durations, here and in `dt`, are taken in seconds.
        dt: The length of the model's step: by default, the median interval of `times`. In a log
            without times, it is the interval between the rows.
        angles: The outputs that are angles, in radians, wrapped or not: their indices or names.
        n_states: The order of the dynamics. Giving it also leaves out the states for slow
            disturbances.
        feedthrough: Whether a row's controls can act on that same row's outputs.
        seed: The same seed gives the same model, on any number of threads.
        progress: Show a progress bar if the fit takes more than a few seconds.

    Raises:
        ValueError: If the logs are too short, a column never changes, or lengths or names do not
            match. It says which.
    """
    order = None if n_states == "auto" else integer(n_states, "n_states", 1)
    if not isinstance(feedthrough, bool | np.bool_) and feedthrough != "auto":
        raise ValueError(f"feedthrough must be True, False or 'auto', got {feedthrough!r}")
    rng = np.random.default_rng(integer(seed, "seed", 0))
    series = read_series(outputs, controls, times, dt, angles)
    logs, units = _scaled(series, order)
    sample = _sample(logs)
    with serial_blas():
        direct = None if feedthrough == "auto" else bool(feedthrough)
        views = [sample]
        # Angles that stay within one turn can be ordinary outputs too, with fewer parameters.
        if logs.n_angles and np.nanmax(np.abs(logs.outputs[:, : logs.n_angles])) < np.pi:
            views.append(sample._replace(n_angles=0))
        searches = [Search(view, order, direct, rng, progress) for view in views]
        for search in searches:
            search.run()
        best, members, scales = _final_fits(searches, logs, seed)
        names = series.output_names, series.control_names
        pieces = pieces_of(best, logs, units, names, series.dt)
    return IdentifiedModel(members, scales, units, names, pieces)


def _scaled(series: Series, order: int | None) -> tuple[JoinedLogs, Units]:
    """The logs in scaled units, if they are enough to learn from."""
    P, U = series.outputs[0].shape[1], series.controls[0].shape[1]
    if max(P, U) > MOST_COLUMNS:
        raise ValueError(
            f"there may be at most {MOST_COLUMNS} outputs and as many controls, got {P} and {U}: "
            "samples go in rows"
        )
    if order is not None and not len(series.angles) <= order <= MOST_STATES:
        least = max(len(series.angles), 1)
        raise ValueError(f"n_states must be from {least} to {MOST_STATES}, got {order}")
    needed = LEAST_ROWS + ROWS_PER_COLUMN * (P + U - 1 + max((order or 0) - 2, 0))
    # Rows after a log's last measurement say nothing.
    lengths = np.array(
        [np.flatnonzero(np.isfinite(y).any(1)).max(initial=-1) + 1 for y in series.outputs]
    )
    kept = np.concatenate(
        [
            (np.arange(len(y)) < n) & (n >= SHORTEST_LOG)
            for y, n in zip(series.outputs, lengths, strict=True)
        ]
    )
    y, u = np.vstack(series.outputs)[kept], np.vstack(series.controls)[kept]
    if (counts := (~np.isnan(y)).sum(axis=0)).min() < needed:
        where = f" in unbroken stretches of {SHORTEST_LOG} rows or more" * (len(lengths) > 1)
        raise ValueError(
            f"the log is too short: it needs at least {needed} rows{where}, but column "
            f"{column_label(series.output_names, int(counts.argmin()))} of outputs has "
            f"{counts.min() if len(lengths) > 1 else (~np.isnan(series.outputs[0])).sum(0).min()}"
        )
    for argument, table, names, advice in (
        ("controls", u, series.control_names, "its effect is unknown: vary it, or leave it out"),
        ("outputs", y, series.output_names, "there is nothing to learn from it: leave it out"),
    ):
        low, high = np.nanmin(table, axis=0), np.nanmax(table, axis=0)
        if (constant := high - low <= ROUNDING * np.abs(high)).any():
            raise ValueError(
                f"the log has no excitation: column {column_label(names, int(constant.argmax()))} "
                f"of {argument} is constant, so {advice}"
            )
    y = without_glitches(y, u)
    (y_mean, y_std), (u_mean, u_std) = _moments(y), _moments(u)
    # The diagonal of R is what is left of each control after regression on the earlier ones.
    independent = np.abs(np.diag(np.linalg.qr((u - u_mean) / u_std, mode="r"))) / np.sqrt(len(u))
    if (tied := independent < LEAST_INDEPENDENT).any():
        label = column_label(series.control_names, int(tied.argmax()))
        raise ValueError(
            f"the log has no excitation: column {label} of controls is a linear function of those "
            "before it, so their effects cannot be told apart: vary it separately, or leave it out"
        )
    ends = np.cumsum(lengths[lengths >= SHORTEST_LOG]).tolist()
    for angle in series.angles:
        y_mean[angle], y_std[angle] = np.angle(np.nanmean(np.exp(1j * y[:, angle]))), 1
        for log in np.split(y[:, angle], ends[:-1]):
            if (seen := log[~np.isnan(log)]).size:
                log -= TURN * np.round((seen.mean() - y_mean[angle]) / TURN)
    others = np.delete(np.arange(P), series.angles)
    units = Units(np.r_[series.angles, others], y_mean, y_std, u_mean, u_std)
    return JoinedLogs(units.outputs(y), units.controls(u), ends, len(series.angles)), units


def _moments(table: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each column's mean and standard deviation, in any unit that a double can hold."""
    size = np.nanmax(np.abs(table), axis=0)
    return size * np.nanmean(table / size, axis=0), size * np.nanstd(table / size, axis=0)


def _sample(logs: JoinedLogs) -> JoinedLogs:
    """The rows that the search sees."""
    T, P = logs.outputs.shape
    length = max(SEARCH_VALUES // P, LEAST_SEARCH_ROWS) // STRETCHES
    if STRETCHES * length >= T:
        return logs
    # From each part of the logs, the stretch in which the outputs vary most, as machines may idle.
    stretches = []
    for part in np.array_split(np.arange(T), STRETCHES):
        firsts = part[: len(part) - length + 1 : length // 2]
        spreads = [np.ma.masked_invalid(logs.outputs[t : t + length]).std(0).sum() for t in firsts]
        first = int(firsts[np.ma.array(spreads).filled(0).argmax()])
        stretches.append((first, first + length))
    return logs.part(*stretches)


def _finalists(search: Search, count: int) -> list[Trial]:
    """The best trials overall, as pieces, at each horizon, and of each kind of linear model."""
    ranked: list[Trial] = []
    for trial in search.ranked():
        others = (
            each for each in ranked if each.candidate.model.kind == trial.candidate.model.kind
        )
        if all(
            np.abs(np.log(trial.held_out / each.held_out)).max() > SAME_ERRORS for each in others
        ):
            ranked.append(trial)
    linear = [trial for trial in ranked if trial.candidate.model.is_linear]
    chosen = best_of_each_family(ranked, RELATIVES)[:count]
    chosen += best_of_each_family(linear, 1)
    chosen.append(min(search.trials, key=lambda t: search.merit_as_pieces(t.candidate, t.errors)))
    if count == FINALISTS:
        chosen += [ranked[k] for k in np.argmin([trial.errors for trial in ranked], axis=0)]
        rivals = [trial for trial in linear if trial.errors[-1] < RIVAL * ranked[0].errors[-1]]
        for order in rivals, sorted(rivals, key=lambda trial: trial.errors[0]):
            chosen += best_of_each_family(order, RELATIVES)
    return list({id(trial): trial for trial in chosen}.values())


def _final_fits(
    searches: Sequence[Search], logs: JoinedLogs, seed: int
) -> tuple[Candidate, list[Member], FloatArray]:
    """The fit that serves as pieces, the ensemble with that one first, and its bands' scales."""
    search = searches[0]
    whole = search.logs is logs
    count, iterations = (
        (FINALISTS, FINAL_ITERATIONS) if whole else (LONG_FINALISTS, LONG_ITERATIONS)
    )
    windows = windows_of(logs, max(search.delays, default=0), search.windows.horizons)

    def refit(trial: Trial) -> tuple[Candidate, Member, Backtest] | None:
        start = trial.candidate
        candidate = fitted(restarted(start)[0], logs, start.training, iterations, FOLDS)
        if candidate is None:
            return None
        candidate = replace(candidate, model=search.with_noise(candidate, search.logs))
        deviations = candidate.deviations(DEVIATIONS, np.random.default_rng(seed))
        tested = backtest(candidate.model, logs, windows, candidate.held_out_shifts, deviations)
        errors = expected_errors(tested, windows, slice(None), trial.held_out)
        return candidate, Member(candidate.model, deviations, errors), tested

    label = "Fitting the best models" if search.progress else None
    fits = in_parallel(refit, [t for each in searches for t in _finalists(each, count)], label)
    if not any(fit[0].model.n_angles == logs.n_angles for fit in fits):
        raise ValueError("no model could follow these logs: every one that was tried diverged")
    errors = search.believed([fit[0].model for fit in fits], [fit[1].errors for fit in fits])
    fits = [(a, b._replace(errors=own), c) for (a, b, c), own in zip(fits, errors, strict=True)]
    fits.sort(key=lambda fit: search.merit_as_pieces(fit[0], fit[1].errors))
    # Pieces must know their angles, for filters to wrap them.
    fits.sort(key=lambda fit: -fit[0].model.n_angles)
    backtests = [tested for _, _, tested in fits]
    members = with_priors([member for _, member, _ in fits], backtests, windows)
    kept = _worth_keeping(members)
    members, backtests = [members[k] for k in kept], [backtests[k] for k in kept]
    seen = ~np.isnan(logs.outputs[windows.rows])
    return fits[0][0], members, band_scales(members, backtests, windows, seen)


def _worth_keeping(members: Sequence[Member]) -> list[int]:
    """The first member, and each that has some weight at some horizon."""
    weights = np.array([member.prior * member.errors**-ERROR_POWER for member in members])
    kept = (weights > LEAST_WEIGHT * weights.max(axis=0)).any(axis=1)
    # The best linear model of each kind stays, to take over where the others leave what they know.
    best = {members[k].model.kind: k for k in np.argsort(weights[:, -1])}
    kept[[0, *best.values()]] = True
    return np.flatnonzero(kept).tolist()
