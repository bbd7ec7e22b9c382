"""Expected costs, policy search and model-predictive control."""

import sys

from gaussprop.control._cost import ExpectedCost, expected_cost
from gaussprop.control._planner import ChanceConstraints, Plan, Planner, Tightening
from gaussprop.control._policy_search import PolicySearch, optimise_policy

__all__ = [
    "ChanceConstraints",
    "ExpectedCost",
    "Plan",
    "Planner",
    "PolicySearch",
    "Tightening",
    "expected_cost",
    "optimise_policy",
]

# A pickle names the module of each class, and saved results may name these under `dynamics`.
for _module in "_cost", "_planner", "_policy_search":
    sys.modules[f"gaussprop.dynamics.{_module}"] = sys.modules[f"{__name__}.{_module}"]
