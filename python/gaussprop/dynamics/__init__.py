"""Prediction, filtering and control over many steps."""

from gaussprop.dynamics._cost import ExpectedCost, expected_cost
from gaussprop.dynamics._filter import Filter, StateEstimates, filter_states, smooth_states
from gaussprop.dynamics._logs import resample_log
from gaussprop.dynamics._model import Dynamics, fit_dynamics
from gaussprop.dynamics._planner import ChanceConstraints, Plan, Planner
from gaussprop.dynamics._plots import plot_learning_curve, plot_trajectory
from gaussprop.dynamics._policy_search import PolicySearch, optimise_policy
from gaussprop.dynamics._rollout import Trajectory, rollout, sample_rollouts

__all__ = [
    "ChanceConstraints",
    "Dynamics",
    "ExpectedCost",
    "Filter",
    "Plan",
    "Planner",
    "PolicySearch",
    "StateEstimates",
    "Trajectory",
    "expected_cost",
    "filter_states",
    "fit_dynamics",
    "optimise_policy",
    "plot_learning_curve",
    "plot_trajectory",
    "resample_log",
    "rollout",
    "sample_rollouts",
    "smooth_states",
]
