"""Carry uncertainty through learned models of dynamics."""

from gaussprop._config import __version__, get_config, show_config
from gaussprop._warnings import ConvergenceWarning

__all__ = ["ConvergenceWarning", "__version__", "get_config", "show_config"]
