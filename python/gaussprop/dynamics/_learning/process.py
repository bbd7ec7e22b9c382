"""From fitted weights back to a Gaussian process and a linear part."""

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop._names import Table
from gaussprop.dynamics._learning.basis import Basis, Kernel
from gaussprop.dynamics._learning.least_squares import Fit
from gaussprop.dynamics._learning.steps import Indices
from gaussprop.gp import GaussianProcess
from gaussprop.gp._inducing import correlations

# A process's own noise is at least this share of that on its targets.
LEAST_NOISE = 1e-3
# Directions of a sparse model's weights that the rows show less than this share of are left out.
LEAST_SINGULAR_VALUE = 1e-9


def widened(gp: GaussianProcess, factors: FloatArray, noise_std: FloatArray) -> GaussianProcess:
    """`gp` with the same mean, and `factors` (G,) times its standard deviation."""
    kernel = Kernel(gp.lengthscales, factors * gp.signal_std, factors * gp.noise_std)
    extra = _extra_noise(gp, kernel)
    return _process(gp, gp.inputs, gp.targets, gp.prior_mean, kernel, extra, noise_std, None)


def on_residuals(
    gp: GaussianProcess, fit: Fit, factors: FloatArray, noise_std: FloatArray
) -> tuple[GaussianProcess, FloatArray]:
    """As `widened`, for what the linear part of `fit` leaves of the targets, and with that part."""
    kernel = Kernel(gp.lengthscales, factors * gp.signal_std, factors * gp.noise_std)
    matrix, prior_mean = fit.basis.linear_part(fit.weights)
    targets, extra = gp.targets - gp.inputs @ matrix.T, _extra_noise(gp, kernel)
    return _process(gp, gp.inputs, targets, prior_mean, kernel, extra, noise_std, None), matrix


def from_weights(
    gp: GaussianProcess,
    rows: Indices,
    fit: Fit,
    points: FloatArray | None,
    factors: FloatArray,
    noise_std: FloatArray,
) -> tuple[GaussianProcess, FloatArray]:
    """A process on the inputs of `gp`, and a linear part, whose sum has the mean of `fit`.

    The process is as uncertain as `factors` times the kernel of the fit leave it after those
    inputs. It is sparse if there are inducing `points`, which must start with the fit's centres.
    Otherwise the centres must be among `rows` of the inputs.
    """
    basis = fit.basis
    scales, signal, noise = basis.kernel
    kernel = Kernel(scales, factors * signal, factors * noise)
    inputs, extra = gp.inputs, _extra_noise(gp, kernel)
    if basis.mirror is not None:
        rows = np.r_[rows, len(inputs) + rows]
        inputs, extra = np.vstack([inputs, inputs * basis.mirror]), np.vstack([extra, extra])
    matrix, prior_mean = basis.linear_part(fit.weights)
    sparse = None if points is None else Basis.at_points(inputs, kernel, points)
    targets = np.empty(extra.shape)
    for e, coefficients in enumerate(basis.coefficients(fit.weights)):
        # The posterior mean is k(x, inputs) a, if the targets are (K + noise) a.
        a = np.zeros(len(inputs))
        if sparse is None:
            assert basis.rows is not None
            np.add.at(a, rows[basis.rows[e]], coefficients)
        else:
            design = correlations(inputs[rows], sparse.centres[e], scales[e]) @ sparse.whitening[e]
            padded = np.pad(coefficients, (0, design.shape[1] - len(coefficients)))
            weights = kernel.signal_std[e] ** 2 * np.linalg.solve(sparse.whitening[e], padded)
            a[rows] = np.linalg.lstsq(design.T, weights, rcond=LEAST_SINGULAR_VALUE)[0]
        ratio = (kernel.noise_std[e] ** 2 + extra[:, e]) / kernel.signal_std[e] ** 2
        values = correlations(inputs, basis.centres[e], scales[e]) @ coefficients
        targets[:, e] = prior_mean[e] + values + ratio * a
    return _process(gp, inputs, targets, prior_mean, kernel, extra, noise_std, points), matrix


def _extra_noise(gp: GaussianProcess, kernel: Kernel) -> FloatArray:
    """That of `gp` beside another signal, so that its outliers stay outliers."""
    extra = np.zeros(gp.targets.shape) if gp.extra_noise_var is None else gp.extra_noise_var
    return np.asarray(extra * (kernel.signal_std / gp.signal_std) ** 2)


def _process(
    gp: GaussianProcess,
    inputs: FloatArray,
    targets: FloatArray,
    prior_mean: FloatArray,
    kernel: Kernel,
    extra: FloatArray,
    noise_std: FloatArray,
    points: FloatArray | None,
) -> GaussianProcess:
    """Of the noise on the targets, up to `noise_std` is the process's own, and so predicted."""
    own = np.clip(noise_std, LEAST_NOISE * kernel.noise_std, kernel.noise_std)
    extra = extra + (kernel.noise_std**2 - own**2)
    return GaussianProcess(
        Table(inputs, gp.input_names),
        Table(targets, gp.output_names),
        kernel.lengthscales,
        kernel.signal_std,
        own,
        prior_mean=prior_mean,
        extra_noise_var=extra if extra.any() else None,
        inducing_inputs=gp.inducing_inputs if points is None else points,
    )
