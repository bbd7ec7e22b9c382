"""The canonical haemodynamic response."""

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop.switching._arguments import real_number


def hrf(tr: float) -> FloatArray:
    """The canonical haemodynamic response at 0, `tr`, 2 `tr`, ... up to 32 seconds.

    It is the gamma density of shape 6 less a sixth of that of shape 16 (Friston et al., 1998),
    scaled to sum to one. `tr` is in seconds, and at most 10.
    """
    return _core.switching.hrf(real_number(tr, "tr"))
