"""Drop-in replacements for MATLAB routines, with their argument and axis order."""

from gaussprop.compat._gp import cache_info, clear_cache, gp0, gp0d, gp1, gp1d, gp2, gp2d, gpPo
from gaussprop.compat._switching import ssmVariationalDensity

__all__ = [
    "cache_info",
    "clear_cache",
    "gp0",
    "gp0d",
    "gp1",
    "gp1d",
    "gp2",
    "gp2d",
    "gpPo",
    "ssmVariationalDensity",
]
