"""Time propagate and its derivatives beside tuned NumPy and JAX.

python bench/gp_propagate.py calls [DATA]    # DATA holds the double-pendulum logs, from DFKI RIC
python bench/gp_propagate.py batches [DATA]
python bench/gp_propagate.py derivatives [DATA]
"""

import argparse
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import gaussprop
from gp_peers import NumpyPeer, compiled, jax_moments
from reference.gp_problems import problem, queries
from timing import machine, seconds

SIZES = [(50, 4, 3), (100, 6, 4), (300, 6, 4), (1000, 10, 6)]
# The input's covariance, as a share of the data's.
NARROW, WIDE = np.geomspace(1e-4, 1e-1, 8), np.ones(2)


def models(data: Path | None, sizes: list[Any]) -> Iterator[tuple[str, gaussprop.GaussianProcess]]:
    for size in sizes:
        yield str(size), gaussprop.GaussianProcess(*problem(*size))
    if data:
        example = runpy.run_path(str(Path(__file__).parents[1] / "examples/double_pendulum.py"))
        inputs, targets, *_ = example["split"](example["logs_folder"](data))
        yield "double pendulum", gaussprop.fit_gp(inputs, targets)


def numpy_peer(gp: gaussprop.GaussianProcess) -> NumpyPeer:
    centred = gp.targets - gp.prior_mean
    return NumpyPeer(gp.inputs, centred, gp.lengthscales, gp.signal_std, gp.noise_std)


def numpy_seconds(peer: NumpyPeer, inputs: list[Any]) -> float:
    """With whichever number of BLAS threads is faster."""
    with threadpool_limits(1, "blas"):
        alone = seconds(peer, inputs, 0.2)
    return min(alone, seconds(peer, inputs, 0.2))


def one_by_one(gp: gaussprop.GaussianProcess, shares: Any) -> list[Any]:
    return list(zip(*queries(gp.inputs, shares), strict=True))


def calls(name: str, gp: gaussprop.GaussianProcess) -> None:
    peer = numpy_peer(gp)
    traced = [compiled(*jax_moments(peer, lapack)) for lapack in (False, True)]
    hyp = np.log(np.column_stack([gp.lengthscales, gp.signal_std, gp.noise_std])).ravel()
    matlab = hyp, gp.inputs, gp.targets - gp.prior_mean
    for label, shares in ("0.01-10%", NARROW), ("100%", WIDE):
        inputs = one_by_one(gp, shares)
        for other in peer, *traced:
            ours = gp.propagate(*inputs[0], noise=False).cov
            np.testing.assert_allclose(other(*inputs[0])[1], ours, atol=1e-4 * ours.max())
        own = seconds(gp.propagate, inputs)
        compat = seconds(gaussprop.compat.gpPo, [matlab + pair for pair in inputs])
        peers = numpy_seconds(peer, inputs), min(seconds(call, inputs) for call in traced)
        print(
            f"{name:16} {label:9} {1e6 * own:8.1f} us  gpPo {1e6 * compat:8.1f}  NumPy "
            f"{1e6 * peers[0]:8.0f}  JAX {1e6 * peers[1]:8.0f}  ratio {min(peers) / own:5.1f}"
        )


def batches(name: str, gp: gaussprop.GaussianProcess) -> None:
    mean, cov = queries(gp.inputs, np.resize(NARROW, 1000))
    own = seconds(gp.propagate, [(mean, cov)]) / 1000
    with threadpool_limits(1):
        alone = seconds(gp.propagate, [(mean, cov)]) / 1000
    peer, inputs = numpy_peer(gp), one_by_one(gp, NARROW)
    moments, caches = jax_moments(peer)
    peers = {
        "NumPy": numpy_seconds(peer, inputs),
        "jit": seconds(compiled(moments, caches), inputs),
    }
    mapped = compiled(jax.vmap(moments, (0, 0, None)), caches)
    for size in 8, 64, 1000:
        if size * len(gp.inputs) ** 2 <= 2e7:
            peers[f"vmap of {size}"] = seconds(mapped, [(mean[:size], cov[:size])]) / size
    best = min(peers, key=lambda key: peers[key])
    print(
        f"{name:16} {1e6 * own:8.1f} us an input, {alone / own:.2f} times one thread;  {best} "
        f"{1e6 * peers[best]:.0f} us  ratio {peers[best] / own:5.1f}"
    )


def derivatives(name: str, gp: gaussprop.GaussianProcess) -> None:
    inputs = one_by_one(gp, np.geomspace(1e-4, 1, 5))
    cotangents = tuple(np.ones_like(moment) for moment in gp.propagate(*inputs[0]))
    moments, caches = jax_moments(numpy_peer(gp))

    def pulled(m: Any, s: Any, caches: Any) -> Any:
        value, pull = jax.vjp(lambda m, s: moments(m, s, caches), m, s)
        return value, pull(cotangents)

    forward = seconds(gp.propagate, inputs)
    for label, own, peer in [
        ("vjp", seconds(gp.vjp, [pair + cotangents for pair in inputs]), [pulled]),
        ("jacobians", seconds(gp.jacobians, inputs), autodiff_jacobians(moments, gp)),
    ]:
        line = f"{name:16} {label:9} {1e6 * own:8.1f} us, {own / forward:.2f} forward passes"
        if peer:
            best = min(seconds(compiled(function, caches), inputs[:2]) for function in peer)
            line += f";  JAX {1e6 * best:9.0f} us  ratio {best / own:6.1f}"
        print(line)


def autodiff_jacobians(moments: Any, gp: gaussprop.GaussianProcess) -> list[Any]:
    """Forward and reverse mode, unless they would need many gigabytes."""
    if len(gp.inputs) > 500:
        return []
    return [mode(moments, (0, 1)) for mode in (jax.jacfwd, jax.jacrev)]


def main() -> None:
    tables = {table.__name__: table for table in (calls, batches, derivatives)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--size", nargs=3, type=int, action="append", metavar=("n", "D", "E"))
    options = parser.parse_args()
    print(machine())
    for name, gp in models(options.data, [tuple(size) for size in options.size or SIZES]):
        tables[options.table](name, gp)


if __name__ == "__main__":
    main()
