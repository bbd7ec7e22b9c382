from collections.abc import Sequence
from typing import ClassVar, Protocol, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray
from gaussprop._core import ColumnNames, Record

from .pieces import Piece

_Moments: TypeAlias = tuple[FloatArray, FloatArray, FloatArray]
_Self = TypeVar("_Self")

class Kind:
    exact: ClassVar[Kind]
    mean_only: ClassVar[Kind]
    variational: ClassVar[Kind]
    fitc: ClassVar[Kind]
    name: str

class Propagating(Protocol):
    @property
    def names(self) -> ColumnNames: ...
    def with_names(self: _Self, names: ColumnNames, /) -> _Self: ...
    def propagate(self, mean: ArrayLike, cov: ArrayLike, noise: bool, /) -> _Moments: ...
    def vjp(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        mean_cotangent: ArrayLike,
        cov_cotangent: ArrayLike,
        cross_cov_cotangent: ArrayLike,
        noise: bool,
        /,
    ) -> tuple[_Moments, FloatArray, FloatArray]: ...
    def jacobians(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        noise: bool,
        /,
    ) -> tuple[
        _Moments, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray
    ]: ...
    def batch_shape(self, mean: Sequence[int], cov: Sequence[int], /) -> tuple[int, ...]: ...

class GaussianProcess(Propagating):
    piece: Piece
    kind: Kind
    inputs: FloatArray
    targets: FloatArray
    lengthscales: FloatArray
    signal_std: FloatArray
    noise_std: FloatArray
    prior_mean: FloatArray
    extra_noise_var: FloatArray | None
    inducing_inputs: FloatArray | None
    inducing_noise_var: FloatArray | None
    log_likelihood: FloatArray
    def __init__(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        lengthscales: ArrayLike,
        signal_std: ArrayLike,
        noise_std: ArrayLike,
        prior_mean: ArrayLike,
        extra_noise_var: ArrayLike | None,
        inducing_inputs: ArrayLike | None,
        inducing_noise_var: ArrayLike | None,
        kind: Kind,
        /,
    ) -> None: ...
    def kernel_expansion(self) -> tuple[FloatArray, FloatArray]: ...
    def predict(self, x: ArrayLike, noise: bool, slopes: bool, /) -> tuple[FloatArray, ...]: ...
    def to_record(self) -> Record: ...
    @staticmethod
    def from_record(record: Record, /) -> GaussianProcess: ...

class Likelihood:
    def __init__(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        extra_noise_var: ArrayLike | None,
        kind: Kind,
        /,
        *ranges: Sequence[float],
    ) -> None: ...
    def evaluate(
        self,
        lengthscales: ArrayLike,
        noise_ratio: float,
        signal_std: float,
        inducing: ArrayLike | None,
        leave_one_out: bool,
        threads: int,
        /,
    ) -> tuple[float, float, float, float, FloatArray | None, FloatArray, FloatArray]: ...

OUTLIER_NOISE: float

def check_data(inputs: ArrayLike, targets: ArrayLike, /) -> tuple[int, int, int]: ...
def checked_inducing_inputs(inducing: ArrayLike, D: int, E: int, /) -> FloatArray: ...
def points_per_output(model: GaussianProcess, /) -> list[int]: ...
def require_exact_memory(points: int, outputs: int, threads: int, /) -> None: ...
def require_sparse_memory(inducing: int, outputs: int, threads: int, /) -> None: ...
