"""Time rollouts, their gradients, the filter and the smoother beside the same loops in JAX.

Run it with OMP_NUM_THREADS=1 too: only then is a batch of propagations a plain loop in C++, which
a rollout's cost can be held against.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import gaussprop
from gp_peers import NumpyPeer, compiled, jax_moments
from reference.loops_problems import gaussian, gentle_problem
from results import peak_bytes, report
from timing import WITH_PEERS, machine, seconds

STEPS, BATCH, SENSOR_STD = 40, 32, 0.1
SIZES = (20, 3, 2), (100, 6, 4), (300, 6, 4), (200, 10, 8)
# Compiling and running JAX's loops for larger models would take most of the time.
MOST_PEER_POINTS = 100

timed = partial(seconds, budget=0.1)


class JaxLoops:
    """The loops as scans. The filter's sensor sees the first half of the state."""

    def __init__(self, arguments: Any) -> None:
        self.moments, self.caches = jax_moments(NumpyPeer(*arguments))
        self.noise = np.diag(arguments[4] ** 2)

    def step(self, m: Any, s: Any, u: Any, caches: Any) -> Any:
        """The next mean and covariance, and the covariance of this state with the next."""
        M, S, V = self.moments(jnp.concatenate([m, u]), jnp.pad(s, (0, len(u))), caches)
        V = V[: len(m)]
        return m + M, s + S + self.noise + V + V.T, s + V

    def rollout(self, mean: Any, cov: Any, controls: Any, caches: Any) -> Any:
        def step(state: Any, u: Any) -> Any:
            return (self.step(state[0], state[1], u, caches)[:2],) * 2

        return jax.lax.scan(step, (mean, cov), controls)[1]

    def cost(self, *arguments: Any) -> Any:
        means, covs = self.rollout(*arguments)
        return (means**2).sum() + jnp.einsum("tee->", covs)

    def forward(self, mean: Any, cov: Any, measurements: Any, controls: Any, caches: Any) -> Any:
        def step(state: Any, given: Any) -> Any:
            y, u = given
            m, s, _ = prediction = self.step(state[0], state[1], u, caches)
            k = len(y)
            root = jnp.linalg.cholesky(s[:k, :k] + SENSOR_STD**2 * np.eye(k))
            both = jax.scipy.linalg.solve_triangular(root, jnp.c_[y - m[:k], s[:k]], lower=True)
            z, gain = both[:, 0], both[:, 1:]
            state = m + z @ gain, s - gain.T @ gain
            density = -0.5 * (z @ z + k * np.log(2 * np.pi)) - jnp.log(root.diagonal()).sum()
            return state, (state, prediction, density)

        return jax.lax.scan(step, (mean, cov), (measurements, controls))[1]

    def filter(self, *arguments: Any) -> Any:
        filtered, _, densities = self.forward(*arguments)
        return *filtered, densities.sum()

    def smooth(self, *arguments: Any) -> Any:
        def step(later: Any, given: Any) -> Any:
            m, s, M, S, C = given
            gain = jnp.linalg.solve(S, C.T).T
            return ((m + gain @ (later[0] - M), s + gain @ (later[1] - S) @ gain.T),) * 2

        (means, covs), predictions, densities = self.forward(*arguments)
        given = means[:-1], covs[:-1], *(each[1:] for each in predictions)
        earlier = jax.lax.scan(step, (means[-1], covs[-1]), given, reverse=True)[1]
        return jnp.r_[earlier[0], means[-1:]], jnp.r_[earlier[1], covs[-1:]], densities.sum()


def compare(n: int, D: int, E: int) -> None:
    arguments, rng = gentle_problem(n, D, E), np.random.default_rng(0)
    gp, loops = gaussprop.GaussianProcess(*arguments), JaxLoops(arguments)
    start, batch = gaussian(E, 0.1), rng.normal(size=(BATCH, STEPS, D - E))
    problem = *start, batch[0]

    def row(name: str, call: Any, inputs: Any, peer: Any, pick: Any, base: Any = None) -> float:
        """`pick` takes the same array from our result and from the peer's."""
        memory, own, peers = peak_bytes(call, *inputs), timed(call, [inputs]), {}
        if WITH_PEERS and peer and n <= MOST_PEER_POINTS:
            peer = compiled(peer, loops.caches)
            ours, theirs = pick(call(*inputs), peer(*inputs))
            np.testing.assert_allclose(theirs, ours, atol=1e-5 * np.abs(ours).max())
            peers["jax.jit"] = timed(peer, [inputs])
        note = f"{own / base[0]:.2f} x {base[1]}" if base else ""
        report(name, (n, D, E), own, peers, memory=memory, note=note)
        return own

    def last_covs(ours: Any, theirs: Any) -> Any:
        return ours.covs[..., -1, :, :], theirs[1][..., -1, :, :]

    independent = partial(gaussprop.rollout, gp, model_error="independent")
    means, covs = independent(*problem)
    joint = np.c_[means[:-1], batch[0]], np.pad(covs[:-1], [(0, 0), (0, D - E), (0, D - E)])
    alone = gaussprop.get_config()["threads"] == 1
    bare = (timed(gp.propagate, [joint]), "its propagations, on one core") if alone else None
    base = row("rollout", independent, problem, loops.rollout, last_covs, bare), "a rollout"
    row("rollout, persistent", partial(gaussprop.rollout, gp), problem, None, None, base)
    mapped = jax.vmap(loops.rollout, (None, None, 0, None))
    row(f"rollout, batch of {BATCH}", independent, (*start, batch), mapped, last_covs)

    cost = partial(gaussprop.expected_cost, gp, gaussprop.pieces.QuadraticCost(np.zeros(E)))
    gradient = jax.value_and_grad(loops.cost, (0, 1, 2))
    row("expected_cost, persistent", cost, problem, None, None, base)
    cost = partial(cost, model_error="independent")
    row("expected_cost", cost, problem, gradient, lambda a, b: (a.wrt_controls, b[1][2]), base)

    sensor = gaussprop.Linear(np.eye(E // 2, E), noise_std=SENSOR_STD)
    log = *start, means[1:, : E // 2] + SENSOR_STD * rng.normal(size=(STEPS, E // 2)), batch[0]
    for call, peer in (
        (gaussprop.filter_states, loops.filter),
        (gaussprop.smooth_states, loops.smooth),
    ):
        own = partial(call, gp, sensor)
        row(f"{call.__name__}, persistent", own, log, None, None)
        own = partial(own, model_error="independent")
        row(call.__name__, own, log, peer, lambda a, b: (a.means, b[0]))


if __name__ == "__main__":
    print(f"{machine()}; {STEPS} steps")
    for size in SIZES:
        compare(*size)
