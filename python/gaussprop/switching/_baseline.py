"""The baseline, which only a run's first frames tell from a level of activity.

The activity is zero before a run, so its mean rises with the response. A baseline does not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import Kernel, sustained_covs, sustained_gain

# The level of the chi-square tests here.
SIGNIFICANCE = 1e-4
# Where nothing tells, a mean of more standard deviations than this is taken for a baseline.
FAR_FROM_ZERO = 3
# With less than this many frames' worth of the rise on record, a step would only follow the noise.
LEAST_INFORMATION = 0.5


def first_frames(residuals: FloatArray, n_lags: int) -> FloatArray:
    """(2, L, D): whether each of a run's first values was observed, and that value or zero."""
    sums, early = np.zeros((2, n_lags, residuals.shape[1])), residuals[:n_lags]
    sums[:, : len(early)] = ~np.isnan(early), np.nan_to_num(early)
    return sums


def _rise(parameters: Parameters, sums: FloatArray) -> tuple[Any, Any, Any]:
    """The regression of residuals on the rise still to come: slopes, information, and `mix`."""
    kernel = Kernel(parameters.response, len(parameters.baseline))
    rise = np.cumsum(kernel.shapes, axis=0) - kernel.shapes.sum(axis=0)
    information = np.sum(sums[0] * rise**2, axis=0)
    slopes = np.sum(sums[1] * rise, axis=0) / np.maximum(information, np.finfo(float).tiny)
    return slopes, information, kernel.mix


def _is_significant(values: FloatArray, information: FloatArray, variances: FloatArray) -> bool:
    from scipy.special import chdtri

    return bool(np.sum(values**2 * information / variances) > chdtri(len(values), SIGNIFICANCE))


def _solve(matrix: FloatArray, values: FloatArray, variances: FloatArray) -> Any:
    """Least squares that does not depend on the features' units."""
    scales = np.sqrt(variances)
    return scales * (np.linalg.pinv(matrix * scales / scales[:, None]) @ (values / scales))


def _shifted(parameters: Parameters, shift: FloatArray) -> Parameters:
    """The activity is higher by `shift`, and the baseline lower, so later frames are as before."""
    baseline = parameters.baseline - sustained_gain(parameters) @ shift
    return parameters._replace(means=parameters.means + shift, baseline=baseline)


def follow_rise(parameters: Parameters, sums: FloatArray, *, if_clear: bool = False) -> Parameters:
    """Least squares on the sum of runs' `first_frames`. `if_clear` asks for a significant rise."""
    slopes, information, mix = _rise(parameters, sums)
    variances = np.diag(sustained_covs(parameters).mean(axis=0))
    unclear = if_clear or information.min() < LEAST_INFORMATION
    if unclear and not _is_significant(slopes, information, variances):
        return parameters
    return _shifted(parameters, _solve(mix, slopes, variances))


def without_baseline(parameters: Parameters, runs: Sequence[FloatArray]) -> Parameters:
    """The baseline becomes part of the activity, unless the runs show that it is not."""
    sums = sum(first_frames(y, len(parameters.response)) for y in runs)
    _, information, mix = _rise(parameters, np.asarray(sums))
    variances = np.diag(sustained_covs(parameters).mean(axis=0))
    gain, baseline = sustained_gain(parameters), parameters.baseline
    shift = _solve(gain, baseline, variances)
    is_far = np.any(baseline**2 > FAR_FROM_ZERO**2 * variances) and len(parameters.response) > 1
    is_exact = np.allclose((gain @ shift - baseline) / np.sqrt(variances), 0, atol=1e-6)
    if is_far or not is_exact or _is_significant(mix @ shift, information, variances):
        return parameters
    return parameters._replace(means=parameters.means + shift, baseline=np.zeros_like(baseline))
