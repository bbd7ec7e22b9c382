"""The MATLAB routine `ssmVariationalDensity`."""

import warnings
from typing import Any

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._warnings import ConvergenceWarning
from gaussprop.compat._structs import field

_PARAMS = ("H", "mu_z", "invSigma_z", "invSigma_eps", "omega", "W", "u")
_DATA = ("D", "L", "T", "K", "tol", "y", "s", "u_idx")
_OPTIONAL = ("u", "u_idx")


def ssmVariationalDensity(
    params: Any, data: Any, *, literal: bool = False
) -> dict[str, FloatArray]:
    """The mean-field posterior of a switching model, in the MATLAB routine's conventions.

    Both structs may be dicts, or as `scipy.io.loadmat` returns them. Axes of length one may be
    missing.

    Args:
        params: `H` (D, D, L), `mu_z` (D, K), `invSigma_z` (D, D, K), `invSigma_eps` (D, D),
            `omega` (S, K), `W` (S, K, K), and optionally `u` (T, S).
        data: The numbers `D`, `L`, `T`, `K` and `tol`, then `y` (T, D) and `s` (T, S). With `u`,
            also `u_idx`: the frames, counted from 1, at which `u` replaces `s`.
        literal: Give the original's numbers, to reproduce old results. They are wrong: its `q_x`
            does not depend on `y`.

    Returns:
        `q_x` (T, K) and its unnormalised logarithm `alpha`; the activity's mean in each state,
        `mu_qz` (D, K, T); and its covariance at the first frame, `Sigma_qz` (D, D, K), with the
        inverse `invSigma_qz`.
    """
    result, converged = _core.switching.ssm_variational_density(
        {name: field(params, name, "params", name not in _OPTIONAL) for name in _PARAMS},
        {name: field(data, name, "data", name not in _OPTIONAL) for name in _DATA},
        bool(literal),
    )
    if not converged:
        message = (
            f"the density did not converge in {_core.switching.MAX_ITER} sweeps: raise data.tol"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result
