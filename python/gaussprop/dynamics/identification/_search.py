"""The search among orders, delays and nonlinearities for the models that forecast best.

Each round fits its candidates to the first part of the logs, and builds on the best so far. The
section "The search" of docs/identification-mathematics.md lists the rounds.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._progress import run_tasks
from gaussprop.dynamics._angles import TURN
from gaussprop.dynamics.identification._candidates import (
    FOLDS,
    ONE_STEP,
    PRECISIONS,
    SIMULATION,
    Backtest,
    Candidate,
    Training,
    Windows,
    backtest,
    fitted,
    windows_of,
    with_noise,
)
from gaussprop.dynamics.identification._starts import (
    Subspace,
    concentrated,
    hidden_signal,
    reduced,
    restarted,
    with_lags,
    with_processes,
)
from gaussprop.dynamics.identification._state_space import JoinedLogs, StateSpace
from gaussprop.dynamics.identification._structure import LaggedRegression, subspace_stride

Item = TypeVar("Item")
Result = TypeVar("Result")

# Of the logs' FOLDS blocks, the search fits to this many and keeps the rest for judging.
FITTED_FOLDS = 6
LINEAR_ITERATIONS, NONLINEAR_ITERATIONS = 25, 35
# A horizon between one step and the whole log, which finds minima that either of those misses.
MEDIUM = 30.0
# The orders that are tried for one output. Each further output may add two, as a mass would, and
# the second list is climbed to find how many it does add.
ORDERS, RISING_ORDERS = (1, 2, 3, 4, 6, 8, 12), (3, 4, 5, 6, 8, 11, 16, 22, 32, 45, 64)
ROWS_PER_STATE = 12
# A nonlinear model has no more parameters than the logs have values, nor than this, past which one
# fit takes minutes.
MOST_PARAMETERS = 1000
# The lags of subspace identification, unless the order needs more or the logs hold fewer.
SUBSPACE_LAGS = 10
# What the processes of the transition and of the observation see in each kind of nonlinear model.
KINDS = ("all", ""), ("all", "all"), ("all", "output"), ("controls", "output")
# With this many rows to fit, nonlinear models of one higher order are tried too.
AMPLE_ROWS = 3000
# A linear model that leaves this share of an output's spread may have missed an even nonlinearity.
POOR_FIT = 0.4
LAGUERRE_POLES = 0.5, 0.75
# The number of the best nonlinear models that each of the last rounds varies. A round is the last
# unless it lowers the best error by this share.
PARENTS, LEAST_PROGRESS = (3, 2), 0.02
# The number of the best linear models that are fitted again in another form.
REFITTED = 3
# The factor by which a variation raises the floor on the errors' variance, to shrink a model more.
SHRINKAGE = 8
# An error of twice an output's spread is useless, however much larger another model's is.
USELESS_ERROR = 2.0
# The share by which a model must lower the error to be worth each state, a Gaussian process, a
# delay, feedthrough, or the sine and cosine of an angle.
STATE_COST, PROCESS_COST, DELAY_COST, FEEDTHROUGH_COST = 0.015, 0.03, 0.02, 0.05
ANGLE_COST, INTEGRATOR_GAIN = 0.05, 0.05
# A Gaussian process, and training on many steps, can each take up the process noise of a short log,
# which filters then lack. Pieces have no other models beside them, so each costs this much more.
OVERFITTING_COST = 0.1
# The held-out error is honest, but noisy, and of a fit to fewer rows. The cross-validated error is
# linearised, and the error on the fitted rows is optimistic, so each is kept within a factor of it.
TRUST, MOST_OPTIMISM = 1.7, 3.0
# The error at a horizon is sure if the held-out rows hold this many of its windows.
SURE_WINDOWS = 7
# Filters and planners under feedback depend on the errors at the first so many horizons.
SHORT_HORIZONS = 3


class Start(NamedTuple):
    """A model to fit, how to fit it, and the family of the trial that it varies, if any."""

    model: StateSpace
    training: Training
    family: object = None


class Shape(NamedTuple):
    order: int
    n_integrators: int
    delays: tuple[int, ...]


class Trial(NamedTuple):
    """A fit, and its errors at each horizon: `expected_errors`, and those on unseen rows."""

    candidate: Candidate
    errors: FloatArray
    held_out: FloatArray
    family: object


def expected_errors(
    tested: Backtest, windows: Windows, fitted_rows: NDArray[np.bool_] | slice, held_out: FloatArray
) -> FloatArray:
    """A weighted geometric mean of three measures of a model's errors, at each horizon."""
    in_sample = windows.scores(tested.errors, fitted_rows).clip(held_out / MOST_OPTIMISM)
    cross_validated = windows.scores(tested.cross_validated, fitted_rows)
    cross_validated = cross_validated.clip(held_out / TRUST, held_out * TRUST)
    return np.asarray(np.sqrt(held_out * np.sqrt(in_sample * cross_validated)))


def penalised(model: StateSpace, errors: FloatArray, weights: FloatArray) -> float:
    """The weighted mean log of a model's errors at each horizon, plus the cost of its parts."""
    cost = STATE_COST * model.order + PROCESS_COST * (not model.is_linear)
    # An integrator has fewer parameters, and stays right wherever its output drifts to.
    cost -= INTEGRATOR_GAIN * (model.n_integrators > model.n_angles)
    cost += DELAY_COST * any(model.delays) + FEEDTHROUGH_COST * model.direct
    cost += ANGLE_COST * (model.n_angles - len(model.cyclic))
    return float(np.average(np.log(np.minimum(errors, USELESS_ERROR)), weights=weights)) + cost


def best_of_each_family(ranked: Sequence[Trial], most: int) -> list[Trial]:
    """The trials without those that so many relatives beat, as relatives share their faults."""
    counts: Counter[object] = Counter()
    kept = []
    for trial in ranked:
        counts[trial.family] += 1
        if counts[trial.family] <= most:
            kept.append(trial)
    return kept


def in_parallel(
    task: Callable[[Item], Result | None], items: Sequence[Item], label: str | None
) -> list[Result]:
    """The results that are not None, in order."""
    threads = _core.config()["threads"]
    found = run_tasks(lambda k, _: task(items[k]), len(items), threads, label) if items else []
    return [each for each in found if each is not None]


class Search:
    """The trials so far. `order` and `feedthrough` are chosen where they are None."""

    def __init__(
        self,
        logs: JoinedLogs,
        order: int | None,
        feedthrough: bool | None,
        rng: np.random.Generator,
        progress: bool,
    ) -> None:
        self.logs, self.order, self.rng, self.progress = logs, order, rng, progress
        self.P, self.U = logs.outputs.shape[1], logs.controls.shape[1]
        self.first_held_out = -(-FITTED_FOLDS * len(logs.outputs) // FOLDS)
        self.fitting = logs.part((0, self.first_held_out))
        self.subspace = cache(partial(Subspace, self.fitting))
        regression = LaggedRegression(logs)
        self.first_lags, self.feedback = regression.first_lags(), regression.shows_feedback()
        self.delays = tuple(max((lag or 0) - 1, 0) for lag in self.first_lags)
        self.undelayed = (0,) * self.U
        self.all_delays = list(dict.fromkeys([self.undelayed, self.delays]))
        self.windows = windows_of(logs, max(self.delays, default=0))
        # Under feedback, a control's reply to an output would pass for the output's reply to it.
        self.directs = [False] if self.feedback or not self.U else [False, True]
        if feedthrough is not None:
            self.directs = [feedthrough and self.U > 0]
        self.added_states, self.cyclic = 0, frozenset[int]()
        self.trials: list[Trial] = []

    def run(self) -> None:
        if self.order is None and self.P > 1:
            self._find_added_states()
        self._try("structures", self._structures(), LINEAR_ITERATIONS)
        if not self.trials:
            raise ValueError("no model could follow these logs: every one that was tried diverged")
        for angle in self._turning_angles():
            self._try("free angles", self._with_cyclic(angle), LINEAR_ITERATIONS)
            self.cyclic = self.ranked()[0].candidate.model.cyclic
        self._try("linear models", self._linear_models(), LINEAR_ITERATIONS)
        self._try("disturbances", self._with_disturbances(), LINEAR_ITERATIONS)
        starts = [*self._nonlinear_models(), *self._even_models()]
        self._try("nonlinear models", starts, NONLINEAR_ITERATIONS)
        varied: set[int] = set()
        for count in PARENTS:
            nonlinear = [t for t in self.ranked() if not t.candidate.model.is_linear]
            parents = best_of_each_family(
                [t for t in nonlinear if id(t.candidate) not in varied], 1
            )[:count]
            varied.update(id(parent.candidate) for parent in parents)
            starts = [
                start._replace(family=parent.family)
                for parent in parents
                for start in self._variations(parent.candidate)
            ]
            before = self._merit(self.ranked()[0])
            self._try("variations", starts, NONLINEAR_ITERATIONS)
            if self._merit(self.ranked()[0]) > before - LEAST_PROGRESS:
                break
        self._try("simpler models", self._simplifications(), NONLINEAR_ITERATIONS)

    def ranked(self) -> list[Trial]:
        """From the best."""
        return sorted(self.trials, key=self._merit)

    def _merit(self, trial: Trial) -> float:
        """Lower is better. The longest forecasts count most."""
        weights = np.arange(1.0, len(self.windows.horizons) + 1) ** 2
        return penalised(trial.candidate.model, trial.errors, weights)

    def merit_as_pieces(self, candidate: Candidate, errors: FloatArray) -> tuple[bool, float]:
        """Lower is better. Under feedback, only one-step errors are free of the controller."""
        weights = np.ones(len(errors))
        if self.feedback:
            weights[SHORT_HORIZONS:] = 0
        many_steps = candidate.training.horizon != ONE_STEP
        cost = OVERFITTING_COST * (many_steps + (not candidate.model.is_linear))
        return self.feedback and many_steps, penalised(candidate.model, errors, weights) + cost

    def believed(self, models: Sequence[StateSpace], errors: Sequence[FloatArray]) -> FloatArray:
        """(models, horizons): the errors, without gains on the linear models that may be luck.

        The held-out rows hold few long windows, and among many nonlinear models some follow their
        noise by chance. A true nonlinearity shows in shorter windows too.
        """
        found, linear = np.array(errors), np.array([model.is_linear for model in models], bool)
        if linear.any():
            longest = (len(self.logs.outputs) - self.first_held_out) / SURE_WINDOWS
            sure = max(int(np.searchsorted(self.windows.horizons, longest, "right")), 2)
            best = found[linear].min(axis=0)
            gain = (best / found[~linear])[:, :sure].max(axis=1, initial=1, keepdims=True)
            found[~linear, sure:] = np.maximum(found[~linear], best / gain**2)[:, sure:]
        return found

    def with_noise(self, candidate: Candidate, logs: JoinedLogs) -> StateSpace:
        horizon = candidate.training.horizon
        return with_noise(candidate.model, logs, horizon, disturbances=self.order is None)

    def _try(self, label: str, starts: Iterable[Start], iterations: int) -> None:
        task = partial(self._trial, iterations=iterations)
        most = min(np.isfinite(self.fitting.outputs).sum(), MOST_PARAMETERS)
        kept = [s for s in starts if s.model.is_linear or len(s.model.parameters) <= most]
        trials = self.trials + in_parallel(task, kept, f"Trying {label}" if self.progress else None)
        errors = self.believed([t.candidate.model for t in trials], [t.errors for t in trials])
        self.trials = [
            trial._replace(errors=own) for trial, own in zip(trials, errors, strict=True)
        ]

    def _trial(self, start: Start, iterations: int) -> Trial | None:
        candidate = fitted(start.model, self.fitting, start.training, iterations, FITTED_FOLDS)
        if candidate is None:
            return None
        model = self.with_noise(candidate, self.fitting)
        shifts = np.pad(candidate.held_out_shifts, [(0, FOLDS - FITTED_FOLDS), (0, 0)])
        tested = backtest(model, self.logs, self.windows, shifts)
        fitted_rows = self.windows.rows < self.first_held_out
        held_out = self.windows.scores(tested.errors, ~fitted_rows)
        errors = expected_errors(tested, self.windows, fitted_rows, held_out)
        # Linear fits differ little, unless in whether they forget their state.
        return Trial(candidate, errors, held_out, model.kind or start.family or object())

    def _orders(self, integrators: int) -> list[int]:
        if self.order is not None:
            return [self.order] if self.order >= integrators else []
        most = max(len(self.fitting.outputs) // ROWS_PER_STATE, integrators + 1)
        orders = {max(n + self.added_states, integrators) for n in ORDERS}
        return sorted({min(n, most) for n in orders})

    def _find_added_states(self) -> None:
        """Raises the order of a linear model until twice in a row that does not help."""
        most = min(RISING_ORDERS[0] + 2 * self.P, len(self.fitting.outputs) // ROWS_PER_STATE)
        orders = [n for n in RISING_ORDERS if self.logs.n_angles <= n <= most]
        for k, order in enumerate(orders):
            start = self._linear(order, (self.delays, self.directs[-1]), ONE_STEP)
            self._try("orders", [start], LINEAR_ITERATIONS)
            best = self.ranked()[0].candidate.model.order if self.trials else order
            self.added_states = min(best - RISING_ORDERS[0], 2 * (self.P - 1))
            if orders.index(best) + 2 <= k:
                break

    def _linear(
        self,
        order: int,
        structure: tuple[tuple[int, ...], bool],
        horizon: float,
        stride: int = 1,
        integrators: int = 0,
    ) -> Start:
        # The outputs' lags must number well over the order, and leave rows for the regression.
        lags = SUBSPACE_LAGS * -(-5 * order // (3 * SUBSPACE_LAGS * self.P))
        room = self.fitting.longest // (3 * stride), self.first_held_out // (6 * (self.P + self.U))
        integrators = max(integrators, self.logs.n_angles)
        subspace = self.subspace(structure[0], max(min(lags, *room), 1), stride, integrators)
        model = subspace.model(order, direct=structure[1], stable=horizon != ONE_STEP)
        return Start(replace(model, cyclic=self.cyclic), Training(horizon))

    def _structures(self) -> Iterator[Start]:
        structures = [(self.undelayed, direct) for direct in self.directs]
        if any(self.delays):
            direct = self.directs[0] or (self.directs[-1] and 0 in self.first_lags)
            structures.append((self.delays, direct))
        orders = self._orders(self.logs.n_angles)
        for structure in structures:
            for order in dict.fromkeys(orders[1:4:2] + orders[-1:]):
                for horizon in SIMULATION, ONE_STEP:
                    yield self._linear(order, structure, horizon)

    def _turning_angles(self) -> list[int]:
        """Those that make a whole turn. Within less, a hidden state can stand in for an angle."""
        angles = self.logs.outputs[:, : self.logs.n_angles]
        ranges = np.nanmax(angles, axis=0) - np.nanmin(angles, axis=0)
        return np.flatnonzero(ranges > TURN).tolist()

    def _with_cyclic(self, angle: int) -> Iterator[Start]:
        for candidate, *_ in self.ranked()[:REFITTED]:
            model = replace(restarted(candidate)[0], cyclic=self.cyclic | {angle})
            yield Start(model, candidate.training)

    def _with_disturbances(self) -> Iterator[Start]:
        """Fits of Box and Jenkins's form, which spend none of their states on a slow drift."""
        fits = self._best_of_each_shape() if self.order is None else {}
        for candidate in list(fits.values())[: 2 * REFITTED]:
            yield Start(restarted(candidate)[0], Training(ONE_STEP, disturbances=True))

    def _best_of_each_shape(self) -> dict[Shape, Candidate]:
        """From the best, and without the highest order, which is slow to fit again."""
        fits: dict[Shape, Candidate] = {}
        for candidate, *_ in self.ranked():
            model = candidate.model
            if model.order <= self._orders(self.logs.n_angles)[:6][-1]:
                fits.setdefault(Shape(model.order, model.n_integrators, model.delays), candidate)
        return fits

    def _linear_models(self) -> Iterator[Start]:
        fits = [trial.candidate for trial in self.ranked()]
        structure = fits[0].model.delays, fits[0].model.direct
        stride, orders = subspace_stride(self.fitting), self._orders(self.logs.n_angles)
        for order in orders[:-1:2] + orders[5:-1:2]:
            for horizon in SIMULATION, ONE_STEP:
                yield self._linear(order, structure, horizon)
        for order in orders[1:5] or orders:
            yield self._linear(order, structure, SIMULATION, stride)
        # A nonlinearity can hide a delay, or the small early part of a response, from linear fits.
        for delays in self.all_delays:
            for order in (orders[1:3] + orders[4:5] or orders) if delays != structure[0] else ():
                yield self._linear(order, (delays, self.directs[0]), SIMULATION)
        for order in [] if self.logs.n_angles else orders[1:]:
            if larger := next((fit for fit in fits if fit.model.order > order), None):
                yield Start(reduced(larger, order), Training(SIMULATION))
        if self.logs.n_angles < self.P:
            plain = self.undelayed, self.directs[0]
            for order in self._orders(self.P)[1:3] or self._orders(self.P):
                yield self._linear(order, plain, MEDIUM, stride, self.P)
                yield self._linear(order, plain, ONE_STEP, 1, self.P)

    def _nonlinear_models(self) -> Iterator[Start]:
        fits, a = self._best_of_each_shape(), self.logs.n_angles
        orders = self._orders(a)
        keys = list(fits)[:2]
        # A nonlinear machine may have a lower order, or other delays, than its best linear model.
        for order in orders[1 : 5 if self.first_held_out >= AMPLE_ROWS else 4] or orders:
            keys += [key for d in self.all_delays if (key := Shape(order, a, d)) in fits][:1]
        for delays in self.all_delays[1:]:
            keys += sorted(key for key in fits if key.delays == delays and key.order > 1)[:1]
        keys += [key for key in list(fits)[:6] if key.n_integrators > a][:1]
        horizons = SIMULATION, MEDIUM, SIMULATION, ONE_STEP
        for k, key in enumerate(dict.fromkeys(keys)):
            for j in range(max(len(KINDS), 3 * len(KINDS) // len(set(keys)))):
                kind, horizon = KINDS[j % len(KINDS)], horizons[(k + j + j // len(KINDS)) % 4]
                model = with_processes(*restarted(fits[key]), self.fitting, *kind, self.rng)
                if not model.is_linear:
                    yield Start(model, Training(horizon))

    def _even_models(self) -> Iterator[Start]:
        if self.logs.n_angles or not self.U or self.ranked()[0].errors[-1] < POOR_FIT:
            return
        lags = max(min(SUBSPACE_LAGS, self.fitting.longest // 6), 1)
        for pole in LAGUERRE_POLES:
            hidden = hidden_signal(self.fitting, pole)
            subspace = Subspace(hidden, self.undelayed, lags, 1, 0)
            for order in self._orders(0)[1:4] or self._orders(0):
                model = subspace.model(order, direct=self.directs[0], stable=True)
                if found := fitted(model, hidden, Training(SIMULATION), LINEAR_ITERATIONS // 5):
                    model = with_processes(*restarted(found), hidden, "", "output", self.rng)
                    model.observation.linear[:] = 0
                    yield Start(replace(model, noise_var=np.ones(self.P)), Training(SIMULATION))

    def _variations(self, parent: Candidate) -> Iterator[Start]:
        training, (model, states) = parent.training, restarted(parent)
        other = MEDIUM if training.horizon == SIMULATION else SIMULATION
        yield Start(model, training._replace(horizon=other))
        if not model.direct and True in self.directs:
            yield Start(replace(model, direct=True), training)
        if model.cyclic:
            yield Start(replace(model, cyclic=frozenset()), training)
        floor = training.least_variance
        yield Start(model, training._replace(least_variance=SHRINKAGE * max(floor, 1)))
        training = training._replace(least_variance=floor / SHRINKAGE, precisions=PRECISIONS)
        for rank in (1, 2) if model.transition.weights.size else (1,):
            yield Start(concentrated(model, states, self.fitting, rank), training)
        if self.order is None and model.n_integrators < self.P:
            yield Start(with_lags(model), training)

    def _simplifications(self) -> Iterator[Start]:
        """The likeliest pieces, without feedthrough, and fitted to their one-step errors."""
        best = min(self.trials, key=lambda t: self.merit_as_pieces(t.candidate, t.errors))
        for candidate, _, _, family in {id(t): t for t in (best, self.ranked()[0])}.values():
            model, training = restarted(candidate)[0], candidate.training
            if model.direct and False in self.directs:
                yield Start(replace(model, direct=False), training, family)
            if training.horizon != ONE_STEP:
                training = training._replace(horizon=ONE_STEP, disturbances=self.order is None)
                yield Start(model, training, family)
