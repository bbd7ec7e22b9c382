"""Sizing the noise and the process's uncertainty, so that bands cover the held-out errors."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._learning.least_squares import Fit, OneStep
from gaussprop.dynamics._learning.sensors import Noise
from gaussprop.dynamics._learning.windows import Windows, advanced

# The prior standard deviation of the log of each factor on a variance.
PRIOR_STD = 2.0
# The log of a factor is at most this, which only guards against overflow.
LARGEST_LOG = 20.0


class Calibration(NamedTuple):
    """Each state's noise (E,), and factors (G,) on the standard deviations of the process."""

    noise_std: FloatArray
    widening: FloatArray
    # What they gain in held-out log likelihood, in nats for each error.
    gain: float


def calibrate(
    windows: Windows, fit: Fit, posterior: OneStep, noise: Noise, least: float
) -> Calibration:
    """The likeliest sizes for the held-out errors of `fit`.

    The noise is never lowered, and the variance of `posterior` at most to the share `least`.
    """
    errors, fixed, parts = _variance_parts(windows, fit, posterior, noise)
    E, count = len(noise.sensors), parts.shape[1]
    # Errors at different horizons of one window are not independent either.
    share = windows.share / windows.horizon**0.5

    def loss(logs: FloatArray) -> tuple[float, FloatArray]:
        variance = fixed + parts @ np.exp(logs)
        scores = errors**2 / variance
        gradient = share * ((1 - scores) / variance) @ parts * np.exp(logs) / 2
        value = share * np.sum(np.log(variance / unit) + scores) / 2
        return value + np.sum(logs**2) / (2 * PRIOR_STD**2), gradient + logs / PRIOR_STD**2

    unit, first = fixed + parts.sum(axis=1), np.zeros(count)
    bounds = [(0.0, LARGEST_LOG)] * E + [(np.log(least), LARGEST_LOG)] * (count - E)
    found = minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds)
    gain = (loss(first)[0] - found.fun) / (share * len(errors))
    factors = np.exp(found.x / 2)
    return Calibration(np.sqrt(np.diag(noise.process)) * factors[:E], factors[E:], gain)


def _variance_parts(
    windows: Windows, fit: Fit, posterior: OneStep, noise: Noise
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each held-out error, its variance from the sensors, and that from the E + G other sources.

    The variances are those of the model when it is linearised along each prediction.
    """
    steps, basis = windows.steps, posterior.basis
    E, (G, _, m) = len(noise.sensors), basis.whitening.shape
    errors, fixed, parts = [], [], []
    numbers = E * max(G * m, E * E)
    for fold, which in ((f, own) for f in range(steps.folds) for own in windows.blocks(numbers, f)):
        roots = basis.whitening @ posterior.roots(fold)
        # The state's covariance from its start, and then from each state's noise.
        covs = np.zeros((1 + E, len(which), E, E))
        covs[0] = windows.starts.covs[windows.first[which]]
        by_weights = np.zeros((len(which), E, G * m))
        predictions = windows.simulate(fit.basis, fit.held_out[fold], which)
        for used, (inputs, step) in zip(windows.used[:, which], predictions, strict=True):
            covs = step.slope @ covs @ step.slope.swapaxes(1, 2)
            for e in range(E):
                covs[1 + e, :, e, e] += noise.process[e, e]
            design = basis.kernels(steps.features(inputs)) @ roots
            by_weights = advanced(by_weights, step._replace(design=design), steps)
            variances = np.einsum("kwee->wek", covs)[used]
            of_process = np.square(by_weights[used]).reshape(-1, E, G, m).sum(axis=3)
            errors.append(step.errors[used].ravel())
            fixed.append((variances[:, :, 0] + noise.sensors + steps.rounding).ravel())
            parts.append(np.dstack([variances[:, :, 1:], of_process]).reshape(-1, E + G))
    return np.concatenate(errors), np.concatenate(fixed), np.concatenate(parts)
