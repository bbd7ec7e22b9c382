"""Time rollouts against the propagations within them, and their gradients against JAX.

Run it with OMP_NUM_THREADS=1 too: only then is a batch a plain loop of propagations in C++.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import gaussprop
from gp_peers import NumpyPeer, compiled, jax_moments
from reference.loops_problems import gaussian, gentle_problem
from timing import machine, seconds

STEPS = 40
SIZES = (20, 3, 2), (100, 6, 4), (300, 6, 4), (200, 10, 8)


def jax_cost(arguments: Any) -> Any:
    """The cost and its gradient by start and controls, compiled."""
    moments, caches = jax_moments(NumpyPeer(*arguments))
    noise, E = np.diag(arguments[4] ** 2), len(arguments[4])

    def cost(mean: Any, cov: Any, controls: Any, caches: Any) -> Any:
        def step(state: Any, u: Any) -> Any:
            m, s = state
            M, S, V = moments(jnp.concatenate([m, u]), jnp.pad(s, (0, len(u))), caches)
            m, s = m + M, s + S + noise + V[:E] + V[:E].T
            return (m, s), m @ m + jnp.trace(s)

        return jax.lax.scan(step, (mean, cov), controls)[1].sum()

    return compiled(jax.value_and_grad(cost, (0, 1, 2)), caches)


def row(n: int, D: int, E: int) -> str:
    arguments = gentle_problem(n, D, E)
    gp, cost = gaussprop.GaussianProcess(*arguments), gaussprop.pieces.QuadraticCost(np.zeros(E))
    controls = np.random.default_rng(0).normal(size=(STEPS, D - E))
    problem = (*gaussian(E, 0.1), controls)
    means, covs = gaussprop.rollout(gp, *problem, model_error="independent")
    joint = np.c_[means[:-1], controls], np.pad(covs[:-1], [(0, 0), (0, D - E), (0, D - E)])
    calls = {
        "bare": lambda: gp.propagate(*joint),
        "rollout": lambda: gaussprop.rollout(gp, *problem, model_error="independent"),
        "persistent": lambda: gaussprop.rollout(gp, *problem, model_error="persistent"),
        "gradient": lambda: gaussprop.expected_cost(gp, cost, *problem),
    }
    if n <= 100:
        peer = jax_cost(arguments)
        calls["jax"] = lambda: peer(*problem)
        ours = calls["gradient"]().wrt_controls
        np.testing.assert_allclose(peer(*problem)[1][2], ours, atol=1e-5 * np.abs(ours).max())
    t = {name: seconds(call) for name, call in calls.items()}
    versus = f"{t['jax'] / t['gradient']:.1f}" if "jax" in t else ""
    return (
        f"| {n}, {D}, {E} | {1e3 * t['rollout']:.3f} | {t['rollout'] / t['bare']:.2f} | "
        f"{t['persistent'] / t['rollout']:.2f} | {t['gradient'] / t['rollout']:.2f} | {versus} |"
    )


if __name__ == "__main__":
    print(f"{machine()}; {STEPS} steps\n")
    print("| n, D, E | rollout, ms | over its propagations | persistent over rollout", end="")
    print(" | cost and gradient over rollout | JAX over cost and gradient |")
    print("|---" * 6 + "|")
    for size in SIZES:
        print(row(*size), flush=True)
