from typing import ClassVar, TypeAlias

from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray

_Moments: TypeAlias = tuple[FloatArray, FloatArray, FloatArray]

class Kind:
    exact: ClassVar[Kind]
    mean_only: ClassVar[Kind]
    variational: ClassVar[Kind]
    fitc: ClassVar[Kind]
    name: str

class GaussianProcess:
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
    def propagate(self, mean: ArrayLike, cov: ArrayLike, noise: bool, /) -> _Moments: ...
    def jacobians(
        self, mean: ArrayLike, cov: ArrayLike, noise: bool, /
    ) -> tuple[
        _Moments, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray
    ]: ...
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
    def predict(self, x: ArrayLike, noise: bool, slopes: bool, /) -> tuple[FloatArray, ...]: ...
