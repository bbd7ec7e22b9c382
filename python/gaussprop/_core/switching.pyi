from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop._arrays import FloatArray
from gaussprop._core import Record

_Posterior: TypeAlias = tuple[FloatArray, FloatArray, bool, int, float]

MAX_ITER: int
TOL: float

class Method:
    __members__: ClassVar[dict[str, Method]]

class Settings:
    def __init__(self, method: Method, max_iter: int, tol: float, /) -> None: ...

class Model:
    def __init__(
        self,
        means: ArrayLike,
        covs: ArrayLike,
        response: ArrayLike,
        noise_cov: ArrayLike,
        transition_logits: ArrayLike,
        stimulus_weights: ArrayLike | None,
        initial: ArrayLike | None,
        /,
    ) -> None: ...
    def to_record(self) -> Record: ...
    @staticmethod
    def from_record(record: Record, /) -> Model: ...
    def parameters(
        self,
    ) -> tuple[
        FloatArray, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray | None, FloatArray
    ]: ...
    def infer(
        self, y: ArrayLike, stimulus: ArrayLike | None, settings: Settings, /
    ) -> _Posterior: ...
    def infer_runs(
        self, runs: list[tuple[ArrayLike, ArrayLike | None]], settings: Settings, /
    ) -> list[_Posterior]: ...
    def simulate(
        self, n_frames: int, stimulus: ArrayLike | None, seed: int, /
    ) -> tuple[FloatArray, NDArray[np.intp], FloatArray]: ...

def hrf(tr: float, /) -> FloatArray: ...
def ssm_variational_density(
    params: dict[str, Any], data: dict[str, Any], literal: bool, /
) -> tuple[dict[str, FloatArray], bool]: ...
