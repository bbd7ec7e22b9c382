"""Sparse Gaussian processes by the textbook formulas, with n x n matrices."""

import numpy as np

from reference.gp import kernel


def _parts(inputs, inducing, ell, sf, noise_var, inducing_noise_var, approximation):
    K_uu = kernel(inducing, inducing, ell, sf) + inducing_noise_var * np.eye(len(inducing))
    K_uf = kernel(inducing, inputs, ell, sf)
    interpolate = np.linalg.solve(K_uu, K_uf)
    Q = K_uf.T @ interpolate
    unexplained = sf**2 - np.diag(Q)
    if approximation == "fitc":
        return interpolate, Q + np.diag(noise_var + unexplained), 0.0
    return interpolate, Q + np.diag(noise_var), 0.5 * (unexplained / noise_var).sum()


def _each_output(
    inputs,
    targets,
    lengthscales,
    signal_std,
    noise_std,
    inducing_inputs,
    approximation="variational",
    inducing_noise_var=None,
    extra=0.0,
):
    E = targets.shape[1]
    inducing = np.broadcast_to(inducing_inputs, (E, *inducing_inputs.shape[-2:]))
    noise_var = np.broadcast_to(noise_std**2 + extra, targets.shape)
    ridge = 1e-8 * signal_std**2 if inducing_noise_var is None else inducing_noise_var
    for z, y, ell, sf, noise, own_ridge in zip(
        inducing, targets.T, lengthscales, signal_std, noise_var.T, ridge * np.ones(E), strict=True
    ):
        yield z, y, ell, sf, *_parts(inputs, z, ell, sf, noise, own_ridge, approximation)


def sparse_posterior(*arguments, **keywords):
    """The tuples of `reference.gp.exact_posterior`. It takes that function's first five
    arguments, then inducing_inputs, approximation, inducing_noise_var and extra."""
    return [
        (z, ell, sf, T @ np.linalg.solve(C, y), T @ np.linalg.solve(C, T.T))
        for z, y, ell, sf, T, C, _ in _each_output(*arguments, **keywords)
    ]


def log_likelihood(*arguments, **keywords):
    """The variational bound, or FITC's marginal likelihood, for the same arguments."""
    return np.array(
        [
            -0.5 * (y @ np.linalg.solve(C, y) + np.linalg.slogdet(2 * np.pi * C)[1]) - penalty
            for _, y, _, _, _, C, penalty in _each_output(*arguments, **keywords)
        ]
    )
