"""Predictions over many steps."""

from typing import Literal, NamedTuple

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._integers import integer
from gaussprop.dynamics._arguments import start_of, system_of
from gaussprop.pieces import PieceLike


class Trajectory(NamedTuple):
    """The Gaussian state at the start, and after each of H steps."""

    means: FloatArray
    """(..., H + 1, E)."""
    covs: FloatArray
    """(..., H + 1, E, E)."""


def rollout(
    model: PieceLike,
    mean: ArrayLike,
    cov: ArrayLike,
    controls: ArrayLike | None = None,
    *,
    policy: PieceLike | None = None,
    steps: int | None = None,
    differences: bool = True,
    noise: bool = True,
    model_error: Literal["independent", "persistent"] = "persistent",
) -> Trajectory:
    """Carry a Gaussian state through a model, matching its moments at each step.

    Leading axes of `mean`, `cov` and `controls` broadcast into a batch, which runs across threads.

    Args:
        model: From the state (E,) and controls (U,) to the change of state.
        mean: (..., E).
        cov: (..., E, E). It may be singular or zero.
        controls: (..., H, U), or (H,) for one control.
        policy: From the state to the controls, in place of `controls`.
        steps: H, which is needed where `controls` are not given.
        differences: If false, the model gives the next state rather than the change.
        noise: Whether each step adds the model's noise.
        model_error: "persistent" correlates a Gaussian process's errors at different steps as its
            posterior does. "independent" draws them afresh, as PILCO does, which gives bands that
            are too narrow.

    Raises:
        ValueError: If the pieces do not fit together, or the state diverges. It names the piece or
            the step.
    """
    if model_error not in ("independent", "persistent"):
        raise ValueError(f"model_error must be 'independent' or 'persistent', got {model_error!r}")
    system = system_of(model, policy, differences, noise)
    start = start_of(mean, cov, controls, steps)
    return Trajectory(*_core.loops.rollout(system, start, model_error == "persistent"))


def sample_rollouts(
    model: PieceLike,
    mean: ArrayLike,
    cov: ArrayLike,
    controls: ArrayLike | None = None,
    *,
    policy: PieceLike | None = None,
    steps: int | None = None,
    differences: bool = True,
    noise: bool = True,
    particles: int = 1000,
    seed: int = 0,
) -> FloatArray:
    """(..., particles, H + 1, E): trajectories, each under its own draw of the model's function.

    The other arguments are those of `rollout`. Nothing is taken for Gaussian but the start. The
    same seed gives the same result on any number of threads.
    """
    return _core.loops.sample_rollouts(
        system_of(model, policy, differences, noise),
        start_of(mean, cov, controls, steps),
        integer(particles, "particles", 1),
        integer(seed, "seed", 0),
    )
