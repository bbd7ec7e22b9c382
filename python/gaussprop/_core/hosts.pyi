from collections.abc import Callable, Sequence

from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray

from .gp import GaussianProcess

def symmetric_part(cov: ArrayLike, single: bool, /) -> FloatArray: ...
def batch_shape(
    model: GaussianProcess, mean: Sequence[int], cov: Sequence[int], /
) -> tuple[int, ...]: ...
def xla_handler(noise: bool, /) -> object: ...
def xla_enrol(digest: bytes, model: GaussianProcess, /) -> object: ...
def casadi_bind(
    path: str, model: GaussianProcess, noise: bool, load: Callable[[], None], /
) -> None: ...
