"""The MATLAB routines for moment propagation, by Deisenroth, Rasmussen, McHutchon and Hall.

All take an input N(m, s), with `m` of length D, and return `M` as a column if `m` is one.
"""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.compat._structs import field


class CacheInfo(NamedTuple):
    """The use of the cache of models that these routines share."""

    hits: int
    misses: int
    models: int
    bytes: int


def cache_info() -> CacheInfo:
    """How often a model was found in the cache, and what the cache holds now."""
    return CacheInfo(*_core.compat_gp.cache_info())


def clear_cache() -> None:
    """Free the cached models. Results never depend on the cache."""
    _core.compat_gp.clear_cache()


def gpPo(
    X: ArrayLike, input: ArrayLike, target: ArrayLike, m: ArrayLike, s: ArrayLike
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean M, the covariance S with noise, and V = cov(x, f).

    Args:
        X: The logs of D length scales, signal_std and noise_std, for each output in turn.
        input: n by D.
        target: n by E.
        m: The input's mean.
        s: Its covariance, D by D.
    """
    return _core.compat_gp.gpPo(X, input, target, m, s)


def gp0(gpmodel: Any, m: ArrayLike, s: ArrayLike) -> tuple[FloatArray, ...]:
    """The mean M, the covariance S without noise, and V = inv(s) cov(x, f).

    `gpmodel` has the fields `inputs` (n by D), `targets` (n by E), `hyp` (D + 2 by E, as logs) and
    optionally `nigp` (n by E, added to each point's noise variance).
    """
    return _pilco(0, False, gpmodel, m, s)


def gp0d(gpmodel: Any, m: ArrayLike, s: ArrayLike) -> tuple[FloatArray, ...]:
    """As `gp0`, followed by dMdm, dSdm, dVdm, dMds, dSds and dVds.

    Each derivative is a matrix of column-major outputs by column-major inputs.
    """
    return _pilco(0, True, gpmodel, m, s)


def gp1(gpmodel: Any, m: ArrayLike, s: ArrayLike) -> tuple[FloatArray, ...]:
    """As `gp0`, by FITC on `gpmodel.induce` (np by D by 1 or E) unless that is absent or empty."""
    return _pilco(1, False, gpmodel, m, s)


def gp1d(gpmodel: Any, m: ArrayLike, s: ArrayLike) -> tuple[FloatArray, ...]:
    """As `gp1`, followed by the derivatives of `gp0d`."""
    return _pilco(1, True, gpmodel, m, s)


def gp2(gpmodel: Any, m: ArrayLike, s: ArrayLike) -> tuple[FloatArray, ...]:
    """As `gp0`, for the posterior mean as a fixed function, with 1e-6 added to S's diagonal."""
    return _pilco(2, False, gpmodel, m, s)


def gp2d(gpmodel: Any, m: ArrayLike, s: ArrayLike) -> tuple[FloatArray, ...]:
    """As `gp2`, followed by the derivatives of `gp0d`, then those by the model.

    Those are dMdi, dSdi, dVdi (by `inputs`), dMdt, dSdt, dVdt (by `targets`) and dMdX, dSdX, dVdX
    (by `hyp`).
    """
    return _pilco(2, True, gpmodel, m, s)


def _pilco(
    routine: int, derivatives: bool, gpmodel: Any, m: ArrayLike, s: ArrayLike
) -> tuple[FloatArray, ...]:
    return _core.compat_gp.pilco(
        routine,
        derivatives,
        field(gpmodel, "inputs", "gpmodel"),
        field(gpmodel, "targets", "gpmodel"),
        field(gpmodel, "hyp", "gpmodel"),
        field(gpmodel, "nigp", "gpmodel", required=False),
        field(gpmodel, "induce", "gpmodel", required=False) if routine == 1 else None,
        m,
        s,
    )
