"""The models that PyTorch, JAX and CasADi may be given."""

from gaussprop import _core
from gaussprop.gp import GaussianProcess, OnlineGaussianProcess


def hosted_core(gp: GaussianProcess) -> "_core.gp.GaussianProcess":
    """The core's form of `gp`. It must be immutable, as a host may use it long after the call."""
    if not isinstance(gp, GaussianProcess):
        hint = ": pass its snapshot()" if isinstance(gp, OnlineGaussianProcess) else ""
        raise TypeError(f"gp must be a GaussianProcess, got {type(gp).__name__}{hint}")
    return gp._core
