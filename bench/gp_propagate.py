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
from results import peak_bytes, report
from timing import machine, seconds

SIZES = [(50, 4, 3), (100, 6, 4), (300, 6, 4), (1000, 10, 6)]
ODD_SIZES = [(7, 1, 1), (7, 3, 12), (137, 3, 12), (137, 17, 1), (2500, 3, 1)]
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
    for label, shares in ("narrow", NARROW), ("wide", WIDE):
        inputs = one_by_one(gp, shares)
        memory = peak_bytes(gp.propagate, *inputs[0])
        own = seconds(gp.propagate, inputs)
        compat = seconds(gaussprop.compat.gpPo, [matlab + pair for pair in inputs], 0.2)
        ours = gp.propagate(*inputs[0], noise=False).cov
        for other in peer, *traced:
            # The peers' formulas keep only three digits at 2,500 points.
            np.testing.assert_allclose(other(*inputs[0])[1], ours, atol=1e-2 * ours.max())
        few = few_of(gp, inputs)
        peers = {"jax.jit": min(seconds(call, few, 0.2) for call in traced)}
        peers["NumPy"] = numpy_seconds(peer, few)
        report(f"propagate, {label}", name, own, peers, memory=memory)
        report(f"gpPo, {label}", name, compat, peers, interface="compat")
    gaussprop.compat.clear_cache()


def batches(name: str, gp: gaussprop.GaussianProcess) -> None:
    batch = queries(gp.inputs, np.resize(NARROW, 1000))
    memory, own = peak_bytes(gp.propagate, *batch), seconds(gp.propagate, [batch])
    peer, inputs = numpy_peer(gp), few_of(gp, one_by_one(gp, NARROW))
    moments, caches = jax_moments(peer)
    each = {"jax.jit": seconds(compiled(moments, caches), inputs, 0.2)}
    mapped = compiled(jax.vmap(moments, (0, 0, None)), caches)
    for size in 8, 64, 1000:
        if size * len(gp.inputs) ** 2 <= 1e7:
            part = batch[0][:size], batch[1][:size]
            each[f"jax.vmap of {size}"] = seconds(mapped, [part], 0.2) / size
    each["NumPy"] = numpy_seconds(peer, inputs)
    peers = {key: 1000 * time for key, time in each.items()}
    report("propagate, batch of 1,000", name, own, peers, memory=memory)


def derivatives(name: str, gp: gaussprop.GaussianProcess) -> None:
    inputs = one_by_one(gp, np.geomspace(1e-4, 1, 5))
    cotangents = tuple(np.ones_like(moment) for moment in gp.propagate(*inputs[0]))
    moments, caches = jax_moments(numpy_peer(gp))

    def pulled(m: Any, s: Any, caches: Any) -> Any:
        value, pull = jax.vjp(lambda m, s: moments(m, s, caches), m, s)
        return value, pull(cotangents)

    # Past a few hundred points, JAX's Jacobians need many gigabytes.
    modes = (jax.jacfwd, jax.jacrev) if len(gp.inputs) <= 300 else ()
    for call, extra, autodiff in [
        (gp.vjp, cotangents, {"jax.vjp": pulled}),
        (gp.jacobians, (), {f"jax.{mode.__name__}": mode(moments, (0, 1)) for mode in modes}),
    ]:
        memory = peak_bytes(call, *inputs[0], *extra)
        forward, own = seconds(gp.propagate, inputs), seconds(call, [x + extra for x in inputs])
        peers = {key: seconds(compiled(f, caches), inputs[:1], 0.2) for key, f in autodiff.items()}
        note = f"{own / forward:.2f} forward passes"
        report(call.__name__, name, own, peers, memory=memory, note=note)


def few_of(gp: gaussprop.GaussianProcess, inputs: list[Any]) -> list[Any]:
    """A peer's time does not depend on the input, so one is enough where it is slow."""
    return inputs if len(gp.inputs) < 500 else inputs[:1]


def main() -> None:
    tables = {table.__name__: table for table in (calls, batches, derivatives)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--odd", action="store_true", help="add sizes that nothing was tuned to")
    parser.add_argument("--size", nargs=3, type=int, action="append", metavar=("n", "D", "E"))
    options = parser.parse_args()
    print(machine())
    sizes = [tuple(size) for size in options.size or SIZES] + (ODD_SIZES if options.odd else [])
    for name, gp in models(options.data, sizes):
        tables[options.table](name, gp)


if __name__ == "__main__":
    main()
