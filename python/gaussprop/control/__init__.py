"""Expected costs, policy search and model-predictive control."""

from gaussprop.control._cost import ExpectedCost, expected_cost
from gaussprop.control._planner import ChanceConstraints, Plan, Planner
from gaussprop.control._policy_search import PolicySearch, optimise_policy

__all__ = [
    "ChanceConstraints",
    "ExpectedCost",
    "Plan",
    "Planner",
    "PolicySearch",
    "expected_cost",
    "optimise_policy",
]
