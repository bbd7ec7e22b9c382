"""Carry uncertainty through learned models of dynamics."""

from gaussprop import compat, pieces
from gaussprop._config import __version__, get_config, show_config
from gaussprop._moments import Gradient, Jacobians, Moments
from gaussprop._storage import load
from gaussprop._warnings import ConvergenceWarning, HiddenStateWarning
from gaussprop.control import (
    ChanceConstraints,
    ExpectedCost,
    Plan,
    Planner,
    PolicySearch,
    expected_cost,
    optimise_policy,
)
from gaussprop.dynamics import (
    Dynamics,
    Filter,
    Forecast,
    IdentifiedModel,
    StateEstimates,
    Trajectory,
    filter_states,
    fit_dynamics,
    identify,
    plot_learning_curve,
    plot_trajectory,
    resample_log,
    rollout,
    sample_rollouts,
    smooth_states,
)
from gaussprop.gp import (
    GaussianProcess,
    OnlineGaussianProcess,
    Prediction,
    PredictionJacobians,
    fit_gp,
    from_gpytorch,
    from_sklearn,
)
from gaussprop.pieces import Linear
from gaussprop.switching import Posterior, Simulation, SwitchingModel, fit_switching, hrf

__all__ = [
    "ChanceConstraints",
    "ConvergenceWarning",
    "Dynamics",
    "ExpectedCost",
    "Filter",
    "Forecast",
    "GaussianProcess",
    "Gradient",
    "IdentifiedModel",
    "HiddenStateWarning",
    "Jacobians",
    "Linear",
    "Moments",
    "OnlineGaussianProcess",
    "Plan",
    "Planner",
    "PolicySearch",
    "Posterior",
    "Prediction",
    "PredictionJacobians",
    "Simulation",
    "StateEstimates",
    "SwitchingModel",
    "Trajectory",
    "__version__",
    "compat",
    "expected_cost",
    "filter_states",
    "fit_dynamics",
    "fit_gp",
    "fit_switching",
    "from_gpytorch",
    "from_sklearn",
    "get_config",
    "hrf",
    "identify",
    "load",
    "optimise_policy",
    "pieces",
    "plot_learning_curve",
    "plot_trajectory",
    "resample_log",
    "rollout",
    "sample_rollouts",
    "show_config",
    "smooth_states",
]
