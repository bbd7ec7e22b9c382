"""The core's forms of the arguments that the loops share."""

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._integers import integer
from gaussprop.pieces._piece import PieceLike, core_of


def system_of(
    model: PieceLike, policy: PieceLike | None, differences: bool, noise: bool
) -> "_core.loops.System":
    feedback = None if policy is None else core_of(policy, "policy")
    return _core.loops.System(core_of(model, "model"), feedback, differences, noise)


def costs_of(cost: PieceLike, terminal_cost: PieceLike | None) -> "_core.loops.Costs":
    terminal = None if terminal_cost is None else core_of(terminal_cost, "terminal_cost")
    return _core.loops.Costs(core_of(cost, "cost"), terminal)


def start_of(
    mean: ArrayLike, cov: ArrayLike, controls: ArrayLike | None, steps: int | None
) -> "_core.loops.Start":
    count = None if steps is None else integer(steps, "steps", 0)
    return _core.loops.Start(mean, cov, controls, count)
