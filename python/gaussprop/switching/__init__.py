"""Hidden states that are seen through a slow response."""

from gaussprop.switching._hrf import hrf
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._results import Posterior, Simulation

__all__ = ["Posterior", "Simulation", "SwitchingModel", "hrf"]
