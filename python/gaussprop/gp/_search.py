"""The maximisation of one output's marginal likelihood, on standardised data.

A position holds the logs of the D length scales, then that of noise_std / signal_std. At each
position the core finds the best prior mean and signal_std in closed form. If the targets have
extra noise, signal_std has no closed form, and is optimised with the position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick

# Restarts cost O(n^3) each, so they see a sample of this many rows.
RESTART_ROWS = 400
# A sample saves too little to be worth taking unless the data is this many times as long.
SAMPLING_FACTOR = 1.5
# The number of starting points by default, after an earlier model, and at most. Each new local
# optimum adds DEFAULT_STARTS more, as there may be better ones still.
DEFAULT_STARTS, WARM_STARTS, MOST_STARTS = 3, 2, 10
# Starting points, in standard deviations of the data. The first optimisation takes the likeliest of
# START_LENGTHSCALES, the second a smoother function, and the rest the likeliest of RANDOM_DRAWS
# log-normal draws. FINE_LENGTHSCALES serve where a sample showed mostly noise.
START_LENGTHSCALES, START_NOISE_RATIO = (1, 0.3, 0.1, 0.03), 0.1
SMOOTH_LENGTHSCALE, SMOOTH_NOISE_RATIO = 2, 0.03
RANDOM_LENGTHSCALE, RANDOM_DRAWS = 0.7, 3
FINE_LENGTHSCALES, MOSTLY_NOISE_RATIO = (0.1, 0.01), 0.3
# Past this log length scale an input hardly matters, and the gradient by it vanishes.
PLATEAU = np.log(30.0)
# An optimisation that comes this near a better, known optimum in every log is heading for it.
SAME_OPTIMUM = 0.4

# L-BFGS-B stops when an iteration gains fewer nats than this, or the gradient is below that.
GAIN_TOLERANCE, GRADIENT_TOLERANCE = 1e-5, 1e-3
# Its memory covers all the hyperparameters of a usual model. A line search that needs more
# evaluations than this is lost in rounding errors.
LBFGS_MEMORY, LINE_SEARCH_STEPS = 20, 8
# What it is shown where the kernel matrix is singular, since it cannot take infinity.
SINGULAR_LOSS = 1e10
# The loss is divided by its first gradient. Above this much per row, that makes the tolerances
# too coarse, and the optimisation is run again.
STEEP_GRADIENT = 10
# SciPy's status for a run that reached max_iter.
OUT_OF_ITERATIONS = 1
# Fewer nats than this tell no two models apart.
NEGLIGIBLE_GAIN = 1.0

# On noiseless data the noise gets a floor, which `raise_noise_floor` explains. The floor lifts
# signal_std and noise_std to at most these many standard deviations of the targets: beyond them,
# interpolation loses more than extrapolation gains. A lift by less than the factor is not made.
LIFTED_SIGNAL, LIFTED_NOISE, LEAST_LIFT = 10, 1e-2, 2.5
# The floor is rounded down to this many octaves, so that it is the same in any units.
FLOOR_STEP = 0.25

# Inducing inputs are first learned on this many rows for each, or on the least number, and then on
# samples that grow by the factor.
ROWS_PER_INDUCING, LEAST_SPARSE_ROWS, SAMPLE_GROWTH = 20, 2000, 5
# What inducing points cannot explain counts as noise, so a sparse fit also tries these ratios.
SPARSE_NOISE_RATIOS = 0.01, 0.1
# Inducing inputs creep on for thousands of steps, so their optimisation stops once its last steps
# gain fewer nats per row than this. A sample is held to less, as its steps are cheaper.
STALL_GAIN, SAMPLE_STALL_GAIN = 2e-3, 5e-4
# Those last steps are a quarter of all so far, within this range. Up to CHEAP_ROWS, the most.
STALL_STEPS, CHEAP_ROWS = (5, 15), 3000
# An inducing input's steps scale with its length scale, up to the width of the data.
WIDEST_STEP = 2
# While inducing inputs move, the data is rounded to steps no larger than these shares of the noise
# and of its own spread. The logs of the start and of the limits are rounded to the next two.
NOISE_STEP, COARSEST_STEP, START_STEP, LIMIT_STEP = 1 / 16, 2.0**-15, 2.0**-8, 2.0**-24
# The core's default variance of the noise on an inducing value, over the signal's.
INDUCING_NOISE = 1e-8
# The rows that the smallest sample takes, if there are so many, in which each rare input is active.
RARE_ROWS = 10


class Candidate(NamedTuple):
    """A position, and what the core's likelihood says of it."""

    position: FloatArray
    inducing: FloatArray | None
    log_likelihood: float
    prior_mean: float
    signal_std: float
    implied_signal_std: float
    leave_one_out: FloatArray | None
    # By the position and log signal_std, and by the inducing inputs.
    gradient: FloatArray
    inducing_gradient: FloatArray
    converged: bool = True

    def is_near(self, other: "Candidate") -> bool:
        gap = np.minimum(self.position, PLATEAU) - np.minimum(other.position, PLATEAU)
        return bool(np.abs(gap).max() < SAME_OPTIMUM)


class Start(NamedTuple):
    position: FloatArray
    # It matters only if the targets have extra noise.
    signal_std: float = 1.0


class _EarlyStopError(Exception):
    """Ends an optimisation from inside its objective."""


@dataclass
class Search:
    x: FloatArray
    y: FloatArray
    extra_noise_var: FloatArray | None
    # The spread of each input without its wide gaps, and which inputs are rarely active.
    bulk_spread: FloatArray
    rare: np.ndarray
    # The limits of a position, then the ranges of the prior mean, signal_std and noise_std.
    low: FloatArray
    high: FloatArray
    ranges: Sequence[Sequence[float]]
    max_iter: int
    rng: np.random.Generator
    tick: Tick
    inducing_steps: int = 0
    noise_floor: float = 0.0

    def __post_init__(self) -> None:
        self.order = self.rng.permutation(len(self.y))
        # A random sample would miss the few rows that show what a rare input does.
        for column in self.x.T[self.rare]:
            distance = np.abs(column - np.median(column))[self.order]
            active = np.flatnonzero(distance > distance.max() / 4)[:RARE_ROWS]
            self.order = np.append(self.order[active], np.delete(self.order, active))
        self.varying = max(int(np.count_nonzero(self.x.any(0))), 1)

    def use_rows(self, rows: int, kind: "_core.gp.Kind" = _core.gp.Kind.exact) -> None:
        """Work on a sample of the rows from here on. Larger samples contain smaller ones."""
        self.rows = len(self.y) if SAMPLING_FACTOR * rows >= len(self.y) else rows
        self.sample, self.kind = np.sort(self.order[: self.rows]), kind
        extra = None if self.extra_noise_var is None else self.extra_noise_var[self.sample]
        self.likelihood = _core.gp.Likelihood(
            self.x[self.sample], self.y[self.sample], extra, kind, *self.ranges
        )

    def evaluate(
        self, at: Start | Candidate, inducing: FloatArray | None = None, leave_one_out: bool = False
    ) -> Candidate:
        threads = self.tick()
        position = np.minimum(np.maximum(at.position, self.low), self.high)
        scales = np.exp(position)
        found = self.likelihood.evaluate(
            scales[:-1], scales[-1], at.signal_std, inducing, leave_one_out, threads
        )
        return Candidate(position, inducing, *found)

    def best_of(
        self, starts: Sequence[Start | Candidate], inducing: FloatArray | None = None
    ) -> Candidate:
        return _likeliest([self.evaluate(start, inducing) for start in starts])

    def maximise(
        self, start: Candidate, optima: Sequence[Candidate] = (), move_inducing: bool = False
    ) -> Candidate:
        """The best point that L-BFGS-B meets from `start`. It gives way to better `optima`."""
        if not np.isfinite(start.log_likelihood):
            return start
        size, best, history = len(self.low), start, []
        first, low, high = start.position, self.low, self.high
        if move_signal := self.extra_noise_var is not None:
            first = np.append(first, np.log(start.signal_std))
            low, high = np.column_stack([[low, high], np.log(self.ranges[1])])
        hyperparameters = len(first)
        if move_inducing:
            assert start.inducing is not None
            # An inducing point answers for 1/m of the rows, so this evens out the curvature.
            unit = np.minimum(np.exp(start.position[:-1]), WIDEST_STEP)
            unit *= np.sqrt(len(start.inducing))
            first = np.append(first, start.inducing / unit)
            free = np.full(start.inducing.size, np.inf)
            low, high = np.append(low, -free), np.append(high, free)
        elif np.all(low == high):
            return start
        scale, met_singular = 0.0, False

        def objective(at: FloatArray) -> tuple[float, FloatArray]:
            nonlocal best, scale, met_singular
            found, inducing = start, start.inducing
            if move_inducing:
                inducing = at[hyperparameters:].reshape(-1, size - 1) * unit
            if move_inducing or scale or not np.array_equal(at, first):
                signal = np.exp(at[size]) if move_signal else 1.0
                found = self.evaluate(Start(at[:size], signal), inducing)
            value, gradient = found.log_likelihood, found.gradient[:hyperparameters]
            if not np.isfinite(value):
                met_singular = True
                return SINGULAR_LOSS, np.zeros_like(at)
            if value > best.log_likelihood:
                best = found
                if any(value < other.log_likelihood and found.is_near(other) for other in optima):
                    raise _EarlyStopError
            if move_inducing:
                gradient = np.append(gradient, found.inducing_gradient * unit)
                history.append(best.log_likelihood / self.rows)
                self.inducing_steps += 1
                if self.has_stalled(history):
                    raise _EarlyStopError
            # The first step is as long as the gradient, and must not leap to a bound.
            scale = scale or max(self.rows, np.abs(gradient).max())
            return (start.log_likelihood - value) / scale, gradient / -scale

        options: Any = {
            "maxiter": self.max_iter,
            "maxcor": LBFGS_MEMORY,
            "maxls": LINE_SEARCH_STEPS,
            "ftol": GAIN_TOLERANCE / self.rows,
            "gtol": GRADIENT_TOLERANCE / self.rows,
        }
        try:
            result = minimize(
                objective,
                first,
                jac=True,
                method="L-BFGS-B",
                bounds=Bounds(low, high),
                options=options,
            )
        except _EarlyStopError:
            return best._replace(converged=True)
        gain = best.log_likelihood - start.log_likelihood
        if gain > NEGLIGIBLE_GAIN and scale > STEEP_GRADIENT * self.rows:
            return self.maximise(best, optima, move_inducing)
        if result.status == OUT_OF_ITERATIONS or (result.success and not met_singular):
            return best._replace(converged=bool(result.success))
        # Rounding errors often fail a line search at the optimum itself. There the projected
        # gradient is below its sampling error, which is about the root of the number of rows.
        slope = np.clip(-scale * result.jac, *(self.rows * (end - result.x) for end in (low, high)))
        stationary = bool(np.abs(slope).max() < np.sqrt(self.rows))
        if not stationary and gain > NEGLIGIBLE_GAIN:
            return self.maximise(best, optima, move_inducing)
        return best._replace(converged=stationary)

    def has_stalled(self, history: list[float]) -> bool:
        patience = self.inducing_steps // 4 if self.rows > CHEAP_ROWS else np.inf
        recent = int(np.clip(patience, *STALL_STEPS))
        enough = STALL_GAIN if self.rows == len(self.y) else SAMPLE_STALL_GAIN
        return len(history) > recent + 1 and bool(np.ptp(history[-recent:]) < enough)

    def isotropic(self, lengthscale: float, noise_ratio: float = START_NOISE_RATIO) -> FloatArray:
        """A position that treats all inputs alike. Distances grow as the root of their number."""
        lengthscales = np.full(len(self.low) - 1, lengthscale * np.sqrt(self.varying))
        # Limits on noise_std must leave signal_std near the targets' spread, which is one.
        low, high = self.ranges[2]
        return np.log([*lengthscales, min(max(noise_ratio, low), high)])

    def multistart(self, restarts: int | None, warm: Start | None) -> Candidate:
        """The best of several optimisations on the current rows."""
        optima = [] if warm is None else [self.resume(self.evaluate(warm))]
        default = DEFAULT_STARTS if warm is None else WARM_STARTS
        wanted = default if restarts is None else 1 + restarts
        while len(optima) < wanted:
            attempt = len(optima) - (warm is not None)
            if attempt == 0:
                starts = [self.isotropic(scale) for scale in START_LENGTHSCALES]
            elif attempt == 1:
                starts = [self.isotropic(SMOOTH_LENGTHSCALE, SMOOTH_NOISE_RATIO)]
            else:
                draws = self.rng.standard_normal((RANDOM_DRAWS, len(self.low)))
                starts = list(self.isotropic(RANDOM_LENGTHSCALE) + draws)
            found = self.maximise(self.best_of(list(map(Start, starts))), optima)
            if restarts is None and optima and not any(map(found.is_near, optima)):
                wanted = min(wanted + DEFAULT_STARTS, MOST_STARTS)
            optima.append(found)
            # A model that fits many noiseless rows to the least noise leaves nothing to look for.
            if (
                restarts is None
                and len(optima) == 2
                and self.wanted_noise_floor(_likeliest(optima))
            ):
                break
        if np.any(self.bulk_spread < 1) and restarts != 0:
            shift = np.append(np.log(self.bulk_spread), 0)
            finer = [Start(self.isotropic(scale) + shift) for scale in START_LENGTHSCALES[:-1]]
            optima.append(self.maximise(self.best_of(finer), optima))
        return self.raise_noise_floor(_likeliest(optima))

    def raise_noise_floor(self, best: Candidate) -> Candidate:
        """`best`, or a new optimum if noiseless data has shrunk its signal_std.

        At the least noise ratio, the likelihood can lower the noise only by lowering signal_std,
        and every row rewards that. The bands then narrow without end as rows are added, even far
        from the data. A floor under the noise itself removes the reward.
        """
        if not (floor := self.wanted_noise_floor(best)):
            return best
        prior_mean, signal_range, (_, noise_ceiling) = self.ranges
        self.noise_floor, self.ranges = floor, (prior_mean, signal_range, (floor, noise_ceiling))
        return self.raise_signal_floor(best)

    def wanted_noise_floor(self, best: Candidate) -> float:
        """The floor that `best` calls for, or zero."""
        noise = best.signal_std * np.exp(best.position[-1])
        if not (np.isfinite(best.log_likelihood) and noise * LEAST_LIFT < LIFTED_NOISE):
            return 0.0
        # A larger signal brings longer length scales, which imply a larger one again. Applying the
        # factor twice, and doubling, comes near the fixed point.
        factor = (best.implied_signal_std / best.signal_std) ** 2
        signal = min(2 * factor * best.signal_std, LIFTED_SIGNAL, self.ranges[1][1])
        floor = min(signal * np.exp(self.low[-1]), LIFTED_NOISE, self.ranges[2][1])
        if not min(factor, floor / noise) > LEAST_LIFT:
            return 0.0
        return float(np.exp2(np.floor(np.log2(floor) / FLOOR_STEP) * FLOOR_STEP))

    def raise_signal_floor(self, best: Candidate) -> Candidate:
        """`best`, or a new optimum with the signal_std that goes with the floor under the noise.

        That is not for a fit with more noise. Its inducing points would leave too much unexplained.
        """
        prior_mean, (lowest, highest), noise_range = self.ranges
        signal = min(self.noise_floor / np.exp(self.low[-1]), highest)
        noise = best.signal_std * np.exp(best.position[-1])
        if noise > LEAST_LIFT * self.noise_floor or signal <= lowest:
            return best
        self.ranges = prior_mean, (signal, highest), noise_range
        rows, kind = self.rows, self.kind
        if best.inducing is not None:
            # Every row also rewards length scales so long that the inducing points repeat one
            # another, and average out their own noise. An exact fit says how long they should be.
            self.use_rows(RESTART_ROWS)
            longest = _rounded(self.resume(self.evaluate(best)).position, START_STEP)
            self.high = np.clip(np.append(longest[:-1], np.inf), self.low, self.high)
        self.use_rows(rows, kind)
        return self.maximise(self.evaluate(best, best.inducing))

    def resume(self, start: Candidate) -> Candidate:
        """Optimise from the optimum of other rows, in which an input may not yet have mattered."""
        shortened = _off_plateau(start.position)
        if np.array_equal(shortened, start.position):
            return self.maximise(start)
        found = self.maximise(self.evaluate(Start(shortened, start.signal_std)))
        if start.log_likelihood > found.log_likelihood + NEGLIGIBLE_GAIN:
            return self.maximise(start)
        return _likeliest([found, start._replace(converged=found.converged)])

    def exact(self, restarts: int | None, warm: Start | None) -> Candidate:
        self.use_rows(RESTART_ROWS)
        best = self.multistart(restarts, warm)
        if self.rows == len(self.y):
            return best
        self.use_rows(len(self.y))
        starts: list[Start | Candidate] = [best] if warm is None else [best, warm]
        # All the rows may show detail that is noise to a sample.
        if best.position[-1] > np.log(MOSTLY_NOISE_RATIO):
            starts += [Start(self.isotropic(scale)) for scale in FINE_LENGTHSCALES]
        return self.raise_noise_floor(self.resume(self.best_of(starts)))

    def round_data(
        self, start: Start, inducing: FloatArray | None
    ) -> tuple[Start, FloatArray | None]:
        """Round the data to steps far below the noise at `start`, and the start with it.

        Inducing points move chaotically: a change of units would shift predictions by up to 2e-3.
        """
        self.low, self.high = _rounded(self.low, LIMIT_STEP), _rounded(self.high, LIMIT_STEP)
        position = np.clip(_rounded(start.position, START_STEP), self.low, self.high)
        wanted = np.append(np.exp(position[:-1]), 1) * np.exp(position[-1]) * NOISE_STEP
        coarsest = COARSEST_STEP * np.append(self.bulk_spread, 1)
        steps = np.exp2(np.floor(np.log2(np.minimum(wanted, coarsest))))
        self.x, self.y = _rounded(self.x, steps[:-1]), _rounded(self.y, steps[-1])
        inducing = None if inducing is None else _rounded(inducing, steps[:-1])
        return Start(position, start.signal_std), inducing

    def sparse(
        self,
        kind: "_core.gp.Kind",
        count: int,
        restarts: int | None,
        warm: Start | None,
        inducing: FloatArray | None,
        move_inducing: bool,
    ) -> Candidate:
        """An exact fit to a sample gives the start, and ever larger samples refine it."""
        resumed = warm is not None and inducing is not None
        if warm is None:
            self.use_rows(RESTART_ROWS)
            signal_range, best = self.ranges[1], self.multistart(restarts, None)
            self.ranges = self.ranges[0], signal_range, self.ranges[2]
            warm = Start(best.position, best.signal_std)
        if move_inducing:
            warm, inducing = self.round_data(warm, inducing)
        position = _off_plateau(warm.position)
        first_rows = max(ROWS_PER_INDUCING * count, LEAST_SPARSE_ROWS)
        self.use_rows(len(self.y) if resumed else first_rows, kind)
        if inducing is None:
            rows = self.x[self.sample]
            inducing = rows[_pivots(rows / np.exp(position[:-1]), count, self.tick)]
        ratios = position[-1], *np.maximum(position[-1], np.log(SPARSE_NOISE_RATIOS))
        starts = [Start(np.append(position[:-1], ratio), warm.signal_std) for ratio in ratios]
        best = self.best_of([warm, *starts] if resumed else starts, inducing)
        while True:
            best = self.raise_noise_floor(self.maximise(best, move_inducing=move_inducing))
            best = self.raise_signal_floor(best)
            if self.rows == len(self.y):
                return best
            self.use_rows(SAMPLE_GROWTH * self.rows, kind)
            best = self.evaluate(best, best.inducing)


def _likeliest(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.log_likelihood)


def _rounded(values: FloatArray, step: FloatArray | float) -> FloatArray:
    return np.asarray(np.round(values / step) * step)


def _off_plateau(position: FloatArray) -> FloatArray:
    """Length scales cut to where each input has as much effect as the noise, and so a gradient."""
    return np.append(np.minimum(position[:-1], max(PLATEAU, -position[-1])), position[-1])


def _pivots(scaled: FloatArray, count: int, tick: Tick) -> list[int]:
    """Rows chosen one by one, each where those before it leave the most prior variance.

    This is pivoted Cholesky, as Burt, Rasmussen and van der Wilk (2020) advise.
    """
    factor, variance, chosen = np.zeros((count, len(scaled))), np.ones(len(scaled)), []
    for k in range(count):
        tick()
        # Rounding breaks the ties among distant rows the same way in any units.
        row = int(np.argmax(variance.astype(np.float32)))
        kernel = np.exp(-0.5 * np.square(scaled - scaled[row]).sum(1))
        explained = np.einsum("k,kn->n", factor[:k, row], factor[:k])
        factor[k] = (kernel - explained) / np.sqrt(max(variance[row], 0) + INDUCING_NOISE)
        variance -= factor[k] ** 2
        variance[row] = -np.inf
        chosen.append(row)
    return chosen
