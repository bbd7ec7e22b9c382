"""Carry uncertainty through learned models of dynamics."""

from gaussprop import compat
from gaussprop._config import __version__, get_config, show_config
from gaussprop._moments import Gradient, Jacobians, Moments
from gaussprop._warnings import ConvergenceWarning
from gaussprop.gp import GaussianProcess, Prediction, PredictionJacobians
from gaussprop.switching import Posterior, Simulation, SwitchingModel, hrf

__all__ = [
    "ConvergenceWarning",
    "GaussianProcess",
    "Gradient",
    "Jacobians",
    "Moments",
    "Posterior",
    "Prediction",
    "PredictionJacobians",
    "Simulation",
    "SwitchingModel",
    "__version__",
    "compat",
    "get_config",
    "hrf",
    "show_config",
]
