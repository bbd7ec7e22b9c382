"""Gaussian-process models, and the exact moments of a Gaussian input pushed through them."""

from gaussprop.gp._model import GaussianProcess, Prediction, PredictionJacobians

__all__ = ["GaussianProcess", "Prediction", "PredictionJacobians"]
