"""Pieces that users write."""

import copy
import copyreg
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._integers import integer
from gaussprop._names import Names
from gaussprop.pieces._piece import Piece
from gaussprop.pieces._wiring import Core, named

Self = TypeVar("Self", bound="CustomPiece")


class CustomPiece(Piece):
    """The base of a piece written in Python.

    A subclass passes its sizes to this constructor, and defines `moments`, and `moments_vjp` if it
    is to be differentiated. Loops call these from the caller's thread.
    """

    _column_names: tuple[Names, Names] = (), ()

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        self._sizes = integer(n_inputs, "n_inputs", 1), integer(n_outputs, "n_outputs", 1)

    @abstractmethod
    def moments(
        self, mean: FloatArray, cov: FloatArray, noise: bool
    ) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
        """The mean (E,), covariance (E, E) and expected slope (D, E) at one Gaussian input.

        The slope is E[df_e / dx_d], so that cov(x, f) is `cov @ slope`. `cov` may be singular.
        """

    def moments_vjp(
        self,
        mean: FloatArray,
        cov: FloatArray,
        mean_cotangent: FloatArray,
        cov_cotangent: FloatArray,
        slope_cotangent: FloatArray,
    ) -> tuple[ArrayLike, ArrayLike]:
        """The gradient by `mean` and by `cov` of the sum of each moment times its cotangent."""
        raise NotImplementedError(f"{type(self).__name__} needs moments_vjp to be differentiated")

    # Made on demand: the core refers to this object, and Python could not collect the cycle.
    @property
    def _core(self) -> "_core.pieces.Piece":  # type: ignore[override]
        core = _core.pieces.Piece.of_custom(self, *self._sizes)
        return named(core, *self._column_names) if any(self._column_names) else core

    def _with_core(self: Self, core: Core) -> Self:
        changed = copy.copy(self)
        changed._column_names = tuple(core.names.inputs), tuple(core.names.outputs)
        return changed

    def _forward(
        self, mean: FloatArray, cov: FloatArray, noise: bool, D: int, E: int
    ) -> tuple[FloatArray, ...]:
        shapes = {"mean": (E,), "cov": (E, E), "slope": (D, E)}
        return self._checked("moments", self.moments(mean, cov, noise), shapes)

    def _backward(
        self, mean: FloatArray, cov: FloatArray, *cotangents: FloatArray
    ) -> tuple[FloatArray, ...]:
        shapes = {"gradient by mean": mean.shape, "gradient by cov": cov.shape}
        return self._checked("moments_vjp", self.moments_vjp(mean, cov, *cotangents), shapes)

    def _checked(
        self, method: str, results: Sequence[ArrayLike], shapes: dict[str, Any]
    ) -> tuple[FloatArray, ...]:
        source = f"{type(self).__name__}.{method}"
        if not isinstance(results, Sequence) or len(results) != len(shapes):
            raise TypeError(f"{source} must return a tuple of its {', '.join(shapes)}")
        arrays = tuple(map(real_array, results, shapes))
        for array, (name, shape) in zip(arrays, shapes.items(), strict=True):
            if array.shape != shape:
                raise ValueError(f"{source} must give a {name} of shape {shape}, got {array.shape}")
        return arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__dict__  # type: ignore[attr-defined]
