from collections.abc import Sequence
from typing import Any

from gaussprop._arrays import FloatArray

INDUCING_VARIANCE: float

def fit(
    model: object,
    logs: object,
    prior_mean: FloatArray,
    groups: Sequence[int],
    precisions: Sequence[float],
    first_learned: int,
    iterations: int,
    horizon: float,
    least_variance: float,
    folds: int,
    /,
) -> (
    tuple[FloatArray, dict[str, Any], FloatArray, list[float], float, FloatArray, FloatArray] | None
): ...
def fit_noise(model: object, logs: object, iterations: int, /) -> dict[str, Any]: ...
def forecast(
    model: object,
    logs: object,
    which: Sequence[int],
    origins: Sequence[int],
    lengths: Sequence[int],
    deviations: FloatArray | None,
    held_out_shifts: FloatArray | None,
    /,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray]: ...
