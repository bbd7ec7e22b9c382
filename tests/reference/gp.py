"""Gaussian-process moments by the textbook formulas.

They lose digits as the fourth power of signal_std / noise_std, so they are a reference only up to
a ratio of about 30. `xp` is NumPy, or `jax.numpy` to differentiate them.
"""

import numpy as np


def kernel(a, b, lengthscales, signal_std, xp=np):
    gaps = (a[:, None] - b[None]) / lengthscales
    return signal_std**2 * xp.exp(-0.5 * (gaps**2).sum(-1))


def exact_posterior(inputs, targets, lengthscales, signal_std, noise_std, extra=0.0, xp=np):
    """Each output's (points, lengthscales, signal_std, beta, W).

    With k the kernels between x and the points, the mean is k'beta and the variance is
    signal_std**2 - k'Wk. W is None for an output that is its mean alone.
    """
    noise_var = xp.broadcast_to(noise_std**2 + extra, targets.shape)
    outputs = []
    for e, (ell, sf) in enumerate(zip(lengthscales, signal_std, strict=True)):
        A = kernel(inputs, inputs, ell, sf, xp) + xp.diag(noise_var[:, e])
        outputs.append((inputs, ell, sf, xp.linalg.solve(A, targets[:, e]), xp.linalg.inv(A)))
    return outputs


def predict(outputs, x):
    """The mean and variance at the rows of x, without noise."""
    means, variances = [], []
    for points, ell, sf, beta, W in outputs:
        k = kernel(x, points, ell, sf)
        means.append(k @ beta)
        variances.append(sf**2 - ((k @ W) * k).sum(-1))
    return np.stack(means, -1), np.stack(variances, -1)


def moments(outputs, m, s, xp=np):
    """The mean, covariance without noise, and cov(x, f), for x ~ N(m, s)."""
    identity = xp.eye(len(m))
    M, V = [], []
    for points, ell, sf, beta, _ in outputs:
        t = xp.linalg.solve(s + xp.diag(ell**2), (points - m).T).T
        q = sf**2 * xp.exp(-0.5 * (t * (points - m)).sum(-1))
        q = q / xp.sqrt(xp.linalg.det(s / ell**2 + identity))
        M.append(beta @ q)
        V.append(s @ t.T @ (beta * q))

    def covariance(i, j):
        (x_i, ell_i, sf_i, beta_i, W), (x_j, ell_j, sf_j, beta_j, _) = outputs[i], outputs[j]
        R = s * (ell_i**-2 + ell_j**-2) + identity
        a, b = ((x_i - m) / ell_i)[:, None], ((x_j - m) / ell_j)[None]
        p = a / ell_i + b / ell_j
        exponent = 0.5 * ((p @ xp.linalg.solve(R, s)) * p - a**2 - b**2).sum(-1)
        Q = sf_i**2 * sf_j**2 * xp.exp(exponent) / xp.sqrt(xp.linalg.det(R))
        of_means = beta_i @ Q @ beta_j - M[i] * M[j]
        return of_means + sf_i**2 - (W * Q).sum() if i == j and W is not None else of_means

    S = [[covariance(i, j) for j in range(len(M))] for i in range(len(M))]
    return xp.array(M), xp.array(S), xp.stack(V, -1)


def log_likelihood(inputs, targets, lengthscales, signal_std, noise_std):
    values = []
    for y, ell, sf, sn in zip(targets.T, lengthscales, signal_std, noise_std, strict=True):
        A = kernel(inputs, inputs, ell, sf) + sn**2 * np.eye(len(y))
        values.append(-0.5 * (y @ np.linalg.solve(A, y) + np.linalg.slogdet(2 * np.pi * A)[1]))
    return np.array(values)
