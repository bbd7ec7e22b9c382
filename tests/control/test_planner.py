"""The planner on linear problems, where the answer is known, and its interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import gaussprop
from gaussprop import ChanceConstraints, Linear, Planner, pieces
from reference.regulator import random_system, riccati

# A cart on a line, as the change of (position, velocity) under a force.
CART = np.array([[0, 0.1, 0.005], [0, 0, 0.1]])
WEIGHTS = np.array([1, 0.1, 0.01])
cart, effort = Linear(CART), pieces.QuadraticCost(np.zeros(3), WEIGHTS)
KNOWN = np.zeros((2, 2))


def least_squares_plan(start, reference, lower, upper, rate_weight=0.0, previous=0.0):
    """The cart's best controls, by bounded least squares on the controls alone."""
    H = len(reference)

    def residuals(controls):
        state, rows = np.array(start, float), []
        for control, target in zip(controls, reference, strict=True):
            state = state + CART @ np.r_[state, control]
            rows.append(np.sqrt(WEIGHTS) * (np.r_[state, control] - target))
        return np.r_[np.ravel(rows), np.sqrt(rate_weight) * np.diff(controls, prepend=previous)]

    offset = residuals(np.zeros(H))
    matrix = np.transpose([residuals(unit) - offset for unit in np.eye(H)])
    found = lsq_linear(matrix, -offset, (lower, upper), method="bvls", tol=1e-14)
    return found.x, 2 * found.cost


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 7, 60, 500]),
    st.sampled_from([0.8, 1.0, 1.4]),
    st.sampled_from([1e20, 1e300, np.inf]),
)
def test_a_plan_is_riccatis_in_any_units(seed, horizon, radius, loose):
    rng = np.random.default_rng(seed)
    E, U = rng.integers(1, 8), rng.integers(1, 4)
    A, B = random_system(rng, E, U, radius)
    root, start = rng.standard_normal((E + U, E + U)), rng.standard_normal(E)
    weights = root @ root.T + 0.1 * np.eye(E + U)
    controls, gains, cost = riccati(A, B, weights, horizon, start)

    units, price = 10 ** rng.uniform(-6, 6, E + U), 10 ** rng.uniform(-6, 6)
    model = Linear(units[:E, None] * np.c_[A, B] / units)
    scaled = pieces.QuadraticCost(np.zeros(E + U), price * weights / np.outer(units, units))
    planner = Planner(model, scaled, horizon, -loose, loose, differences=False)
    plan = planner.step(start * units[:E], np.zeros((E, E)))
    assert plan.status == "converged"
    assert plan.cost / price == pytest.approx(cost, rel=1e-8)
    for found, expected in (
        (plan.controls / units[E:], controls),
        (plan.gains * units[:E] / units[E:, None], gains),
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7 * np.abs(expected).max())


def test_references_bounds_and_the_cost_of_rates_change_from_step_to_step():
    rng, planner = np.random.default_rng(0), Planner(cart, effort, 15, -9, 9, rate_weights=0.2)
    for _ in range(5):
        start, reference = rng.normal(size=2), rng.normal(size=(15, 3))
        lower, upper, previous = -rng.uniform(0, 1, 15), rng.uniform(0, 1, 15), rng.normal()
        plan = planner.step(start, KNOWN, reference, previous, lower=lower, upper=upper)
        controls, cost = least_squares_plan(start, reference, lower, upper, 0.2, previous)
        np.testing.assert_allclose(plan.controls[:, 0], controls, atol=1e-7)
        assert plan.cost == pytest.approx(cost, rel=1e-9)
        assert (plan.controls[:, 0] == lower).any() or (plan.controls[:, 0] == upper).any()
    # They hold for one call alone.
    controls, _ = least_squares_plan([1, 0], np.zeros((15, 3)), -9, 9, 0.2, plan.controls[0, 0])
    np.testing.assert_allclose(planner.step([1, 0], KNOWN).controls[:, 0], controls, atol=1e-7)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_last_row_of_a_reference_is_the_terminal_costs_target(order):
    def plan(target, reference):
        last = pieces.QuadraticCost(np.array(target)[order], np.array([50, 5])[order])
        costs = pieces.QuadraticCost([*target, 0], WEIGHTS)
        terminal = pieces.Chain(pieces.Select(2, order), last)
        return Planner(cart, costs, 9, -9, 9, terminal_cost=terminal).step([0, 0], KNOWN, reference)

    found, expected = plan([0, 0], [1, 0.2, 0]), plan([1, 0.2], None)
    np.testing.assert_allclose(found.controls, expected.controls, atol=1e-7)


def test_a_reference_replaces_the_target_at_the_end_of_a_chain():
    def plan(target, reference):
        cost = pieces.Chain(Linear([[2, 0, 0], [0, 0, 0.1]]), pieces.SaturatingCost(target))
        return Planner(cart, cost, 12, -3, 3).step([0, 0], 0.01 * np.eye(2), reference)

    found, expected = plan([0, 0], [1, 0]), plan([1, 0], None)
    assert found.converged
    np.testing.assert_allclose(found.controls, expected.controls, atol=1e-6)


def test_a_reference_and_rate_limits_go_by_name():
    named = cart.with_names(["x", "v", "force"], ["x", "v"])
    reference = pd.DataFrame({"force": 0.0, "v": 0.5, "x": np.linspace(0, 1, 8)})
    found = Planner(named, effort, 8, -2, 2, {"force": 0.3}).step([0, 0], KNOWN, reference)
    table = reference[["x", "v", "force"]].to_numpy()
    expected = Planner(cart, effort, 8, -2, 2, 0.3).step([0, 0], KNOWN, table)
    np.testing.assert_array_equal(found.controls, expected.controls)


def test_rates_hold_from_the_control_applied_last_and_before_a_later_bound():
    upper = np.r_[np.full(9, 2.0), -1]
    planner = Planner(cart, effort, 10, -2, upper, rate_limits=0.25)
    first = planner.step([-5, 0], KNOWN, previous_control=[0.0])
    np.testing.assert_allclose(first.controls[[0, 1, -2, -1], 0], [0.25, 0.5, -0.75, -1], atol=1e-7)
    assert np.abs(np.diff(first.controls[:, 0])).max() <= 0.25 + 1e-15
    assert planner.step([-5, 0], KNOWN).controls[0, 0] == pytest.approx(0.5)


def test_a_bound_that_the_rate_cannot_reach_holds_and_the_plan_says_so():
    plan = Planner(cart, effort, 5, -1, 1, 0.1).step([0, 0], KNOWN, previous_control=[3.0])
    assert plan.status == "infeasible"
    np.testing.assert_allclose(plan.controls[:2, 0], [1, 0.9], atol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_an_infeasible_problem_gives_the_least_violating_plan(unit):
    speed = ChanceConstraints([[0, unit]], 0.55 * unit)
    plan = Planner(cart, effort, 10, -1, 1, constraints=speed).step([-50, 1], KNOWN)
    assert plan.status == "infeasible"
    assert not plan.converged
    np.testing.assert_allclose(plan.controls[:5, 0], [-1, -1, -1, -1, -0.5], atol=1e-6)
    excess = [0.35, 0.25, 0.15, 0.05] + [0] * 6
    np.testing.assert_allclose(plan.excess[:, 0] / unit, excess, atol=1e-7)
    assert plan.violation == plan.excess.max()


def test_a_constraint_that_no_control_moves_leaves_the_rest_of_the_plan_alone():
    model = Linear([[0, 0.1, 0, 0.005], [0, 0, 0, 0.1], [0, 0, 0, 0]])
    cost = pieces.QuadraticCost(np.zeros(4), [1, 0.1, 0, 0.01])
    planner = Planner(model, cost, 10, -1, 1, constraints=ChanceConstraints([0, 0, 1], 1))
    plan = planner.step([0.3, 0, 2], np.zeros((3, 3)))
    assert (plan.status, plan.violation) == ("infeasible", 1)
    controls, _ = least_squares_plan([0.3, 0], np.zeros((10, 3)), -1, 1)
    np.testing.assert_allclose(plan.controls[:, 0], controls, atol=1e-6)


def test_constraints_come_in_lists_and_their_bounds_change_along_the_horizon():
    wall = np.r_[np.full(14, np.inf), np.full(6, 0.4)]
    limits = [ChanceConstraints([0, 1], 0.5), ChanceConstraints(Linear([1, 0]), wall)]
    planner = Planner(cart, effort, 20, -5, 5, constraints=limits)
    means = planner.step([0, 0], KNOWN, [2, 0, 0]).trajectory.means[1:]
    np.testing.assert_allclose([means[:, 1].max(), means[14:, 0].max()], [0.5, 0.4], atol=1e-8)
    assert means[:14, 0].max() > 0.41
    plan = planner.step([0, 0], KNOWN, [2, 0, 0], bounds=[0.1, np.inf])
    assert plan.trajectory.means[:, 1].max() == pytest.approx(0.1)


def test_a_penalty_makes_a_constraint_soft():
    # One step of x' = x + u, with the cost (x' - 1)^2 + 3 max(x', 0)^2.
    soft = ChanceConstraints([1], 0, penalty=3)
    planner = Planner(Linear([0, 1]), pieces.QuadraticCost([1]), 1, -9, 9, constraints=soft)
    plan = planner.step([0], [[0]])
    assert plan.status == "converged"
    np.testing.assert_allclose([plan.controls[0, 0], plan.violation, plan.cost], [0.25, 0.25, 0.75])


@pytest.mark.parametrize("start", [1e-5, 0, 100])
def test_a_linear_cost_reaches_its_bound(start):
    plan = Planner(Linear([[0, 1]]), Linear(1), 3, -5, 5).step([start], [[0]])
    assert plan.converged
    np.testing.assert_array_equal(plan.controls, -5)


def test_a_plan_at_its_target_has_converged_and_stays_there():
    planner = Planner(cart, pieces.QuadraticCost([1e3, 0, 0], WEIGHTS), 20, -1, 1)
    for _ in range(3):
        plan = planner.step([1e3, 0], KNOWN)
        assert plan.converged
        np.testing.assert_allclose(plan.controls, 0, atol=1e-9)


def test_a_terminal_cost_alone_or_no_cost_at_all_converges():
    nothing, goal = pieces.QuadraticCost([0, 0], 0), pieces.QuadraticCost([1, 0])
    plan = Planner(cart, nothing, 20, -5, 5, terminal_cost=goal).step([0, 0], KNOWN)
    assert plan.converged
    np.testing.assert_allclose(plan.trajectory.means[-1], [1, 0], atol=1e-6)
    # This matrix takes the controls too.
    forwards = ChanceConstraints([[0, -1, 0], [0, 1, 1]], [-0.1, 2])
    plan = Planner(cart, nothing, 20, -5, 5, constraints=forwards).step([0, 0], KNOWN)
    assert (plan.status, plan.violation) == ("converged", 0)


def test_a_control_that_is_fixed_or_does_nothing_is_harmless():
    model, state_cost = Linear(np.c_[CART, [0, 1], [0, 0]]), np.r_[WEIGHTS, 0, 0]
    planner = Planner(
        model, pieces.QuadraticCost(np.zeros(5), state_cost), 9, [-1, 0, -1], [1, 0, 1]
    )
    plan = planner.step([0.2, 0], KNOWN)
    assert plan.converged
    controls, _ = least_squares_plan([0.2, 0], np.zeros((9, 3)), -1, 1)
    np.testing.assert_allclose(plan.controls[:, :2], np.c_[controls, np.zeros(9)], atol=1e-6)


def test_a_plan_that_ran_away_does_not_spoil_the_next():
    planner = Planner(Linear([[0.3, 1]]), pieces.QuadraticCost([0, 0]), 150, -1, 1)
    assert planner.step([10], [[0]]).cost > 1e30
    controls, _, _ = riccati(np.array([[1.3]]), np.ones((1, 1)), np.eye(2), 150, np.array([0.5]))
    np.testing.assert_allclose(planner.step([0.5], [[0]]).controls, controls, atol=1e-7)


def test_a_refused_step_leaves_the_planner_as_it_was():
    features = pieces.Chain(pieces.AngleFeatures(3, [0]), pieces.QuadraticCost([0, 0, 0, 1]))
    failed, untouched = (Planner(cart, features, 10, -1, 1, 0.2, iterations=1) for _ in range(2))
    for planner in failed, untouched:
        planner.reset(np.linspace(-2, 2, 10))
        planner.step([1, 0], KNOWN)
    for arguments in ([np.nan, 0], KNOWN), ([1, 0], KNOWN, [np.nan] * 4), ([0, 1e200], KNOWN):
        with pytest.raises(ValueError, match=r"must be finite|diverged"):
            failed.step(*arguments)
    failed.tighten(np.ones((11, 2)), np.ones(10), np.eye(2))
    found, expected = (planner.step([0.9, 0], KNOWN) for planner in (failed, untouched))
    assert found.iterations == 1
    np.testing.assert_array_equal(found.controls, expected.controls)


def test_a_plan_prints_a_summary_and_one_pickled_with_six_fields_opens():
    plan = Planner(cart, effort, 5, -1, 1).step([2, 0], KNOWN)
    assert repr(plan).startswith("Plan(converged, horizon=5, first control=[-1.]")

    class Saved:
        def __reduce__(self):
            return gaussprop.Plan, tuple(plan[:6])

    assert pickle.loads(pickle.dumps(Saved())).cost == plan.cost


def planner(*arguments, **options):
    return Planner(cart, effort, 5, *(arguments or (-1, 1)), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: planner(terminal_cost=effort), "terminal_cost must"),
        (lambda: planner(1, -1), "lower must not exceed upper"),
        (lambda: planner(np.nan, 1), "must leave a finite control"),
        (lambda: planner(np.inf, np.inf), "must leave a finite control"),
        (lambda: planner(np.zeros(4), 1), "lower must .* 5 steps and 1 control"),
        (lambda: planner(rate_limits=-1), "rate_limits must be at least zero"),
        (lambda: planner(rate_weights=np.inf), "rate_weights must be"),
        (lambda: Planner(Linear(np.eye(3)), effort, 5, -1, 1), "at least one control"),
        (lambda: planner(constraints=ChanceConstraints([1, 0], 1, 1)), "probability must be"),
        (lambda: planner(constraints=ChanceConstraints([1, 0], np.nan)), "bounds must be finite"),
        (lambda: planner(constraints=ChanceConstraints(Linear(1), 1)), "must take the state"),
        (lambda: planner().step(np.zeros(3), KNOWN), r"mean must have shape \(2,\)"),
        (lambda: planner().step([0, 0], KNOWN, np.zeros((5, 2))), "reference must .* 3 targets"),
        (lambda: planner().step([0, 0], KNOWN, np.zeros((5, 1))), "reference must .* 3 targets"),
        (lambda: planner().step([0, 0], KNOWN, None, [np.nan]), "previous_control must be finite"),
        (lambda: planner().step([0, 0], KNOWN, lower=2), "lower must not exceed upper"),
        (lambda: planner().step([0, 0], KNOWN, bounds=1), "bounds .* no constraints"),
        (lambda: planner().reset(np.zeros((6, 2))), "controls must have shape"),
        (lambda: planner().tighten(np.zeros((5, 2)), np.zeros(5), KNOWN), "states must have shape"),
        (
            lambda: Planner(cart, Linear([1, 0]), 5, -1, 1).step([0, 0], KNOWN, [0, 0]),
            "a reference needs a cost with a target",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
