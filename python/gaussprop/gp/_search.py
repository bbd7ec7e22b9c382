"""The search for one output's hyperparameters, on standardised data.

A position holds the logs of the D length scales, then that of noise_std / signal_std. The core
finds the best prior mean and signal_std at each position in closed form.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick

# Restarts see a sample of this many rows, if there are half as many again.
EXPLORED_ROWS = 400
# Past this log length scale an input hardly matters, and the likelihood is too flat to climb.
PLATEAU = np.log(30.0)
# A climb to within this distance of a known summit, and no higher, is heading for it.
SAME_SUMMIT = 0.4
MOST_CLIMBS = 10
# A climb ends when an iteration gains less than this many nats.
SETTLED = 1e-5
# A climb that moves inducing points ends when its recent steps gain less than this per row. The
# steps that count are the most where they are cheap, or where the search has been slow so far.
STALL_GAIN, STALL_STEPS, CHEAP_ROWS = 2e-3, (5, 15), 3000
# Such a climb sees data rounded to at least this many steps per noise_std, and to at most this
# share of its spread.
NOISE_STEPS, COARSEST = 16, 2.0**-15


class Candidate(NamedTuple):
    value: float
    position: FloatArray
    inducing: FloatArray | None
    prior_mean: float
    signal_std: float
    converged: bool = True

    def nears(self, other: "Candidate") -> bool:
        gap = np.minimum(self.position, PLATEAU) - np.minimum(other.position, PLATEAU)
        return bool(np.abs(gap).max() < SAME_SUMMIT)


class _FinishedError(Exception):
    """Ends a climb from inside its objective."""


@dataclass
class Search:
    x: FloatArray
    y: FloatArray
    # The spread of each input without its wide gaps.
    detail: FloatArray
    low: FloatArray
    high: FloatArray
    # The ranges of the prior mean, signal_std and noise_std.
    ranges: Sequence[Sequence[float]]
    max_iter: int
    rng: np.random.Generator
    tick: Tick
    # The steps that have moved inducing points.
    moves: int = 0

    def __post_init__(self) -> None:
        self.order = self.rng.permutation(len(self.y))

    def use(self, rows: int, kind: "_core.gp.Kind" = _core.gp.Kind.exact) -> None:
        """Work on a sample of the rows from here on. Larger samples contain smaller ones."""
        self.rows = len(self.y) if 1.5 * rows >= len(self.y) else rows
        self.sample = np.sort(self.order[: self.rows])
        self.likelihood = _core.gp.Likelihood(
            self.x[self.sample], self.y[self.sample], kind, *self.ranges
        )

    def evaluate(
        self, position: FloatArray, inducing: FloatArray | None = None
    ) -> tuple[Candidate, FloatArray, FloatArray]:
        threads = self.tick()
        position = np.minimum(np.maximum(position, self.low), self.high)
        scales = np.exp(position)
        value, mean, signal, gradient, by_inducing = self.likelihood.evaluate(
            scales[:-1], scales[-1], inducing, threads
        )
        return Candidate(value, position, inducing, mean, signal), gradient, by_inducing

    def best_of(self, positions: list[FloatArray], inducing: FloatArray | None = None) -> Candidate:
        return max((self.evaluate(at, inducing)[0] for at in positions), key=lambda c: c.value)

    def climb(
        self, start: Candidate, summits: Sequence[Candidate] = (), move_inducing: bool = False
    ) -> Candidate:
        """The best point that L-BFGS-B meets from `start`."""
        size, best, history = len(self.low), start, []
        first, bounds = start.position, Bounds(self.low, self.high)
        if move_inducing:
            assert start.inducing is not None
            # An inducing point answers for 1/m of the rows, so this evens out the curvature.
            unit = np.minimum(np.exp(start.position[:-1]), 2) * np.sqrt(len(start.inducing))
            first = np.append(first, start.inducing / unit)
            free = np.full(start.inducing.size, np.inf)
            bounds = Bounds(np.append(self.low, -free), np.append(self.high, free))
        elif np.all(self.low == self.high):
            return start
        scale = 0.0

        def objective(at: FloatArray) -> tuple[float, FloatArray]:
            nonlocal best, scale
            inducing = at[size:].reshape(-1, size - 1) * unit if move_inducing else start.inducing
            found, gradient, by_inducing = self.evaluate(at[:size], inducing)
            if not np.isfinite(found.value):
                return 1e10, np.zeros_like(at)
            if found.value > best.value:
                best = found
                if any(found.value < other.value and found.nears(other) for other in summits):
                    raise _FinishedError
            if move_inducing:
                gradient = np.append(gradient, by_inducing * unit)
                history.append(best.value / self.rows)
                self.moves += 1
                patience = self.moves // 4 if self.rows > CHEAP_ROWS else np.inf
                recent = int(np.clip(patience, *STALL_STEPS))
                # What a sample leaves undone costs several times as much on all the rows.
                enough = STALL_GAIN if self.rows == len(self.y) else STALL_GAIN / 4
                if len(history) > recent + 1 and np.ptp(history[-recent:]) < enough:
                    raise _FinishedError
            # The first step is as long as the gradient, and must not leap to a bound.
            scale = scale or max(self.rows, np.abs(gradient).max())
            return (start.value - found.value) / scale, gradient / -scale

        with contextlib.suppress(_FinishedError):
            tolerance = SETTLED / self.rows
            result = minimize(
                objective,
                first,
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options={
                    "maxiter": self.max_iter,
                    "maxcor": 20,
                    "maxls": 8,
                    "ftol": tolerance,
                    "gtol": 100 * tolerance,
                },
            )
            # The tolerances are too coarse on the scale of a very poor start.
            if scale > 10 * self.rows and best.value > start.value + 1:
                return self.climb(best, summits, move_inducing)
            return best._replace(converged=result.get("status") != 1)
        return best._replace(converged=True)

    def even(self, lengthscale: float, noise_ratio: float = 0.1) -> FloatArray:
        """A position that treats all inputs alike. Distances grow as the root of their number."""
        varying = max(int(np.count_nonzero(self.low[:-1] < PLATEAU)), 1)
        lengthscales = np.full(len(self.low) - 1, lengthscale * np.sqrt(varying))
        # Limits on noise_std must leave signal_std near the targets' spread, which is one.
        low, high = self.ranges[2]
        return np.log([*lengthscales, min(max(noise_ratio, low), high)])

    def explore(self, restarts: int | None, warm: FloatArray | None) -> Candidate:
        """The best of several climbs on the current rows."""
        summits = [] if warm is None else [self.resume(warm)]
        wanted = 1 + restarts if restarts is not None else 3 if warm is None else 2
        while len(summits) < wanted:
            attempt = len(summits) - (warm is not None)
            if attempt == 0:
                starts = [self.even(scale) for scale in (1, 0.3, 0.1, 0.03)]
            elif attempt == 1:
                starts = [self.even(2, 0.03)]
            else:
                starts = list(self.even(0.7) + self.rng.standard_normal((3, len(self.low))))
            found = self.climb(self.best_of(starts), summits)
            # Where climbs disagree, there may be higher summits still.
            if restarts is None and summits and not any(found.nears(s) for s in summits):
                wanted = min(wanted + 3, MOST_CLIMBS)
            summits.append(found)
        if np.any(self.detail < 1) and restarts != 0:
            shift = np.append(np.log(self.detail), 0)
            starts = [self.even(scale) + shift for scale in (1, 0.3, 0.1)]
            summits.append(self.climb(self.best_of(starts), summits))
        return max(summits, key=lambda summit: summit.value)

    def resume(self, position: FloatArray) -> Candidate:
        """A climb from the optimum of other rows, in which an input may not yet have mattered."""
        start = self.evaluate(position)[0]
        woken = _off_plateau(start.position)
        if np.array_equal(woken, start.position):
            return self.climb(start)
        return max(self.climb(self.evaluate(woken)[0]), start, key=lambda c: c.value)

    def exact(self, restarts: int | None, warm: FloatArray | None) -> Candidate:
        self.use(EXPLORED_ROWS)
        best = self.explore(restarts, warm)
        if self.rows == len(self.y):
            return best
        self.use(len(self.y))
        starts = [best.position] if warm is None else [best.position, warm]
        # All the rows may show detail that is noise to a sample.
        starts += [self.even(0.1), self.even(0.01)] if best.position[-1] > np.log(0.3) else []
        return self.resume(self.best_of(starts).position if len(starts) > 1 else best.position)

    def round_off(
        self, position: FloatArray, inducing: FloatArray | None
    ) -> tuple[FloatArray, FloatArray | None]:
        """Round the data to steps far below the noise at `position`, and the start with it.

        The path of moving inducing points is chaotic: the last bits of the data, which change with
        its units, would otherwise decide where it ends.
        """
        self.low, self.high = _rounded(self.low, 2.0**-24), _rounded(self.high, 2.0**-24)
        position = np.clip(_rounded(position, 2.0**-8), self.low, self.high)
        noise = np.exp(position[-1]) / NOISE_STEPS
        wanted = np.append(np.exp(position[:-1]), 1) * noise
        steps = np.exp2(np.floor(np.log2(np.minimum(wanted, COARSEST * np.append(self.detail, 1)))))
        self.x, self.y = _rounded(self.x, steps[:-1]), _rounded(self.y, steps[-1])
        return position, None if inducing is None else _rounded(inducing, steps[:-1])

    def sparse(
        self,
        kind: "_core.gp.Kind",
        count: int,
        restarts: int | None,
        warm: FloatArray | None,
        inducing: FloatArray | None,
        move_inducing: bool,
    ) -> Candidate:
        """An exact fit to a sample gives the start, and ever larger samples refine it."""
        resumed = warm is not None and inducing is not None
        if warm is None:
            self.use(EXPLORED_ROWS)
            warm = self.explore(restarts, None).position
        if move_inducing:
            warm, inducing = self.round_off(warm, inducing)
        earlier, position = [warm] if resumed else [], _off_plateau(warm)
        self.use(len(self.y) if earlier else max(20 * count, 2000), kind)
        if inducing is None:
            inducing = _spread_out(self.x[self.sample], np.exp(position[:-1]), count, self.tick)
        # What the inducing points cannot explain counts as noise.
        noisier = [np.append(position[:-1], max(warm[-1], np.log(r))) for r in (0.01, 0.1)]
        best = self.best_of([*earlier, position, *noisier], inducing)
        while True:
            best = self.climb(best, move_inducing=move_inducing)
            if self.rows == len(self.y):
                return best
            self.use(5 * self.rows, kind)
            best = self.evaluate(best.position, best.inducing)[0]


def _rounded(values: FloatArray, step: FloatArray | float) -> FloatArray:
    return np.asarray(np.round(values / step) * step)


def _off_plateau(position: FloatArray) -> FloatArray:
    """Length scales cut to where each input has as much effect as the noise, and so a gradient."""
    return np.append(np.minimum(position[:-1], max(PLATEAU, -position[-1])), position[-1])


def _spread_out(x: FloatArray, lengthscales: FloatArray, count: int, tick: Tick) -> FloatArray:
    """Rows chosen one by one, each where those before it leave the most prior variance.

    This is pivoted Cholesky, as Burt, Rasmussen and van der Wilk (2020) advise.
    """
    scaled = x / lengthscales
    factor, variance, chosen = np.zeros((count, len(x))), np.ones(len(x)), []
    for k in range(count):
        tick()
        # Rounding breaks the ties among distant rows the same way in any units.
        row = int(np.argmax(variance.astype(np.float32)))
        kernel = np.exp(-0.5 * np.square(scaled - scaled[row]).sum(1))
        explained = np.einsum("k,kn->n", factor[:k, row], factor[:k])
        factor[k] = (kernel - explained) / np.sqrt(max(variance[row], 0) + 1e-8)
        variance -= factor[k] ** 2
        variance[row] = -np.inf
        chosen.append(row)
    return x[chosen]
