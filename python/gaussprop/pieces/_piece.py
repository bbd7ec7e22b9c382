"""What all pieces share."""

from collections.abc import Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._core import Record
from gaussprop._moments import Gradient, Jacobians, Moments
from gaussprop._storage import Storable
from gaussprop.gp import GaussianProcess, OnlineGaussianProcess, Prediction

Self = TypeVar("Self", bound="Piece")
Value = TypeVar("Value")


class Piece(Storable):
    """A function of D inputs and E outputs that knows its moments at a Gaussian input.

    A piece goes wherever a `GaussianProcess` does, and the other way round. It is immutable, and
    threads may share it.
    """

    _core: "_core.pieces.Piece"

    def _build(self, kind: str, parts: Sequence["PieceLike"] = (), **arrays: ArrayLike) -> None:
        cores = [core_of(part, f"part {k}") for k, part in enumerate(parts)]
        self._core = _core.pieces.Piece(kind, arrays, cores)

    @property
    def n_inputs(self) -> int:
        """D."""
        return self._core.inputs

    @property
    def n_outputs(self) -> int:
        """E."""
        return self._core.outputs

    @property
    def parts(self) -> tuple[Any, ...]:
        """The pieces that it was made from."""
        return tuple(map(_wrap, self._core.parts))

    @property
    def parameters(self) -> FloatArray:
        """(P,): the parameters of the policies within, in order. Other pieces have none."""
        return self._core.parameters

    def with_parameters(self: Self, parameters: ArrayLike) -> Self:
        """The same piece with other `parameters`."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, _core=self._core.with_parameters(parameters))
        return changed

    def propagate(self, mean: ArrayLike, cov: ArrayLike, *, noise: bool = True) -> Moments:
        """The moments at N(mean, cov), as `GaussianProcess.propagate` gives them."""
        return Moments(*self._core.propagate(mean, cov, noise))

    def vjp(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        mean_cotangent: ArrayLike = 0.0,
        cov_cotangent: ArrayLike = 0.0,
        cross_cov_cotangent: ArrayLike = 0.0,
        *,
        noise: bool = True,
    ) -> Gradient:
        """As `propagate`, with the gradient of the sum of each moment times its cotangent."""
        moments, wrt_mean, wrt_cov = self._core.vjp(
            mean, cov, mean_cotangent, cov_cotangent, cross_cov_cotangent, noise
        )
        return Gradient(Moments(*moments), wrt_mean, wrt_cov)

    def jacobians(self, mean: ArrayLike, cov: ArrayLike, *, noise: bool = True) -> Jacobians:
        """As `propagate`, with each moment's derivatives. It takes a `vjp` for each entry."""
        moments = self.propagate(mean, cov, noise=noise)
        batch, D = moments.mean.shape[:-1], self.n_inputs
        derivatives = []
        for which, moment in enumerate(moments):
            wrt_mean, wrt_cov = np.empty((*moment.shape, D)), np.empty((*moment.shape, D, D))
            for entry in np.ndindex(moment.shape[len(batch) :]):
                cotangents = [np.zeros(each.shape[len(batch) :]) for each in moments]
                cotangents[which][entry] = 1
                at = (slice(None),) * len(batch) + entry
                _, wrt_mean[at], wrt_cov[at] = self.vjp(mean, cov, *cotangents)
            derivatives += [wrt_mean, wrt_cov]
        return Jacobians(moments, *derivatives)

    def predict(self, x: ArrayLike, *, noise: bool = True) -> Prediction:
        """The mean and variance at known points `x`, of shape (..., D)."""
        x, D = real_array(x, "x"), self.n_inputs
        if x.shape[-1:] != (D,):
            raise ValueError(f"x must have shape ({D},), after any batch axes, got {x.shape}")
        mean, cov, _ = self._core.propagate(x, np.zeros((D, D)), noise)
        return Prediction(mean, np.diagonal(cov, axis1=-2, axis2=-1).copy())

    def _to_record(self) -> Record:
        return self._core.to_record()

    def _restore(self, record: Record) -> None:
        self._core = _core.pieces.Piece.from_record(record)

    def __repr__(self) -> str:
        parts = ", ".join(map(repr, self.parts))
        return (
            f"{type(self).__name__}({parts or f'inputs={self.n_inputs}, outputs={self.n_outputs}'})"
        )


PieceLike: TypeAlias = Piece | GaussianProcess | OnlineGaussianProcess


class Stored(Generic[Value]):
    """A read-only attribute that shows the piece's array of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, piece: Piece | None, owner: type) -> Value:
        found: Any = self if piece is None else piece._core.array(self.name)
        return found  # type: ignore[no-any-return]

    def __set__(self, piece: Piece, value: Value) -> None:
        raise AttributeError(f"{self.name} is read-only, as a piece is immutable")


def core_of(piece: PieceLike, name: str) -> "_core.pieces.Piece":
    """The core's form of the argument `name`. An online model is taken as it now stands."""
    if isinstance(piece, OnlineGaussianProcess):
        piece = piece.snapshot()
    if isinstance(piece, GaussianProcess):
        return _core.pieces.Piece.of_process(piece._core)
    if not isinstance(piece, Piece):
        raise TypeError(
            f"{name} must be a GaussianProcess, a Linear or another piece, got "
            f"{type(piece).__name__}"
        )
    return piece._core


def _wrap(core: "_core.pieces.Piece") -> Any:
    if core.process is not None:
        return GaussianProcess._wrap(core.process)
    if core.custom is not None:
        return core.custom
    piece: Any = object.__new__(Storable._types[core.kind])
    piece._core = core
    return piece
