"""Learning a model of dynamics from logs of the whole state."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._blas import serial_blas
from gaussprop._integers import integer
from gaussprop._names import Names, Table, column_names, distinct, padded
from gaussprop._progress import run_tasks
from gaussprop._warnings import HiddenStateWarning
from gaussprop.dynamics._learning.steps import ROUNDING, Features, Steps, sampled_rows
from gaussprop.dynamics._logs import column_label, holds_several_logs, read_logs
from gaussprop.dynamics._model import (
    Columns,
    Dynamics,
    column_indices,
    feature_names,
    known_part,
    seen_angles,
)
from gaussprop.dynamics._resampling import chosen_step, transitions
from gaussprop.dynamics._time import Duration
from gaussprop.gp import GaussianProcess, fit_gp
from gaussprop.gp._model import TOLERANCE
from gaussprop.pieces import Linear, PieceLike
from gaussprop.pieces._piece import core_of, piece_of

if TYPE_CHECKING:
    from gaussprop.dynamics._learning.selection import Learned, Selection

# Fewer steps than the first number are refused, and fewer than the second are too few to hold some
# out. Of more than the third, a sample serves for choosing and refining the model.
LEAST_STEPS, LEAST_STEPS_TO_HOLD_OUT, MOST_STEPS = 8, 40, 20_000
# A state is noise if the error of predicting it is over this share of its spread.
UNPREDICTABLE = 0.5
# Rows are marked as outliers for any signal up to this many times the range of the targets.
LARGEST_SIGNAL = 1e4
# Physics is of the wrong kind if it errs this many times more than no physics, and than it would
# if read as another kind.
MISREAD = 3
EXCITE = "log the machine while its controls vary, or while it moves"
# With any of these options of `fit_gp`, the user has said what the process is to be.
FIXING_OPTIONS = (
    "lengthscales",
    "signal_std",
    "noise_std",
    "prior_mean",
    "bounds",
    "inducing_inputs",
    "extra_noise_var",
)


def fit_dynamics(
    states: ArrayLike | Sequence[ArrayLike],
    controls: ArrayLike | Sequence[ArrayLike] | None,
    *,
    times: ArrayLike | Sequence[ArrayLike] | None = None,
    dt: Duration | None = None,
    angles: ArrayLike = (),
    known: PieceLike | None = None,
    features: Columns | None = None,
    outputs: Columns | None = None,
    n_inducing: int | Literal["auto"] | None = None,
    horizon: int | None = 10,
    seed: int = 0,
    start: Dynamics | None = None,
    **options: Any,
) -> Dynamics:
    """Learn how a state changes over one step, from one log or a list of logs.

    It fits a Gaussian process to single steps. It then tries adding a linear part, separating the
    sensors' noise, and training on many steps with shrinkage. It keeps what best predicts steps
    that were held out, and sizes the bands on those.

    Args:
        states: (T, E), or (T,) for one. The model keeps the names of a table's columns, here and
            in `controls`. Other logs are matched by name with the first.
        controls: (T - 1, U), with row t applied from state t to the next, or None. A row T is
            ignored.
        times: (T,), in order: by default, a data frame's time index. With them, logs go through
            `resample_log`. Timestamps and durations, here and in `dt`, are taken in seconds.
        dt: The length of the model's step: by default, the median interval of `times`. In a log
            without times, it is the interval between the rows.
        angles: The entries of the state that are angles, in radians, wrapped or not: their
            indices, or their names in a data frame. The process sees their sines and cosines.
        known: A piece from state and controls to the change of state, such as a `Linear` or one
            from `pieces.from_casadi`. Only what it leaves out is learned. That includes all noise,
            so a `Linear`'s own is dropped.
        features: The entries of (state, controls) that the learned part sees, by index or name.
        outputs: The states that it corrects, by index or name. The others get only their noise.
        n_inducing: Fit a sparse model with this many inducing inputs, as suits a long log. With
            "auto", each output gets as many as `compress(0.1)` would leave it.
        horizon: The number of steps over which held-out errors are counted. With None, the process
            stays as `fit_gp` gives it, as it also does if `options` fix any of its parameters.
        seed: The same seed gives the same model.
        start: An earlier model, from whose hyperparameters to start. Its `angles`, `features` and
            `outputs` are the defaults.
        options: Passed to `fit_gp`.

    Raises:
        ValueError: If a log is too short, shows no motion, or does not match the others.

    Warns:
        HiddenStateWarning: If the errors show that the columns are not a whole state.
    """
    # SciPy's optimisers take longer to import than all the rest of the package.
    from gaussprop.dynamics._learning.diagnosis import stray_rows
    from gaussprop.dynamics._learning.selection import Selection, unrefined
    from gaussprop.gp._automatic import MOST_EXACT_ROWS
    from gaussprop.gp._compress import smallest

    if not isinstance(start, Dynamics | None):
        raise TypeError(f"start must be a Dynamics, got {type(start).__name__}")
    horizon = None if horizon is None else integer(horizon, "horizon", 1)
    several = holds_several_logs(states)
    frames: Any = states if several else [states]
    has_names = any(column_names(table, "states") for table in frames)
    for earlier in start, known:
        if earlier is not None and np.size(angles) == 0:
            core = core_of(earlier, "known")
            own = padded(tuple(core.names.inputs) if has_names else (), core.inputs)
            angles = [own[angle] or angle for angle in core.declared_angles]
    logs = read_logs(states, controls, times, angles, several)
    dt = chosen_step(logs, dt)
    inputs, changes = transitions(logs, dt)
    if len(inputs) == 0:
        raise ValueError(f"no log spans a whole step of dt={dt}")
    D, E = inputs.shape[1], changes.shape[1]
    names = distinct(padded(logs.state_names, E) + padded(logs.control_names, D - E))

    known = None if known is None else _checked_known(known, names, logs.state_names, dt, D, E)
    targets = changes if known is None else changes - known.predict(inputs).mean
    if known is not None:
        _require_change(changes - targets, inputs[:, :E], changes, dt)

    if start is not None:
        features = _inherited(start, "features", names) if features is None else features
        outputs = _inherited(start, "outputs", names) if outputs is None else outputs
    layout: dict[str, Any] = {"angles": logs.angles, "n_states": E, "n_controls": D - E}
    if features is not None:
        layout["features"] = column_indices(features, names, "features")
    if outputs is not None:
        layout["outputs"] = column_indices(outputs, logs.state_names, "outputs")
    blank = _blank_model(layout, D, E)
    corrected, seen = list(blank.outputs), Features(blank)(inputs)
    columns = feature_names(
        distinct(padded(names, D)[d] for d in blank.features), seen_angles(blank)
    )
    target_names = distinct(padded(logs.state_names, E)[e] for e in corrected)
    fixed = any(options.get(name) is not None for name in FIXING_OPTIONS)
    if not fixed:
        _require_enough_steps(*seen.shape)
    if not np.any(np.abs(changes) > ROUNDING * np.abs(inputs[:, :E])):
        raise ValueError(f"the log has no excitation, as its states never change: {EXCITE}")

    tables = Table(seen, columns), Table(targets[:, corrected], target_names)
    automatic = isinstance(n_inducing, str) and n_inducing == "auto"
    # The choice on held-out steps changes the process, so an exact one is compressed only after it.
    refined = not fixed and options.get("approximation") != "fitc"
    exact_first = automatic and refined and len(inputs) <= MOST_EXACT_ROWS
    options |= {
        "n_inducing": None if exact_first else n_inducing,
        "seed": seed,
        "start": None if start is None else start.gp,
    }
    gp = fit_gp(*tables, **options)
    if not fixed:
        _require_excitation(inputs, changes, corrected, gp)

    def selection_of(gp: GaussianProcess) -> Selection:
        rows = sampled_rows(np.flatnonzero(~gp.outliers.any(axis=1)), MOST_STEPS)
        return Selection(Steps.of(blank, known, inputs, changes, rows), gp, rows, seed)

    short = len(inputs) < LEAST_STEPS_TO_HOLD_OUT
    if fixed or short or horizon is None or gp.approximation == "fitc":
        learned = unrefined(gp, targets[~gp.outliers.any(axis=1)], corrected)
    else:
        with serial_blas():
            selection = selection_of(gp)
            strays = stray_rows(selection.steps, selection.held_out_errors())
            if options.get("robust", True) and not selection.noiseless and strays.any():
                ignored = gp.outliers.copy()
                ignored[selection.rows[strays]] = True
                size = LARGEST_SIGNAL * np.ptp(gp.targets, axis=0) + gp.signal_std
                options["extra_noise_var"] = _core.gp.OUTLIER_NOISE * size**2 * ignored
                selection = selection_of(fit_gp(*tables, **options))
            learned = _best(selection, horizon, options.get("progress", True), logs.state_names)
    if exact_first or (automatic and learned.gp is not gp):
        noise = None if learned.noise_std is None else learned.noise_std[corrected] ** 2
        progress = options.get("progress", True)
        learned = learned._replace(gp=smallest(learned.gp, TOLERANCE, progress, other_noise=noise))
    model = Dynamics(known=known, dt=dt, **learned._asdict(), **layout)
    return model.with_names(names, logs.state_names) if names else model


def _inherited(start: Dynamics, argument: str, names: Names) -> Columns | None:
    """The features or outputs that `start` was given, by name where the log has that name."""
    given, own = core_of(start, "start").array(argument), padded(start.input_names, start.n_inputs)
    if given is None:
        return None
    return [own[d] if own[d] and own[d] in names else d for d in map(int, given)]


def _best(selection: "Selection", horizon: int, progress: bool, names: Names) -> "Learned":
    """The learned arguments of the `Dynamics` that predicts held-out steps best."""
    label = "Choosing on held-out steps" if progress else None
    (learned,) = run_tasks(lambda _, tick: selection.best(horizon, tick), 1, 1, label)
    if (shares := selection.hidden_shares()).any():
        warnings.warn(
            f"the columns of states do not seem to be the machine's whole state: earlier steps "
            f"explain {shares.max():.0%} of the errors in column "
            f"{column_label(names, int(shares.argmax()))}. Add what is missing, such as a velocity "
            "or a delayed control, or use gaussprop.identify, which learns a hidden state",
            HiddenStateWarning,
            stacklevel=3,
        )
    return learned


def _checked_known(
    known: PieceLike, inputs: Names, states: Names, dt: float | None, D: int, E: int
) -> PieceLike:
    """`known` in the order of the log's columns."""
    if isinstance(known, Linear):
        known = Linear(known.matrix, known.offset).with_names(known.input_names, known.output_names)
    core = known_part(known, inputs, states, dt)
    if (core.inputs, core.outputs) != (D, E):
        raise ValueError(
            f"known must map the {D} states and controls to the change of the {E} states, but "
            f"it has {core.inputs} inputs and {core.outputs} outputs"
        )
    ordered: PieceLike = piece_of(core)
    return ordered


def _require_change(
    given: FloatArray, states: FloatArray, changes: FloatArray, dt: float | None
) -> None:
    """Refuses physics whose values on the log are plainly the next state or the rate."""
    errors, plain = (np.linalg.norm(each, axis=0) for each in (changes - given, changes))
    if not (errors > MISREAD * plain).any():
        return
    for kind, advice, meant in (
        ("the next state", "subtract the state from it", given - states),
        ("the rate of change", "integrate it over one step", given * (dt or 1)),
    ):
        left = np.linalg.norm(changes - meant, axis=0)
        if (errors > MISREAD * left).all() and (MISREAD * left < plain).any():
            raise ValueError(
                f"known must give the change of state over one step, but on this log it gives "
                f"{kind}: {advice}"
            )


def _require_enough_steps(steps: int, features: int) -> None:
    # A linear model with a constant would fit fewer without any error.
    if steps < (least := max(LEAST_STEPS, features + 2)):
        raise ValueError(
            f"the log is too short: it has {steps} steps, and a model of {features} features "
            f"needs at least {least}. A good one needs many more"
        )


def _require_excitation(
    inputs: FloatArray, changes: FloatArray, corrected: list[int], gp: GaussianProcess
) -> None:
    """Refuses the log of a machine that rests under held controls, and so shows only noise."""
    states, controls = np.hsplit(inputs, [changes.shape[1]])
    if np.ptp(controls, axis=0).any():
        return
    spread = (states + changes).std(axis=0)
    # Successive values of white noise differ by the root of two times their spread.
    smooth = changes.std(axis=0) < spread
    predictable = gp.noise_std < UNPREDICTABLE * spread[corrected]
    if not smooth.any() and not predictable.any():
        raise ValueError(
            "the log has no excitation, as no control varies and the states are only noise: "
            + EXCITE
        )


def _blank_model(layout: dict[str, Any], D: int, E: int) -> Dynamics:
    """A model that has learned nothing. Making it checks the columns before any time is spent."""
    features, outputs = layout.get("features", np.arange(D)), layout.get("outputs", np.arange(E))
    for name, columns in ("features", features), ("outputs", outputs):
        if np.size(columns) == 0:
            raise ValueError(f"{name} must have at least one entry")
    width = np.size(features) + np.isin(layout["angles"], features).sum()
    return Dynamics(Linear(np.zeros((np.size(outputs), width))), **layout)
