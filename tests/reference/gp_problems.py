"""Random Gaussian-process problems, and the scales on which their errors are measured."""

import numpy as np

from reference.gp import kernel


def problem(n, D, E, snr=30.0, seed=0):
    """GaussianProcess's five arguments, with targets drawn from the model's own prior."""
    rng = np.random.default_rng(seed)
    inputs = rng.standard_normal((n, D))
    lengthscales = np.sqrt(D) * np.exp(rng.uniform(-0.5, 0.7, (E, D)))
    signal_std = np.exp(rng.uniform(-0.7, 0.7, E))
    noise_std = signal_std / snr
    targets = [
        np.linalg.cholesky(kernel(inputs, inputs, ell, sf) + sn**2 * np.eye(n))
        @ rng.standard_normal(n)
        for ell, sf, sn in zip(lengthscales, signal_std, noise_std, strict=True)
    ]
    return inputs, np.stack(targets, 1), lengthscales, signal_std, noise_std


def queries(inputs, shares, seed=0):
    """A Gaussian near the data for each share, with about that share of the data's covariance."""
    rng = np.random.default_rng(seed)
    count, D, spread = len(shares), inputs.shape[1], inputs.std(0) if len(inputs) > 1 else 1.0
    spread = np.broadcast_to(spread, D)
    mean = inputs[rng.integers(len(inputs), size=count)]
    mean = mean + 0.1 * spread * rng.standard_normal((count, D))
    root = rng.standard_normal((count, D, 2 * D)) * spread[:, None]
    return mean, np.asarray(shares)[:, None, None] * (root @ root.transpose(0, 2, 1)) / (2 * D)


def errors(moments, truth, cov, signal_std):
    """The worst error of the mean and cross-covariance against their natural scales, and that of
    the covariance against its true variances."""
    spread = np.sqrt(np.einsum("...ii->...i", cov))[..., None]
    of_mean = np.abs(moments[0] - truth[0]) / signal_std
    of_cross = np.abs(moments[2] - truth[2]) / signal_std / np.where(spread > 0, spread, 1)
    std = np.sqrt(np.einsum("...ii->...i", truth[1]))
    of_cov = np.abs(moments[1] - truth[1]) / (std[..., None] * std[..., None, :])
    return np.array([np.max([of_mean.max(), of_cross.max()]), of_cov.max()])
