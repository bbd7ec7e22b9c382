"""Receding-horizon control."""

import threading
from typing import NamedTuple

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._integers import integer
from gaussprop._names import by_name, gaussian_by_name, row_names
from gaussprop.dynamics._arguments import Loop
from gaussprop.dynamics._rollout import Trajectory
from gaussprop.pieces import PieceLike


class ChanceConstraints(NamedTuple):
    """Asks that each entry of `matrix @ state` stay below its bound, at every step."""

    matrix: ArrayLike
    """(C, E). The rest broadcast to (C,)."""
    bounds: ArrayLike
    probability: ArrayLike = 0.95
    """From 0.5 up to, but not including, 1."""
    penalty: ArrayLike = 1e3
    """The cost of each step's excess over a bound, per unit squared."""


class Plan(NamedTuple):
    """What a planner's step found."""

    controls: FloatArray
    """(H, U). The first row is the one to apply."""
    trajectory: Trajectory
    """The states that they lead to."""
    cost: float
    """The expected cost, with the penalties."""
    violation: float
    """The largest excess over a constraint's bound, at its probability."""
    iterations: int
    converged: bool
    """True only at a local minimum. The budget often runs out first, which gives no warning."""


class Planner:
    """Finds the bounded controls that minimise `expected_cost` over a horizon, again at each step.

    The search is projected L-BFGS, and runs in the core. A call that fails changes nothing, and
    threads take turns. The other arguments are those of `expected_cost`.

    Args:
        horizon: H, the steps to look ahead.
        lower: (U,), the least controls. This and the next are finite, and broadcast.
        upper: (U,), the greatest.
        iterations: The most rollouts, each with its gradient, in one step.
        constraints: On the state. They are penalised, so see each plan's `violation`.
    """

    def __init__(
        self,
        model: PieceLike,
        cost: PieceLike,
        horizon: int,
        lower: ArrayLike,
        upper: ArrayLike,
        *,
        iterations: int = 30,
        constraints: ChanceConstraints | None = None,
        terminal_cost: PieceLike | None = None,
        differences: bool = True,
        noise: bool = True,
    ) -> None:
        if not isinstance(constraints, ChanceConstraints | None):
            raise TypeError(
                f"constraints must be ChanceConstraints, got {type(constraints).__name__}"
            )
        self._loop = loop = Loop(model)
        costs = loop.costs(cost, terminal_cost)
        if constraints is not None:
            matrix, *per_row = constraints
            rows = row_names(matrix) if hasattr(matrix, "columns") else ()
            constraints = ChanceConstraints(
                by_name(matrix, loop.states, "matrix"),
                *map(by_name, per_row, [rows] * len(per_row), constraints._fields[1:]),
            )
        self._core = _core.loops.Planner(
            loop.system(None, differences, noise),
            costs,
            integer(horizon, "horizon", 1),
            by_name(lower, loop.controls, "lower"),
            by_name(upper, loop.controls, "upper"),
            integer(iterations, "iterations", 1),
            constraints,
        )
        self._lock = threading.Lock()

    def step(self, mean: ArrayLike, cov: ArrayLike) -> Plan:
        """Plan from the state N(mean, cov), starting with the last plan moved on by one step."""
        states = self._loop.states
        mean, cov = gaussian_by_name(mean, cov, states)
        with self._lock:
            controls, trajectory, cost, violation, iterations, done = self._core.step(mean, cov)
        return Plan(
            controls, Trajectory(*trajectory)._named(states), cost, violation, iterations, done
        )

    def reset(self, controls: ArrayLike | None = None) -> None:
        """Start the next step with `controls` (H, U), or else with those nearest to zero."""
        controls = self._loop.rows(controls, self._loop.controls, "controls")
        with self._lock:
            self._core.reset(controls)
