"""Time building a model and predicting at known points, beside SciPy's LAPACK used directly.

The peer does the same job: a model for propagation needs the inverse as well as the factor.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from threadpoolctl import threadpool_limits

import gaussprop
from results import peak_bytes, report
from sizes import SIZES
from timing import WITH_PEERS, machine, seconds

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference.gp_problems import problem


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Between the rows of two scaled arrays, by one product, in Fortran order."""
    left = np.column_stack([a, -0.5 * (a * a).sum(1), np.ones(len(a))])
    right = np.column_stack([b, np.ones(len(b)), -0.5 * (b * b).sum(1)])
    product = right @ left.T
    return np.exp(product, out=product).T


def build(inputs: Any, targets: Any, scales: Any, signal: Any, noise: Any) -> list[Any]:
    outputs = []
    for y, ell, sf, sn in zip(targets.T, scales, signal, noise, strict=True):
        points = inputs / ell
        A = kernel(points, points)
        A[np.diag_indices_from(A)] += (sn / sf) ** 2
        factor = lapack.dpotrf(A, lower=True, overwrite_a=True)[0]
        beta = lapack.dpotrs(factor, y, lower=True)[0]
        outputs.append((points, ell, sf, factor, beta, lapack.dpotri(factor, lower=True)[0]))
    return outputs


def predict(outputs: list[Any], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, variances = np.empty((2, len(x), len(outputs)))
    for e, (points, ell, sf, factor, beta, _) in enumerate(outputs):
        k = kernel(points, x / ell)
        means[:, e] = beta @ k
        if len(x) == 1:
            z = blas.dtrsv(factor, k[:, 0], lower=True)[:, None]
        else:
            z = blas.dtrsm(1.0, factor, k, lower=True, overwrite_b=True)
        variances[:, e] = sf**2 * (1 - np.einsum("ab,ab->b", z, z))
    return means, variances


def compare(operation: str, size: Any, ours: Any, peer: Any) -> None:
    memory, own, peers = peak_bytes(ours), seconds(ours, budget=0.15), {}
    if WITH_PEERS:
        with threadpool_limits(1, "blas"):
            alone = seconds(peer, budget=0.1)
        peers["SciPy"] = min(alone, seconds(peer, budget=0.1))
    report(operation, size, own, peers, memory=memory)


def time_size(size: tuple[int, int, int]) -> None:
    arguments = problem(*size)
    gp, outputs = gaussprop.GaussianProcess(*arguments), build(*arguments)
    x = np.random.default_rng(0).standard_normal((1000, size[1]))
    np.testing.assert_allclose(predict(outputs, x), gp.predict(x, noise=False), atol=1e-8)
    compare("build", size, lambda: gaussprop.GaussianProcess(*arguments), lambda: build(*arguments))
    compare("predict, one point", size, lambda: gp.predict(x[:1]), lambda: predict(outputs, x[:1]))
    compare("predict, 1,000 points", size, lambda: gp.predict(x), lambda: predict(outputs, x))


if __name__ == "__main__":
    print(machine())
    for shape in *SIZES, (7, 1, 1), (137, 17, 12), (2500, 3, 1):
        time_size(shape)
