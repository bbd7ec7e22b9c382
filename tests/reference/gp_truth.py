"""Variances in 113-bit arithmetic, for functions from flat to steep and from noisy to clean.

They take about a minute, so tests read them from a file. To write it again, run
`python -m reference.gp_truth` in the folder `tests`. Symbols are those of docs/gp-mathematics.md.
"""

from pathlib import Path

import mpmath
import numpy as np

from reference.gp_problems import problem, queries

FILE = Path(__file__).parents[1] / "cases" / "flat_functions.npz"
LENGTHSCALE = 2.0
SNRS, SLOPES = (3, 30, 100, 300, 1000), (0, 1e-3, 0.03, 1)

exact = np.vectorize(mpmath.mpf, otypes=[object])
exp = np.vectorize(mpmath.exp, otypes=[object])


def inverse(matrix):
    return np.array(mpmath.inverse(mpmath.matrix(matrix.tolist())).tolist())


def expected_kernel(nu, s):
    """E[exp(-|x - nu|² / 2)] for x ~ N(0, s), along the last axis of nu."""
    wider = s + np.eye(len(s))
    exponent = ((nu @ inverse(wider)) * nu).sum(-1) + mpmath.log(mpmath.det(wider.tolist()))
    return exp(exponent * -0.5)


@mpmath.workprec(113)
def truth(inputs, targets, mean, cov):
    """For each signal-to-noise ratio, row of targets and input: the variance (G5), and the root sum
    of squares of the terms of (G10) at order 2, which each have to be rounded."""
    x = exact(inputs) / LENGTHSCALE
    root_K = exp(((x[:, None] - x) ** 2).sum(-1) * -0.25)
    inverses = [inverse(root_K**2 + exact(np.eye(len(x)) / snr) ** 2) for snr in SNRS]
    betas = [[[mpmath.fdot(row, y) for row in W] for y in exact(targets)] for W in inverses]
    variance, terms = np.empty((2, len(SNRS), len(targets), len(mean)))
    for k, (m, s) in enumerate(zip(mean / LENGTHSCALE, cov / LENGTHSCALE**2, strict=True)):
        nu = x - exact(m)
        q = expected_kernel(nu, exact(s))
        Q = root_K * expected_kernel((nu[:, None] + nu) * mpmath.sqrt(0.5), exact(2 * s))
        r = nu.astype(float) @ np.linalg.solve(np.eye(len(s)) + 2 * s, s) @ nu.astype(float).T
        remainder = Q.astype(float) * np.exp(-r) * (np.expm1(r) - r)
        for i, W in enumerate(inverses):
            unexplained = 1 - mpmath.fdot(W.flat, Q.flat)
            rounded = W.astype(float)
            for j, beta in enumerate(np.array(betas[i])):
                second = mpmath.fdot(beta, [mpmath.fdot(row, beta) for row in Q])
                variance[i, j, k] = second - mpmath.fdot(beta, q) ** 2 + unexplained
                weights = np.outer(beta.astype(float), beta.astype(float)) - rounded
                terms[i, j, k] = np.linalg.norm(weights * remainder)
    return {"true_variance": variance, "second_order_terms": terms}


if __name__ == "__main__":
    inputs = problem(100, 2, 1)[0]
    mean, cov = queries(inputs, np.geomspace(1e-9, 1e-1, 17))
    targets = 1 + np.outer(SLOPES, np.sin(inputs[:, 0]))
    case = {"inputs": inputs, "targets": targets, "mean": mean, "cov": cov}
    np.savez(FILE, **case, **truth(**case))
