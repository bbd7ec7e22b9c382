"""Moment propagation in JAX, through its foreign function interface on the CPU."""

import hashlib
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from gaussprop import _core
from gaussprop._arrays import real_array
from gaussprop._hosted import hosted_core
from gaussprop._moments import Moments
from gaussprop.gp import GaussianProcess

__all__ = ["propagate"]

_TARGETS = {False: "gaussprop_propagate", True: "gaussprop_propagate_with_noise"}
for _noise, _name in _TARGETS.items():
    jax.ffi.register_ffi_target(_name, _core.hosts.xla_handler(_noise), platform="cpu")

# Past this many inputs and outputs, a reverse pass computes each step's Jacobians again rather than
# keep them all, as they grow with the fourth power of the sizes.
_MOST_KEPT = 24

# Each model's message, and the token that lets the handler find the model from it.
_messages: WeakKeyDictionary[GaussianProcess, tuple[Any, object]] = WeakKeyDictionary()


def propagate(gp: GaussianProcess, mean: Any, cov: Any, *, noise: bool = True) -> Moments:
    """`gp.propagate` for `jit`, `vmap` and `scan`, with first derivatives in both modes.

    Only the symmetric part of `cov` is used. The arithmetic is float64, and the results are float64
    if either input is, and otherwise float32.
    """
    mean, cov = _array(mean, "mean"), _array(cov, "cov")
    batch = hosted_core(gp).batch_shape(mean.shape, cov.shape)
    return Moments(*_run(_message(gp), mean, cov, batch, len(gp.signal_std), bool(noise)))


def _array(value: Any, name: str) -> Any:
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        narrow = getattr(value, "dtype", None) == np.float32
        return value if narrow else real_array(value, name)
    value = jnp.asarray(value)
    if jnp.iscomplexobj(value):
        raise ValueError(f"{name} must be real, got complex numbers")
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value.astype(float)
    return value if value.dtype == np.float64 else value.astype(np.float32)


def _message(gp: GaussianProcess) -> Any:
    """The model as an operand: a digest, then its file. So a program holds all that it needs."""
    if gp not in _messages:
        contents = gp._to_record().encode()
        digest = hashlib.sha256(contents).digest()
        with jax.ensure_compile_time_eval():
            message = jnp.asarray(np.frombuffer(digest + contents, np.uint8))
        _messages[gp] = message, _core.hosts.xla_enrol(digest, gp._core)
    return _messages[gp][0]


@partial(jax.jit, static_argnums=(3, 4, 5))
def _run(message: Any, mean: Any, cov: Any, batch: tuple[int, ...], E: int, noise: bool) -> Any:
    D, moments = mean.shape[-1], partial(_moments, E, noise)
    mean, cov = jnp.broadcast_to(mean, (*batch, D)), jnp.broadcast_to(cov, (*batch, D, D))
    return (moments if D + E <= _MOST_KEPT else jax.checkpoint(moments))(message, mean, cov)


def _call(E: int, noise: bool, jacobians: bool) -> Any:
    """The handler, as a function of a message, means and covariances with equal batch axes."""

    def call(message: Any, mean: Any, cov: Any) -> Any:
        *batch, D = mean.shape
        shapes: list[tuple[int, ...]] = [(E,), (E, E), (D, E)]
        if jacobians:
            shapes += [(*shape, size) for shape in shapes for size in (D, D * D)]
        dtype = jnp.result_type(mean, cov)
        results = [jax.ShapeDtypeStruct((*batch, *each), dtype) for each in shapes]
        return jax.ffi.ffi_call(_TARGETS[noise], results)(message, mean, cov)

    def mapped(size: int, batched: Any, message: Any, *gaussian: Any) -> Any:
        # Mapping a `cond` maps all that its branches use, and so repeats the message.
        if batched[0]:
            message = message[0] if size else jnp.zeros(message.shape[1:], message.dtype)
        gaussian = tuple(
            each if has_axis else jnp.broadcast_to(each, (size, *each.shape))
            for each, has_axis in zip(gaussian, batched[1:], strict=True)
        )
        results = _call(E, noise, jacobians)(message, *gaussian)
        return results, [True] * len(results)

    function = jax.custom_batching.custom_vmap(call)
    function.def_vmap(mapped)
    return function


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _moments(E: int, noise: bool, message: Any, mean: Any, cov: Any) -> Any:
    return _call(E, noise, False)(message, mean, cov)


@_moments.defjvp  # type: ignore[untyped-decorator]
def _push_forward(E: int, noise: bool, primals: Any, tangents: Any) -> Any:
    message, mean, cov = primals
    results = _call(E, noise, True)(message, mean, cov)
    *batch, D = mean.shape

    def change(jacobian: Any, tangent: Any, size: int) -> Any:
        moment_axes = [1] * (jacobian.ndim - len(batch) - 1)
        return (jacobian * tangent.reshape(*batch, *moment_axes, size)).sum(-1)

    return results[:3], [
        change(by_mean, tangents[1], D) + change(by_cov, tangents[2], D * D)
        for by_mean, by_cov in zip(results[3::2], results[4::2], strict=True)
    ]
