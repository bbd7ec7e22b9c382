"""Moment propagation as a PyTorch autograd function."""

import inspect
from typing import Any

import numpy as np
import torch

from gaussprop import _core
from gaussprop._arrays import real_array
from gaussprop._hosted import hosted_core
from gaussprop._moments import Moments
from gaussprop.gp import GaussianProcess

__all__ = ["propagate"]

_CPU = torch.device("cpu")


def propagate(gp: GaussianProcess, mean: Any, cov: Any, *, noise: bool = True) -> Moments:
    """`gp.propagate` on tensors, with first derivatives by `mean` and `cov` in reverse mode.

    Only the symmetric part of `cov` is used. The arithmetic is float64 on the CPU, and the results
    have the inputs' type and the device of `mean`.
    """
    model = hosted_core(gp)
    mean, cov = _tensor(mean, "mean"), _tensor(cov, "cov")
    batch = model.batch_shape(mean.shape, cov.shape)
    if batch:
        mean, cov = mean.expand(*batch, -1), cov.expand(*batch, -1, -1)
    return Moments(*_Propagate.apply(model, bool(noise), mean, cov))


def _tensor(value: Any, name: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        narrow = getattr(value, "dtype", None) == np.float32
        return torch.tensor(real_array(value, name), dtype=torch.float32 if narrow else None)
    if value.is_complex():
        raise ValueError(f"{name} must be real, got complex numbers")
    return value if value.is_floating_point() else value.double()


def _values(tensor: torch.Tensor) -> Any:
    return (tensor if tensor.dtype == torch.float64 else tensor.cpu().double()).numpy(force=True)


def _like(values: Any, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.from_numpy(values)
    return tensor if dtype == torch.float64 and device == _CPU else tensor.to(device, dtype)


def _tolerance(cov: torch.Tensor) -> "_core.CovarianceTolerance":
    precision = getattr(_core.Precision, str(cov.dtype).removeprefix("torch."))
    return _core.CovarianceTolerance(precision, True, 0.0)


class _Batched(torch.autograd.Function):  # type: ignore[misc]
    """Takes the model, `noise`, and tensors that all have the same batch axes."""

    def __init_subclass__(cls) -> None:
        # Every `apply` inspects `forward`, which would otherwise cost more than a small model does.
        cls.forward.__signature__ = inspect.signature(cls.forward)

    @classmethod
    def vmap(cls, info: Any, axes: Any, model: Any, noise: bool, *tensors: Any) -> Any:
        tensors = tuple(
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, axes[2:], strict=True)
        )
        results = cls.apply(model, noise, *tensors)
        return results, (0,) * len(results)


class _Propagate(_Batched):
    @staticmethod
    def forward(*arguments: Any) -> tuple[torch.Tensor, ...]:
        model, noise, mean, cov = arguments
        device, dtype = mean.device, torch.promote_types(mean.dtype, cov.dtype)
        moments = model.propagate(_values(mean), _values(cov), noise, _tolerance(cov))
        return tuple(_like(moment, device, dtype) for moment in moments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.model, ctx.noise, mean, cov = inputs
        ctx.save_for_backward(mean, cov)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, None, *_PullBack.apply(ctx.model, ctx.noise, *ctx.saved_tensors, *cotangents)


class _PullBack(_Batched):
    """The reverse pass. It is a function of its own so that `torch.func` can transform it."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[torch.Tensor, ...]:
        model, noise, mean, cov, *cotangents = arguments
        _, by_mean, by_cov = model.vjp(
            *map(_values, (mean, cov, *cotangents)), noise, _tolerance(cov)
        )
        return _like(by_mean, mean.device, mean.dtype), _like(by_cov, cov.device, cov.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise NotImplementedError("gaussprop.torch.propagate has first derivatives only")
