"""Learning a machine whose state is not measured."""

from gaussprop.dynamics.identification._identified import Forecast, IdentifiedModel
from gaussprop.dynamics.identification._identify import identify

__all__ = ["Forecast", "IdentifiedModel", "identify"]
