"""Moments, rollouts and expected costs as differentiable JAX functions, on the CPU.

Every call is one primitive. Its operands are the models' messages and then the arrays, and compiled
programs hand them to the core through XLA's foreign function interface.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import NamedSharding, PartitionSpec

from gaussprop import _core
from gaussprop._arrays import real_array
from gaussprop._hosted import (
    ARGUMENTS,
    PRECISIONS,
    Call,
    Message,
    Model,
    Operation,
    Propagation,
    Rollout,
    Shape,
)
from gaussprop._moments import Moments
from gaussprop.dynamics import Trajectory
from gaussprop.dynamics._arguments import ModelError
from gaussprop.gp import GaussianProcess
from gaussprop.pieces._wiring import Core

__all__ = ["expected_cost", "propagate", "rollout"]

# A Gaussian process's Jacobians cost no more than one vjp, and save the reverse pass a second call.
# They grow with the fourth power of the sizes, so past this many inputs and outputs they lose.
_MOST_FOR_JACOBIANS = 24

_PRECISIONS: dict[Any, str] = {jnp.dtype(name): name for name in PRECISIONS}


def propagate(gp: Model, mean: Any, cov: Any, *, noise: bool = True) -> Moments:
    """`gp.propagate` for `jit`, `vmap` and `scan`, with first derivatives in both modes.

    `gp` is a `GaussianProcess` or any piece. Only the symmetric part of `cov` is used. The
    arithmetic is float64. The results are float64 if an input is and `jax_enable_x64` is on, and
    otherwise float32.
    """
    call = Propagation(gp, noise)
    size = call.inputs + call.operation.outputs
    small = isinstance(gp, GaussianProcess) and size <= _MOST_FOR_JACOBIANS
    return Moments(*_apply(call, (mean, cov), keeps_jacobians=small))


def rollout(
    model: Model,
    mean: Any,
    cov: Any,
    controls: Any = None,
    *,
    policy: Model | None = None,
    parameters: Any = None,
    steps: int | None = None,
    differences: bool = True,
    noise: bool = True,
    model_error: ModelError = "persistent",
) -> Trajectory:
    """`gaussprop.rollout`, with reverse-mode derivatives by every array.

    `parameters` (..., P) take the place of `policy.parameters`.
    """
    call = Rollout(model, policy, steps, differences, noise, model_error)
    found = _apply(call, (mean, cov, controls, parameters), keeps_jacobians=False)
    return Trajectory(*found)._named(call.states)


def expected_cost(
    model: Model,
    cost: Model,
    mean: Any,
    cov: Any,
    controls: Any = None,
    *,
    policy: Model | None = None,
    parameters: Any = None,
    steps: int | None = None,
    terminal_cost: Model | None = None,
    differences: bool = True,
    noise: bool = True,
    model_error: ModelError = "persistent",
) -> jax.Array:
    """The `cost` of `gaussprop.expected_cost`, with first derivatives by every array.

    `parameters` (..., P) take the place of `policy.parameters`.
    """
    call = Rollout(model, policy, steps, differences, noise, model_error, cost, terminal_cost)
    return _apply(call, (mean, cov, controls, parameters), keeps_jacobians=True)[0]


class _Static(NamedTuple):
    """All that the primitive knows before it runs."""

    operation: Operation
    dtype: type[np.floating[Any]]
    """Of the results."""
    n_messages: int
    python_pieces: tuple[Core, ...]
    """The pieces themselves, in place of messages, if any of them calls Python."""
    keeps_jacobians: bool
    """Whether derivatives come from Jacobians that are computed along with the values."""
    moved: tuple[int, ...] = ()
    """If not empty, the results are tangents. These arguments' tangents follow the arguments."""

    def plus(self, word: str) -> "_Static":
        return self._replace(operation=self.operation.plus(word), moved=())


def _apply(call: Call, given: tuple[Any, ...], *, keeps_jacobians: bool) -> Any:
    if not all(each is None or _is_plain(each) for each in given):
        given = call.by_name(*given)
    arrays = [_array(each, name) for each, name in zip(given, ARGUMENTS, strict=False)]
    items = call.item_shapes(*map(_known_shape, arrays))
    wide = any(each is not None and each.dtype == np.float64 for each in arrays)
    in_python = any(piece.holds_custom for piece in call.pieces)
    messages = [] if in_python else list(map(_message_array, call.messages()))
    static = _Static(
        call.operation.plus(_PRECISIONS[arrays[1].dtype]),
        np.float64 if wide and jax.config.jax_enable_x64 else np.float32,
        len(messages),
        tuple(call.pieces) if in_python else (),
        keeps_jacobians,
    )
    return _run(static, tuple(map(len, items)), messages, list(map(_operand, arrays, items)))


def _message_array(message: Message) -> Any:
    """An array that is made under a mesh would belong to it, so only NumPy's serves there."""
    if not jax.sharding.get_abstract_mesh().empty:
        return np.frombuffer(message, np.uint8)
    if message.jax_array is None:
        with jax.ensure_compile_time_eval():
            message.jax_array = jax.device_put(np.array(message, np.uint8))
    return message.jax_array


def _is_plain(value: Any) -> bool:
    """Whether it is an array that cannot have names."""
    return not value.dtype.names if type(value) is np.ndarray else isinstance(value, jax.Array)


def _array(value: Any, name: str) -> Any:
    """An array of a floating type. It is one of NumPy's unless `value` holds one of JAX's."""
    if value is None and name in ARGUMENTS[2:]:
        return None
    if type(value) is np.ndarray and value.dtype in _PRECISIONS:
        return value
    if not isinstance(value, jax.Array):
        if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
            narrow = _PRECISIONS.get(getattr(value, "dtype", None)) in PRECISIONS[1:]
            return np.asarray(value) if narrow else real_array(value, name)
        value = jnp.asarray(value)
    if value.dtype.kind == "c":
        raise ValueError(f"{name} must be real, got complex numbers")
    return value if value.dtype in _PRECISIONS else value.astype(float)


def _known_shape(array: Any) -> Any:
    """A length that `jax.export` has left symbolic counts as one, which broadcasts with any."""
    return None if array is None else tuple([n if type(n) is int else 1 for n in array.shape])


def _operand(array: Any, item: Shape) -> Any:
    """An argument that was left out becomes empty, and controls (H,) become a column.

    Without `jax_enable_x64`, JAX would round a float64 array. It travels as pairs of uint32.
    """
    if array is None:
        return np.zeros(item, np.float32)
    array = array.reshape(item) if array.ndim < len(item) else array
    if jax.config.jax_enable_x64 or type(array) is not np.ndarray or array.dtype != np.float64:
        return array
    return np.ascontiguousarray(array).view(np.uint32)


def _shape(array: Any) -> Shape:
    """The shape of the numbers that an operand holds."""
    shape: Shape = array.shape
    return (*shape[:-1], shape[-1] // 2) if array.dtype == np.uint32 else shape


@partial(jax.jit, static_argnums=(0, 1))
def _run(static: _Static, ranks: tuple[int, ...], messages: Any, arrays: Any) -> Any:
    arrays = [each if each.dtype == np.uint32 else each.astype(static.dtype) for each in arrays]
    _finish_before_exit(static)
    return _primitive.bind(*messages, *_broadcast(arrays, ranks), static=static)


def _finish_before_exit(static: _Static) -> None:
    """A program that calls Python must not outlast it. At exit, JAX waits for any with effects."""
    if static.python_pieces:
        jax.debug.callback(lambda: None)


def _broadcast(arrays: Sequence[Any], ranks: Sequence[int]) -> list[Any]:
    """The arrays with the same batch axes, before `ranks` axes of their own.

    Adding a common zero also makes them sharded alike, and varying over the same axes of a
    `shard_map`. JAX transposes that into the sums that their gradients need.
    """
    own = [tuple(range(-rank, 0)) for rank in ranks]
    # XLA folds these into constants. `zeros_like` would lose the varying axes in some releases.
    zeros = [(a.sum(axes) > 0) & False for a, axes in zip(arrays, own, strict=True)]
    zero = reduce(jnp.logical_or, jnp.broadcast_arrays(*zeros))
    zeros = [jnp.expand_dims(zero, axes) for axes in own]
    return [
        jnp.expand_dims(a, range(z.ndim - a.ndim)) + z.astype(a.dtype)
        for a, z in zip(arrays, zeros, strict=True)
    ]


# The primitive.


def _result_types(*operands: Any, static: _Static) -> list[Any]:
    arrays = operands[static.n_messages :]
    shapes = static.operation.result_shapes(list(map(_shape, arrays)))
    retyped = {"dtype": np.dtype(static.dtype), "weak_type": False}
    if static.operation.has("vjp"):
        return [a.update(shape=shape, **retyped) for a, shape in zip(arrays, shapes, strict=False)]
    mean = arrays[0]
    sharding = NamedSharding(
        mean.sharding.mesh, PartitionSpec(*mean.sharding.spec[: mean.ndim - 1])
    )
    return [mean.update(shape=shape, sharding=sharding, **retyped) for shape in shapes]


def _map(operands: Sequence[Any], axes: Sequence[int | None], *, static: _Static) -> Any:
    """Under `vmap`, the mapped axis becomes the first batch axis."""
    fronted = [
        each[None] if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(operands, axes, strict=True)
    ]
    # Mapping a `cond` maps all that its branches use, and so repeats the messages.
    messages = [each[0] if len(each) else each.sum(0) for each in fronted[: static.n_messages]]
    arrays = fronted[static.n_messages :]
    ranks = [each.ndim - (arrays[0].ndim - 1) for each in arrays]
    results = _primitive.bind(*messages, *_broadcast(arrays, ranks), static=static)
    return results, [0] * len(results)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, static: _Static) -> Any:
    if static.moved or static.operation.has("jacobians") or static.operation.has("vjp"):
        raise NotImplementedError("gaussprop.jax has first derivatives only")
    tangents = tangents[static.n_messages :]
    moved = tuple(k for k, each in enumerate(tangents) if type(each) is not ad.Zero)
    operands_and_tangents = *operands, *(tangents[k] for k in moved)
    linear = static._replace(moved=moved)
    if static.keeps_jacobians:
        return _by_jacobians(*operands_and_tangents, static=linear)
    values = _primitive.bind(*operands, static=static)
    return values, _primitive.bind(*operands_and_tangents, static=linear)


def _by_jacobians(*operands: Any, static: _Static) -> tuple[Any, Any]:
    """The values, and their tangents as products with the Jacobians."""
    n = static.operation.n_arguments
    primals, tangents = operands[: static.n_messages + n], operands[static.n_messages + n :]
    results = _primitive.bind(*primals, static=static.plus("jacobians"))
    count, batch_rank = len(results) // (n + 1), primals[-n].ndim - 1
    values, jacobians = results[:count], results[count:]

    def product(value: Any, jacobian: Any, tangent: Any) -> Any:
        tangent = jnp.expand_dims(tangent, range(batch_rank, value.ndim))
        return (jacobian * tangent).sum(tuple(range(value.ndim, jacobian.ndim)))

    return values, [
        sum(
            product(v, jacobians[i * n + k], t) for k, t in zip(static.moved, tangents, strict=True)
        )
        for i, v in enumerate(values)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, static: _Static) -> list[Any]:
    """Tangents that the reverse mode asks for are never computed: one vjp takes their place."""
    primals = operands[: -len(static.moved)]
    cotangents = list(map(ad.instantiate_zeros, cotangents))
    _finish_before_exit(static)
    gradient = _primitive.bind(*primals, *cotangents, static=static.plus("vjp"))
    return [None] * len(primals) + [gradient[k] for k in static.moved]


def _lower(context: Any, *operands: Any, static: _Static) -> Any:
    if static.moved:
        if static.operation.has("rollout"):
            raise NotImplementedError(
                "gaussprop.jax.rollout has derivatives in reverse mode only: use grad or jacrev"
            )
        tangents = mlir.lower_fun(lambda *given: _by_jacobians(*given, static=static)[1])
        return tangents(context, *operands)
    if static.python_pieces:
        return mlir.lower_fun(partial(_call_back, static))(context, *operands)
    return jax.ffi.ffi_lowering(_primitive.name)(context, *operands, words=static.operation.words)


def _call_back(static: _Static, *arrays: Any) -> Any:
    """Only JAX itself may call Python from a compiled program, so a `CustomPiece` goes this way."""

    def run(*given: Any) -> list[Any]:
        numbers = [a.view(np.float64) if a.dtype == np.uint32 else a for a in map(np.array, given)]
        results = _core.hosts.run(static.operation.words, static.python_pieces, numbers)
        return [each.astype(static.dtype) for each in results]

    shapes = static.operation.result_shapes(list(map(_shape, arrays)))
    return jax.pure_callback(run, [jax.ShapeDtypeStruct(s, static.dtype) for s in shapes], *arrays)


_primitive = Primitive("gaussprop")
_primitive.multiple_results = True
_primitive.def_impl(partial(xla.apply_primitive, _primitive))
_primitive.def_abstract_eval(_result_types)
batching.primitive_batchers[_primitive] = _map
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
mlir.register_lowering(_primitive, _lower)
jax.ffi.register_ffi_target(_primitive.name, _core.hosts.xla_handler(), platform="cpu")
