"""Fitted models from scikit-learn."""

from typing import Any, NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.gp._imported import Output, combine
from gaussprop.gp._model import GaussianProcess


def from_sklearn(model: Any) -> GaussianProcess:
    """The `GaussianProcess` whose `predict` matches a fitted `GaussianProcessRegressor`'s.

    The kernel must be one `RBF`, with any `ConstantKernel` factors and `WhiteKernel` terms. The
    regressor may sit in a `Pipeline` or `TransformedTargetRegressor` with linear scalers, a
    `MultiOutputRegressor`, a parameter search or a list. The result takes unscaled data.

    A `WhiteKernel` becomes `noise_std`. `alpha`, which scikit-learn leaves out of its predictions,
    becomes `extra_noise_var`, and is raised if the kernel matrix is too near singular with it. The
    names in `feature_names_in_` become `input_names`.

    Raises:
        ValueError: If the model is not fitted, or has a kernel or step with no equivalent here.
    """
    return combine(_outputs(model))


def _fitted(model: Any, attribute: str) -> Any:
    if not hasattr(model, attribute):
        raise ValueError(f"the {type(model).__name__} must be fitted before it is imported")
    return getattr(model, attribute)


def _outputs(model: Any) -> list[Output]:
    outputs = _unwrapped_outputs(model)
    # Only the outermost estimator is sure to have seen a table, as a step may pass on an array.
    names = tuple(map(str, getattr(model, "feature_names_in_", ())))
    return [output._replace(input_names=names or output.input_names) for output in outputs]


def _unwrapped_outputs(model: Any) -> list[Output]:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.pipeline import Pipeline

    if isinstance(model, list | tuple):
        return [output for each in model for output in _outputs(each)]
    if isinstance(model, GaussianProcessRegressor):
        return _regressor_outputs(model)
    if isinstance(model, MultiOutputRegressor):
        return _outputs(_fitted(model, "estimators_"))
    if hasattr(model, "refit"):
        return _outputs(_fitted(model, "best_estimator_"))
    if isinstance(model, Pipeline):
        outputs = _outputs(model[-1])
        scale, shift = _undo(model[:-1], outputs[0].inputs.shape[1])
        return [
            own._replace(inputs=own.inputs * scale + shift, lengthscales=own.lengthscales * scale)
            for own in outputs
        ]
    if isinstance(model, TransformedTargetRegressor):
        outputs = _outputs(_fitted(model, "regressor_"))
        return list(map(_rescale, outputs, *_undo(model.transformer_, len(outputs))))
    raise TypeError(f"model must be or wrap a GaussianProcessRegressor, got {type(model).__name__}")


def _undo(step: Any, columns: int) -> tuple[FloatArray, FloatArray]:
    """The scale and shift that take a transformer's output back to its input."""
    from sklearn import preprocessing
    from sklearn.pipeline import Pipeline

    scale, shift = np.ones(columns), np.zeros(columns)
    if isinstance(step, Pipeline):
        for _, inner in reversed(step.steps):
            own_scale, own_shift = _undo(inner, columns)
            scale, shift = own_scale * scale, own_scale * shift + own_shift
        return scale, shift
    identity = type(step) is preprocessing.FunctionTransformer and step.func is None
    if step is None or step == "passthrough" or identity:
        return scale, shift
    linear = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"
    if type(step) not in [getattr(preprocessing, name) for name in linear]:
        raise ValueError(f"cannot import a {type(step).__name__}: only {', '.join(linear)}")
    if getattr(step, "clip", False):
        raise ValueError(f"cannot import a {type(step).__name__} with clip=True: it is not linear")
    if _fitted(step, "scale_") is not None:
        scale = step.scale_.astype(float)
    if type(step) is preprocessing.MinMaxScaler:
        scale = 1 / scale
    return scale, np.asarray(step.inverse_transform(shift[None]))[0]


def _rescale(output: Output, scale: float, shift: float) -> Output:
    return output._replace(
        targets=scale * output.targets + shift,
        signal_std=scale * output.signal_std,
        noise_std=scale * output.noise_std,
        prior_mean=scale * output.prior_mean + shift,
        extra_noise_var=scale**2 * output.extra_noise_var,
    )


class _Term(NamedTuple):
    """A product of kernels. `precision` is the sum of its RBFs' inverse squared length scales."""

    variance: float
    precision: Any = 0.0
    white: bool = False


def _terms(kernel: Any) -> list[_Term]:
    from sklearn.gaussian_process import kernels

    # Exact types, as Matern is a subclass of RBF.
    kind = type(kernel)
    if kind is kernels.Sum:
        return _terms(kernel.k1) + _terms(kernel.k2)
    if kind is kernels.Product:
        return [
            _Term(a.variance * b.variance, a.precision + b.precision, a.white or b.white)
            for a in _terms(kernel.k1)
            for b in _terms(kernel.k2)
        ]
    if kind is kernels.RBF:
        return [_Term(1.0, np.ravel(kernel.length_scale).astype(float) ** -2)]
    if kind is kernels.ConstantKernel:
        return [_Term(kernel.constant_value)]
    if kind is kernels.WhiteKernel:
        return [_Term(kernel.noise_level, white=True)]
    raise ValueError(f"cannot import a {kind.__name__} kernel: exact moments need an RBF")


def _regressor_outputs(model: Any) -> list[Output]:
    terms = _terms(_fitted(model, "kernel_"))
    smooth = [term for term in terms if not term.white]
    if len(smooth) != 1 or not np.all(smooth[0].precision):
        raise ValueError(
            f"cannot import the kernel {model.kernel_}: it must be one scaled RBF plus any "
            "WhiteKernel, with no second RBF or added ConstantKernel"
        )
    inputs = np.asarray(model.X_train_, float)
    targets = np.asarray(model.y_train_, float).reshape(len(inputs), -1).T
    lengthscales = np.broadcast_to(smooth[0].precision ** -0.5, inputs.shape[1])
    signal = np.sqrt(smooth[0].variance)
    noise = np.sqrt(sum(term.variance for term in terms if term.white))
    alpha = np.broadcast_to(np.asarray(model.alpha, float), len(inputs))
    # No public attribute holds what normalize_y did.
    scales, shifts, _ = np.broadcast_arrays(model._y_train_std, model._y_train_mean, targets[:, 0])
    outputs = (Output(inputs, y, lengthscales, signal, noise, 0.0, alpha) for y in targets)
    return list(map(_rescale, outputs, scales.astype(float), shifts.astype(float)))
