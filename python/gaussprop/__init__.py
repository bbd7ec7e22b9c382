"""Carry uncertainty through learned models of dynamics."""

from gaussprop import compat
from gaussprop._config import __version__, get_config, show_config
from gaussprop._moments import Gradient, Jacobians, Moments
from gaussprop._storage import load
from gaussprop._warnings import ConvergenceWarning
from gaussprop.gp import (
    GaussianProcess,
    OnlineGaussianProcess,
    Prediction,
    PredictionJacobians,
    fit_gp,
    from_gpytorch,
    from_sklearn,
)
from gaussprop.switching import Posterior, Simulation, SwitchingModel, hrf

__all__ = [
    "ConvergenceWarning",
    "GaussianProcess",
    "Gradient",
    "Jacobians",
    "Moments",
    "OnlineGaussianProcess",
    "Posterior",
    "Prediction",
    "PredictionJacobians",
    "Simulation",
    "SwitchingModel",
    "__version__",
    "compat",
    "fit_gp",
    "from_gpytorch",
    "from_sklearn",
    "get_config",
    "hrf",
    "load",
    "show_config",
]
