"""Gaussian-process models, and the exact moments of a Gaussian input pushed through them."""

from gaussprop.gp._fit import fit_gp
from gaussprop.gp._gpytorch import from_gpytorch
from gaussprop.gp._model import GaussianProcess, Prediction, PredictionJacobians
from gaussprop.gp._online import OnlineGaussianProcess
from gaussprop.gp._sklearn import from_sklearn

__all__ = [
    "GaussianProcess",
    "OnlineGaussianProcess",
    "Prediction",
    "PredictionJacobians",
    "fit_gp",
    "from_gpytorch",
    "from_sklearn",
]
