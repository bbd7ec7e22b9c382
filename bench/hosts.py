"""Time gaussprop inside PyTorch, JAX and CasADi, beside the same formulas written in each.

python bench/hosts.py torch     # value and gradient; --compile tries torch.compile too
python bench/hosts.py jax
python bench/hosts.py casadi    # a whole IPOPT solve of tests/reference/casadi_problem.py
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import gaussprop
from gp_peers import NumpyPeer, compiled, jax_moments
from reference.gp_problems import problem, queries
from results import peak_bytes, report
from timing import WITH_PEERS, machine, seconds

SIZES = [(20, 3, 2), (100, 3, 2), (100, 6, 4), (300, 6, 4)]
# The peers take long to compile or to build, so the default run leaves the larger sizes out.
MOST_SIZES = {"torch": 4, "jax": 3, "casadi": 2}


def total(moments: Any) -> Any:
    return moments[0].sum() + moments[1].sum() + moments[2].sum()


def peer_seconds(peer: Any, inputs: list[Any]) -> float:
    """With whichever number of OpenMP and BLAS threads is faster."""
    with threadpool_limits(1):
        alone = seconds(peer, inputs, 0.2)
    return min(alone, seconds(peer, inputs, 0.2))


def compare(host: str, size: Any, ours: Any, peers: dict[str, Any], inputs: list[Any]) -> None:
    """Each takes a mean and a covariance, and gives a value and its two gradients."""
    expected = np.asarray(ours(*inputs[-1])[1][0])
    peers = peers if WITH_PEERS else {}
    for peer in peers.values():
        np.testing.assert_allclose(np.asarray(peer(*inputs[-1])[1][0]), expected, atol=1e-5)
    times = {f"{host}, {name}": peer_seconds(peer, inputs) for name, peer in peers.items()}
    own, memory = seconds(ours, inputs), peak_bytes(ours, *inputs[0])
    report("value and gradient", size, own, times, interface=host, memory=memory)


def gaussians(inputs: Any, convert: Callable[[Any], Any]) -> list[Any]:
    mean, cov = queries(inputs, np.geomspace(1e-4, 1, 5))
    return [(convert(m), convert(s)) for m, s in zip(mean, cov, strict=True)]


def torch_moments(peer: NumpyPeer, stacked: bool) -> Callable[..., Any]:
    """The textbook moments, with the pairs of outputs in one batch or one at a time."""
    import torch

    I, J, E = torch.tensor(peer.I), torch.tensor(peer.J), len(peer.variance)
    inputs, precision, variance, beta = map(
        torch.tensor, (peer.inputs, peer.precision, peer.variance, peer.beta)
    )
    both, eye = torch.cat([precision, precision[I] + precision[J]]), torch.eye(inputs.shape[1])
    weights = beta[I, :, None] * beta[J, None]
    weights[I == J] = torch.tensor(peer.weights)
    place = torch.zeros(E, E, dtype=torch.long)
    place[I, J] = place[J, I] = torch.arange(len(I))
    one = torch.ones_like(weights[..., :1])

    def moments(m: Any, s: Any) -> Any:
        x, R = inputs - m, s * both[:, None] + eye
        p, inverse, root = x * precision[:, None], R.inverse(), R.det().rsqrt()
        t = p @ inverse[:E]
        weighted = (-0.5 * (t * x).sum(-1)).exp() * beta * (variance * root[:E])[:, None]
        k = variance.log()[:, None, None] - 0.5 * (p * x).sum(-1, True)
        T, first, second = inverse[E:] @ s, p[I], p[J]
        a = first @ T
        left = torch.cat([a, k[I] + 0.5 * (a * first).sum(-1, True), one], -1)
        right = torch.cat([second, one, k[J] + 0.5 * (second @ T * second).sum(-1, True)], -1)
        if stacked:
            sums = ((left @ right.mT).exp_() * weights).sum((1, 2))
        else:
            pairs = zip(left, right, weights, strict=True)
            sums = torch.stack([(u @ v.T).exp_().ravel() @ w.ravel() for u, v, w in pairs])
        M = weighted.sum(1)
        S = (sums * root[E:])[place] + variance.diag() - M.outer(M)
        return M, S, s @ (t * weighted[..., None]).sum(1).T

    return moments


def in_torch(size: Any, options: argparse.Namespace) -> None:
    import torch

    from gaussprop.torch import propagate

    def with_gradient(moments: Any) -> Any:
        def call(m: Any, s: Any) -> Any:
            value = total(moments(m, s))
            return value, torch.autograd.grad(value, (m, s))

        return call

    arguments = problem(*size)
    peer, gp = NumpyPeer(*arguments), gaussprop.GaussianProcess(*arguments)
    peers = {"stacked": torch_moments(peer, True), "looped": torch_moments(peer, False)}
    if options.compile:
        peers["compiled"] = torch.compile(peers["stacked"], dynamic=False)
    compare(
        "PyTorch",
        size,
        with_gradient(partial(propagate, gp, noise=False)),
        {name: with_gradient(moments) for name, moments in peers.items()},
        gaussians(gp.inputs, partial(torch.tensor, requires_grad=True)),
    )


def in_jax(size: Any, options: argparse.Namespace) -> None:
    from gaussprop.jax import propagate

    def with_gradient(moments: Any, *last: Any) -> Any:
        return compiled(jax.value_and_grad(lambda *given: total(moments(*given)), (0, 1)), *last)

    arguments = problem(*size)
    peer, gp = NumpyPeer(*arguments), gaussprop.GaussianProcess(*arguments)
    peers = {"fused": jax_moments(peer), "LAPACK": jax_moments(peer, lapack=True)}
    compare(
        "JAX",
        size,
        with_gradient(partial(propagate, gp, noise=False)),
        {name: with_gradient(*pair) for name, pair in peers.items()},
        gaussians(gp.inputs, jax.numpy.asarray),
    )


def in_casadi(size: Any, options: argparse.Namespace) -> None:
    from gaussprop.casadi import propagate_function
    from reference.casadi_problem import controller, learn, symbolic_moments

    gp = learn(size[0])
    ours = propagate_function(gp)
    symbolic = symbolic_moments(gp) if WITH_PEERS else None
    for hessian in "limited-memory", "exact":
        solve, peers = controller(ours, 10, hessian), {}
        if symbolic is not None:
            peer = controller(symbolic, 10, hessian)
            np.testing.assert_allclose(float(peer()["f"]), float(solve()["f"]), rtol=1e-5)
            peers["CasADi, symbolic"] = seconds(peer)
        operation, case = f"IPOPT, {hessian} Hessian", f"{size[0]} points"
        report(operation, case, seconds(solve), peers, interface="CasADi", memory=peak_bytes(solve))


def main() -> None:
    hosts = {"torch": in_torch, "jax": in_jax, "casadi": in_casadi}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("host", choices=hosts)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--size", nargs=3, type=int, action="append", metavar=("n", "D", "E"))
    options = parser.parse_args()
    print(machine())
    for size in options.size or SIZES[: MOST_SIZES[options.host]]:
        hosts[options.host](tuple(size), options)


if __name__ == "__main__":
    main()
