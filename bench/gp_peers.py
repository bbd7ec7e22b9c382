"""The textbook moments, tuned in NumPy and in JAX.

Both cache all that they can, and spend one product and one exponential on each pair of outputs.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import cho_factor, cho_solve

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference.gp import kernel

jax.config.update("jax_enable_x64", True)


def by_lapack(xp: Any) -> Callable[[Any], tuple[Any, Any]]:
    return lambda R: (xp.linalg.inv(R), xp.linalg.det(R))


def by_elimination(R: Any) -> tuple[Any, Any]:
    """Inverses and determinants in steps that XLA can fuse. Its batched LAPACK can deadlock."""
    size, determinant = R.shape[-1], 1.0
    both = jnp.concatenate([R, jnp.broadcast_to(np.eye(size), R.shape)], -1)
    for k, unit in enumerate(np.eye(size)):
        pivot = both[:, k, k]
        determinant = determinant * pivot
        both = both - (both[:, :, k] - unit)[:, :, None] * (both[:, k] / pivot[:, None])[:, None]
    return both[:, :, size:], determinant


class NumpyPeer:
    def __init__(self, inputs: Any, targets: Any, scales: Any, signal: Any, noise: Any) -> None:
        eye = np.eye(len(inputs))
        inverse = np.stack(
            [
                cho_solve(cho_factor(kernel(inputs, inputs, ell, sf) + sn**2 * eye), eye)
                for ell, sf, sn in zip(scales, signal, noise, strict=True)
            ]
        )
        self.inputs, self.precision, self.variance = inputs, scales**-2.0, signal**2
        self.beta = np.einsum("eab,be->ea", inverse, targets)
        self.weights = self.beta[:, :, None] * self.beta[:, None, :] - inverse
        self.I, self.J = np.tril_indices(len(signal))
        self.work = eye

    def prepare(self, xp: Any, invert: Any, m: Any, s: Any, inputs: Any, beta: Any) -> Any:
        """M and V, then p, log k(x, m), T and |R|^-1/2 for the pair loop."""
        x, precision, eye = inputs - m, self.precision, np.eye(len(m))
        p = x * precision[:, None]
        both = np.concatenate([precision, precision[self.I] + precision[self.J]])
        inverse, determinant = invert(s * both[:, None] + eye)
        E, root = len(precision), 1 / xp.sqrt(determinant)
        t = x @ (precision[:, :, None] * inverse[:E])
        scale = self.variance * root[:E]
        weighted = xp.exp(-0.5 * (t * x).sum(-1)) * beta * scale[:, None]
        k = np.log(self.variance)[:, None] - 0.5 * (p * x).sum(-1)
        V = s @ xp.einsum("ead,ea->de", t, weighted)
        return weighted.sum(1), V, p, k, inverse[E:] @ s, root[E:]

    def __call__(self, m: Any, s: Any) -> tuple[Any, Any, Any]:
        M, V, p, k, T, scales = self.prepare(np, by_lapack(np), m, s, self.inputs, self.beta)
        I, J, beta, Q = self.I, self.J, self.beta, self.work
        a, b, one = p[I] @ T, p[J], np.ones((len(I), len(Q), 1))
        lefts = np.concatenate([a, (k[I] + 0.5 * (a * p[I]).sum(-1))[..., None], one], -1)
        rights = np.concatenate([b, one, (k[J] + 0.5 * ((b @ T) * b).sum(-1))[..., None]], -1)
        S = np.empty((len(M), len(M)))
        for i, j, left, right, scale in zip(I, J, lefts, rights, scales, strict=True):
            np.exp(np.matmul(left, right.T, out=Q), out=Q)
            total = np.vdot(self.weights[i], Q) if i == j else beta[i] @ Q @ beta[j]
            S[i, j] = S[j, i] = scale * total
        return M, S + np.diag(self.variance) - np.outer(M, M), V


def jax_moments(
    peer: NumpyPeer, lapack: bool = False
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A function of (m, s, caches) to trace, and its caches."""
    invert = by_lapack(jnp) if lapack else by_elimination

    def moments(m: Any, s: Any, caches: Any) -> tuple[Any, Any, Any]:
        inputs, beta, weights = caches
        M, V, p, k, T, scales = peer.prepare(jnp, invert, m, s, inputs, beta)
        S: list[list[Any]] = [[0] * len(M) for _ in M]
        for pair, (i, j) in enumerate(zip(peer.I, peer.J, strict=True)):
            a = p[i] @ T[pair]
            u, v = k[i] + 0.5 * (a * p[i]).sum(-1), k[j] + 0.5 * ((p[j] @ T[pair]) * p[j]).sum(-1)
            Q = jnp.exp(u[:, None] + v + a @ p[j].T)
            total = (weights[i] * Q).sum() if i == j else beta[i] @ Q @ beta[j]
            S[i][j] = S[j][i] = scales[pair] * total
        return M, jnp.array(S) + jnp.diag(peer.variance) - jnp.outer(M, M), V

    caches = tuple(map(jnp.asarray, (peer.inputs, peer.beta, peer.weights)))
    return moments, jax.block_until_ready(caches)


def compiled(function: Callable[..., Any], *last: Any) -> Callable[..., Any]:
    """`function` under jit, waited for, with `last` as its last arguments."""
    fast = jax.jit(function)
    return lambda *first: jax.block_until_ready(fast(*first, *last))
