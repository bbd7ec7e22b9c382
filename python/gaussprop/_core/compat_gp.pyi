from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray

def gpPo(
    X: ArrayLike, input: ArrayLike, target: ArrayLike, m: ArrayLike, s: ArrayLike, /
) -> tuple[FloatArray, FloatArray, FloatArray]: ...
def pilco(
    routine: int,
    derivatives: bool,
    inputs: ArrayLike,
    targets: ArrayLike,
    hyp: ArrayLike,
    nigp: ArrayLike | None,
    induce: ArrayLike | None,
    m: ArrayLike,
    s: ArrayLike,
    /,
) -> tuple[FloatArray, ...]: ...
def cache_info() -> tuple[int, int, int, int]: ...
def clear_cache() -> None: ...
