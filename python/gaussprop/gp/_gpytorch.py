"""Fitted models from GPyTorch."""

import copy
from typing import Any

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.gp._imported import Output, combine
from gaussprop.gp._model import GaussianProcess

# The length scale of an input that is not among a kernel's active_dims.
IGNORED = 1e50
# `forward` is tried on this many training rows, and on copies that are moved by up to the width of
# the data, and then by these multiples of its size, or mirrored.
PROBED_ROWS, PROBED_SIZES = 16, (3, 30, 1e3, 1e5)
# Its prior must match to this relative error, which is far above rounding in double precision.
TOLERANCE = 1e-7


def from_gpytorch(model: Any) -> GaussianProcess:
    """The `GaussianProcess` whose `predict` matches a GPyTorch `ExactGP` with its likelihood.

    The model must have one `RBFKernel`, within any `ScaleKernel`, a constant or zero mean, and
    independent Gaussian noise. A batch of models, an `IndependentModelList` or a list gives one
    output each. A float32 model is read as it would be after `.double()`.

    Raises:
        ValueError: If the model has a kernel, mean or likelihood with no equivalent here.
    """
    return combine(_outputs(model))


def _array(tensor: Any) -> FloatArray:
    return np.asarray(tensor.detach().numpy(), float)


def _outputs(model: Any) -> list[Output]:
    import gpytorch

    if isinstance(model, gpytorch.models.IndependentModelList):
        model = list(model.models)
    if isinstance(model, list | tuple):
        return [output for each in model for output in _outputs(each)]
    if not isinstance(model, gpytorch.models.ExactGP):
        raise TypeError(f"model must be a GPyTorch ExactGP, got {type(model).__name__}")
    if not model.train_inputs or len(model.train_inputs) > 1 or model.train_targets is None:
        raise ValueError("model must hold its training data, with one tensor of inputs")
    for name in "input_transform", "outcome_transform":
        if getattr(model, name, None) is not None:
            raise ValueError(f"cannot import a model with an {name}")
    model = copy.deepcopy(model).cpu().double().eval()

    inputs, targets = _array(model.train_inputs[0]), _array(model.train_targets)
    n, D = inputs.shape[-2:]
    if isinstance(model.likelihood, gpytorch.likelihoods.MultitaskGaussianLikelihood):
        targets = targets.T
    lengthscales, variance = _kernel(_only(model, gpytorch.kernels.Kernel), D)
    mean = _mean(_only(model, gpytorch.means.Mean))
    noise, extra = _noise(model.likelihood)
    batches = inputs[..., 0, 0], targets[..., 0], lengthscales[..., 0], variance, mean, noise
    batch = np.broadcast_shapes(*map(np.shape, batches))

    def each(values: FloatArray, *shape: int) -> FloatArray:
        return np.broadcast_to(values, (*batch, *shape)).reshape(-1, *shape)

    fields = each(inputs, n, D), each(targets, n), each(lengthscales, D), each(variance**0.5)
    outputs = list(map(Output, *fields, each(noise**0.5), each(mean), each(extra, n)))
    _check_forward(model, outputs)
    return outputs


def _only(model: Any, base: Any) -> Any:
    found = [child for child in model.children() if isinstance(child, base)]
    # A model may also keep a name for a kernel inside its kernel.
    inner = {id(part) for child in found for part in child.modules() if part is not child}
    found = [child for child in found if id(child) not in inner]
    if len(found) != 1:
        names = [type(child).__name__ for child in found]
        raise ValueError(f"model must have one {base.__name__} module, got {names}")
    return found[0]


def _kernel(kernel: Any, D: int) -> tuple[FloatArray, FloatArray]:
    from gpytorch.kernels import RBFKernel, ScaleKernel

    # Only the outermost kernel applies its active_dims, and a ScaleKernel takes on its base's.
    active = slice(None) if kernel.active_dims is None else kernel.active_dims.numpy()
    variance = np.ones(())
    while type(kernel) is ScaleKernel:
        variance, kernel = variance * _array(kernel.outputscale), kernel.base_kernel
    if type(kernel) is not RBFKernel:
        raise ValueError(
            f"cannot import a {type(kernel).__name__}: exact moments need an RBFKernel"
        )
    own = _array(kernel.lengthscale)[..., 0, :]
    lengthscales = np.full((*own.shape[:-1], D), IGNORED)
    lengthscales[..., active] = own
    return lengthscales, variance


def _mean(mean: Any) -> FloatArray:
    from gpytorch.means import ConstantMean, ZeroMean

    if type(mean) not in (ConstantMean, ZeroMean):
        raise ValueError(f"cannot import a {type(mean).__name__}: only a ConstantMean or ZeroMean")
    return _array(mean.constant) if type(mean) is ConstantMean else np.zeros(())


def _noise(likelihood: Any) -> tuple[FloatArray, FloatArray]:
    """The variance on every target and prediction, and that on each training target alone."""
    from gpytorch import likelihoods

    kind, none = type(likelihood), np.zeros(())
    if kind is likelihoods.GaussianLikelihood:
        return _array(likelihood.noise)[..., 0], none
    if kind is likelihoods.FixedNoiseGaussianLikelihood:
        learned = likelihood.second_noise_covar
        shared = none if learned is None else _array(learned.noise)[..., 0]
        return shared, _array(likelihood.noise_covar.noise)
    if kind is likelihoods.MultitaskGaussianLikelihood and likelihood.rank == 0:
        shared = _array(likelihood.noise) if likelihood.has_global_noise else none
        return shared + (_array(likelihood.task_noises) if likelihood.has_task_noise else 0), none
    raise ValueError(f"cannot import this {kind.__name__}: noise must be Gaussian and independent")


def _check_forward(model: Any, outputs: list[Output]) -> None:
    """`forward` is the user's own code, and may do more than apply the mean and the kernel.

    It may wrap or clamp inputs only beyond the data, so it is tried ever further from them.
    """
    inputs, rng = outputs[0].inputs, np.random.default_rng(0)
    rows = inputs[rng.integers(len(inputs), size=max(PROBED_ROWS, inputs.shape[1]))]
    width = np.ptp(inputs, axis=0)
    size = np.abs(inputs).max(0) + ~inputs.any(0)
    # Each probe has a partner that the kernel relates it to.
    step = np.minimum(np.min([output.lengthscales for output in outputs], 0), size)
    step = step / np.sqrt(len(step))
    # An input that is wrapped or mirrored lands among the data only if the others stay there.
    axes = np.eye(len(size))[np.arange(len(rows)) % len(size)]
    distances = 0 * width, width / 3, width, *np.outer(PROBED_SIZES, size)
    random = (distance * rng.uniform(-1, 1, rows.shape) for distance in distances)
    for moves in (*random, 2 * rows):
        probes = np.vstack([rows + moves, rows + moves * axes, rows - moves * axes])
        partners = probes + step * rng.uniform(-1, 1, probes.shape)
        if not _is_plain_prior(model, outputs, np.vstack([rows, probes, partners])):
            raise ValueError(
                "cannot import a model whose forward does more than apply its mean and kernel to "
                "the inputs, within the data or beyond it: transform the data beforehand instead"
            )


def _is_plain_prior(model: Any, outputs: list[Output], x: FloatArray) -> bool:
    import gpytorch
    import torch

    batch = model.train_inputs[0].shape[:-2]
    with torch.no_grad(), gpytorch.settings.prior_mode():
        prior = model(torch.tensor(x).expand(*batch, *x.shape))
        means, covariances = _array(prior.mean), _array(prior.covariance_matrix)
    expected_mean, expected_cov, tolerance = 0.0, 0.0, TOLERANCE
    for output in outputs:
        distances = sum(np.square(each[:, None] - each) for each in (x / output.lengthscales).T)
        expected_mean += output.prior_mean / len(outputs)
        expected_cov += output.signal_std**2 * np.exp(-0.5 * distances).sum()
        # GPyTorch expands the squares, so its rounding errors grow with the largest of them.
        tolerance = max(tolerance, float(np.finfo(float).eps * np.max(distances)))
    # Sums do not depend on how the outputs are laid out. Outputs may share one prior.
    copies = len(outputs) * len(x) / means.size
    slack = TOLERANCE * max(output.signal_std for output in outputs)
    # Errors of opposite signs would cancel in the mean, but not in its square.
    expected_square = np.mean([output.prior_mean**2 for output in outputs])
    return bool(
        np.isclose(means.mean(), expected_mean, rtol=TOLERANCE, atol=slack)
        and np.isclose(np.mean(means**2), expected_square, rtol=TOLERANCE, atol=slack**2)
        and np.isclose(copies * covariances.sum(), expected_cov, rtol=tolerance, atol=0)
    )
