from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop._arrays import FloatArray
from gaussprop._core import Record

_Labels: TypeAlias = NDArray[np.intp]
_Optional: TypeAlias = FloatArray | None
_Posterior: TypeAlias = tuple[
    FloatArray, FloatArray, bool, int, float | None, _Optional, _Optional, _Labels
]
_Runs: TypeAlias = Sequence[tuple[ArrayLike, ArrayLike | None]]

MAX_ITER: int
MOST_STATES: int
MOST_NOISE_ORDER: int

class Method:
    __members__: ClassVar[dict[str, Method]]

class Settings:
    def __init__(
        self, method: Method, max_iter: int, tol: float | None, seed: int, threads: int, /
    ) -> None: ...

class Stream:
    lag: int
    frames: int
    def __init__(self, model: Model, lag: int | None, seed: int, /) -> None: ...
    def update(
        self, y: ArrayLike, stimulus: ArrayLike | None, /
    ) -> tuple[FloatArray, _Optional]: ...

class Model:
    def __init__(self, parameters: Sequence[ArrayLike | None], /) -> None: ...
    @staticmethod
    def from_record(record: Record, /) -> Model: ...
    def to_record(self) -> Record: ...
    def parameters(self) -> tuple[Any, ...]: ...
    def score(self, runs: _Runs, settings: Settings, n_paths: int, /) -> list[float]: ...
    def infer_runs(self, runs: _Runs, settings: Settings, /) -> list[_Posterior]: ...
    def simulate(
        self, n_frames: int, stimulus: ArrayLike | None, seed: int, /
    ) -> tuple[FloatArray, NDArray[np.intp], FloatArray]: ...

def hmm_statistics(
    means: FloatArray,
    covs: FloatArray,
    transitions: FloatArray,
    tables: _Labels,
    frames: _Labels,
    points: FloatArray,
    weights: FloatArray,
    labels: _Labels,
    /,
) -> tuple[float, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray]: ...
def draw_paths(
    parameters: Sequence[ArrayLike | None],
    y: FloatArray,
    stimulus: _Optional,
    start: _Labels,
    sweeps: int,
    seed: int,
    /,
) -> NDArray[np.intc]: ...
def check_run(
    y: FloatArray,
    stimulus: _Optional,
    features: int,
    stimuli: int,
    may_be_unknown: bool,
    name: str,
    suffix: str,
    /,
) -> None: ...
def hrf(tr: float, /) -> FloatArray: ...
def ssm_variational_density(
    params: dict[str, Any], data: dict[str, Any], literal: bool, /
) -> tuple[dict[str, FloatArray], bool]: ...
