"""Fitting one candidate model, and the errors of its forecasts on held-out blocks of the logs.

Numbers in brackets are equations of docs/identification-mathematics.md.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.dynamics._angles import TURN
from gaussprop.dynamics.identification._state_space import (
    HISTORY_SHARE,
    FeatureMap,
    JoinedLogs,
    StateSpace,
    farthest_points,
)

# Values of `horizon` in (5): errors that build up over the whole log, or those of one step.
SIMULATION, ONE_STEP = np.inf, 0.0
# The prior's groups of parameters, and the precision that each starts with. Those of the two
# Gaussian processes' weights are then learned.
FIXED, LINEAR, PROJECTION, TRANSITION_WEIGHTS, OBSERVATION_WEIGHTS = range(-1, 4)
PRECISIONS = (1.0, 10.0, 100.0, 10.0)
FOLDS = 8
# A filter is started from the likeliest of this many states.
TYPICAL_STATES = 6
# Statistics of the states need no more rows than this.
SAMPLE_ROWS = 1000
# No direction of a log's first state is taken as known to better than this variance.
LEAST_INITIAL_VAR = 1e-4
NOISE_ITERATIONS = 12
# The disturbances start with this time constant, and with this share of the errors' variance.
FIRST_DISTURBANCE_TIME, FIRST_DISTURBANCE_SHARE = 30.0, 0.3
# Forecasts are scored over windows of these lengths, and from at most this many origins for each.
HORIZONS = (1, 4, 16, 64, 256, 1024)
MOST_ORIGINS = 500
# Errors below this share of an output's spread are all alike, as the core's noise is never less.
LEAST_ERROR = 1e-6
# A forecast beyond this has diverged. Its square still fits a double.
DIVERGED = 1e100
# The rows that a scored forecast sees first, after any delay.
HISTORY = 50


class Training(NamedTuple):
    """How a model is fitted."""

    horizon: float
    # The floor on the errors' variance in (6), as a multiple of that of the starting model.
    least_variance: float = 0.0
    precisions: tuple[float, ...] = PRECISIONS
    # Whether one-step errors are those of a filter that also tracks the disturbances (3).
    disturbances: bool = False


@dataclass(frozen=True)
class Candidate:
    """A fitted model, and what the fit found beside it."""

    model: StateSpace
    training: Training
    states: FloatArray
    posterior_factor: FloatArray
    held_out_shifts: FloatArray

    def deviations(self, count: int, rng: np.random.Generator) -> FloatArray:
        """(count or fewer, p): a square root of the posterior covariance, or draws like one."""
        from scipy.linalg import solve_triangular

        free, q = parameter_groups(self.model) != FIXED, len(self.posterior_factor)
        draws = np.eye(q)
        if q > count:
            draws = np.linalg.qr(rng.standard_normal((q, count)))[0] * np.sqrt(q / count)
        deviations = np.zeros((draws.shape[1], len(free)))
        deviations[:, free] = solve_triangular(self.posterior_factor.T, draws).T
        return deviations


def parameter_groups(model: StateSpace) -> NDArray[np.int_]:
    """Each parameter's group in the prior."""

    def of_map(own: FeatureMap, weights: int) -> FeatureMap:
        groups = zip(own, (LINEAR, weights, PROJECTION, 0), strict=True)
        return FeatureMap(*(np.full(array.shape, group) for array, group in groups))

    transition = of_map(model.transition, TRANSITION_WEIGHTS)
    observation = of_map(model.observation, OBSERVATION_WEIGHTS)
    observation.linear[: model.n_integrators] = observation.weights[: model.n_integrators] = FIXED
    for each in transition, observation:
        each.linear[:, :-1][:, ~model.varying] = each.projection[:, :-1][:, ~model.varying] = FIXED
    if not model.direct:
        controls = slice(model.order + model.n_integrators, -1)
        observation.linear[:, controls] = observation.projection[:, controls] = FIXED
    return np.concatenate([transition.parameters, observation.parameters]).astype(int)


def fitted(
    model: StateSpace,
    logs: JoinedLogs,
    training: Training,
    iterations: int,
    folds: int = FOLDS,
) -> Candidate | None:
    """`model` trained on the logs, or None if it diverges on them."""
    groups, n = parameter_groups(model), model.order
    start = np.where(groups == FIXED, 0, model.parameters)
    model = replace(model.with_parameters(start), process_cov=model.process_cov[:n, :n])
    if training.disturbances and training.horizon == ONE_STEP:
        model = with_noise(model, logs, ONE_STEP, disturbances=True)
    found = _core.identification.fit(
        model,
        logs.delayed(model.delays),
        np.where(groups < TRANSITION_WEIGHTS, start, 0),
        groups.tolist(),
        training.precisions,
        TRANSITION_WEIGHTS,
        iterations,
        training.horizon,
        training.least_variance,
        folds,
    )
    if found is None:
        return None
    parameters, noise, states, learned, least_variance, factor, shifts = found
    model = starting_among(replace(model.with_parameters(parameters), **noise), states)
    training = training._replace(least_variance=least_variance, precisions=tuple(learned))
    return Candidate(model, training, states, factor, shifts)


def starting_among(model: StateSpace, states: FloatArray) -> StateSpace:
    """The model, for logs that start at states like these."""
    sample = states[:: 1 + len(states) // SAMPLE_ROWS].copy()
    # An integrator is read from the log itself.
    sample[:, : model.n_integrators] = 0
    mean = sample.mean(axis=0)
    cov = (sample - mean).T @ (sample - mean) / len(sample)
    cov += np.diag(np.where(np.arange(len(cov)) < model.n_integrators, 1, LEAST_INITIAL_VAR))
    typical = sample[farthest_points(sample, TYPICAL_STATES)]
    return replace(model, typical_states=np.vstack([mean, typical[1:]]), initial_cov=cov)


def with_noise(
    model: StateSpace, logs: JoinedLogs, horizon: float, *, disturbances: bool
) -> StateSpace:
    """A model that was trained at this `horizon`, with the noise that makes the logs likeliest."""
    n, P = model.order, len(model.noise_var)
    cov = np.zeros((n + P * disturbances,) * 2)
    cov[:n, :n] = model.process_cov[:n, :n]
    if horizon != ONE_STEP:
        cov[:n, :n] += model.noise_var.mean() * np.eye(n) / FIRST_DISTURBANCE_TIME
    if disturbances:
        # An integrator drifts by its own noise. In a short log a disturbance would pass for that,
        # and then the bands would stop growing.
        drifting = model.noise_var * (np.arange(P) >= model.n_integrators)
        cov[n:, n:] = np.diag(drifting) * FIRST_DISTURBANCE_SHARE / FIRST_DISTURBANCE_TIME
    model = replace(model, process_cov=cov, disturbance_time=FIRST_DISTURBANCE_TIME)
    noise = _core.identification.fit_noise(model, logs.delayed(model.delays), NOISE_ITERATIONS)
    return replace(model, **noise)


class Windows(NamedTuple):
    """Forecasts of each length that tile some logs."""

    horizons: tuple[int, ...]
    logs: list[int]
    origins: list[int]
    lengths: list[int]
    # For each row of the forecasts: the row of the logs, the steps ahead, and its window's horizon.
    rows: NDArray[np.int_]
    steps: NDArray[np.int_]
    levels: NDArray[np.int_]

    def scores(
        self, errors: FloatArray, chosen: NDArray[np.bool_] | slice = slice(None)
    ) -> FloatArray:
        """For each horizon, the geometric mean of the outputs' RMS errors in the chosen rows."""
        levels, count = self.levels[chosen], len(self.horizons)
        squares = np.array(
            [
                np.bincount(levels, each**2, count) / np.bincount(levels, each != 0, count).clip(1)
                for each in errors[chosen].T
            ]
        )
        return np.asarray(np.exp(np.log(squares + LEAST_ERROR**2).mean(axis=0) / 2))


def windows_of(logs: JoinedLogs, delay: int, horizons: tuple[int, ...] = ()) -> Windows:
    """By default, the horizons go up to half the longest log."""
    longest = logs.longest
    horizons = horizons or HORIZONS[: np.searchsorted(HORIZONS, longest / 2) + 1]
    found = []
    for log, (first, end) in enumerate(logs.spans):
        start = first + max(min(HISTORY + delay, int(HISTORY_SHARE * (end - first))), 1)
        for level, horizon in enumerate(horizons):
            # A log holds few of the longest windows, so those overlap.
            stride = max(min(horizon, longest // 3), len(logs.outputs) // MOST_ORIGINS, 1)
            found += [(t, log, min(horizon, end - t), level) for t in range(start, end, stride)]
    origins, which, lengths, levels = np.array(sorted(found)).T
    steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return Windows(
        horizons,
        which.tolist(),
        origins.tolist(),
        lengths.tolist(),
        np.repeat(origins, lengths) + steps,
        steps + 1,
        np.repeat(levels, lengths),
    )


class Backtest(NamedTuple):
    """For each row of the windows' forecasts and each output. A missing output has no error."""

    errors: FloatArray
    cross_validated: FloatArray
    variances: FloatArray


def backtest(
    model: StateSpace,
    logs: JoinedLogs,
    windows: Windows,
    held_out_shifts: FloatArray,
    deviations: FloatArray | None = None,
) -> Backtest:
    means, covs, changes, *_ = _core.identification.forecast(
        model, logs.delayed(model.delays), *windows[1:4], deviations, held_out_shifts
    )
    truth = logs.outputs[windows.rows]
    with np.errstate(all="ignore"):
        errors = np.where(np.isnan(truth), 0, [means - truth, means + changes - truth])
    errors = np.nan_to_num(errors, nan=DIVERGED).clip(-DIVERGED, DIVERGED)
    # The filter does not count an angle's turns, and a log may lose one where rows are missing.
    angles = errors[..., : model.n_angles]
    angles -= TURN * np.round(angles / TURN) * (np.abs(angles) < DIVERGED)
    return Backtest(errors[0], errors[1], np.einsum("tii->ti", covs))
