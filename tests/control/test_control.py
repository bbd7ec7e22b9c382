import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from scipy.optimize import minimize
from scipy.stats import norm

import gaussprop
from gaussprop import ChanceConstraints, Linear, Planner, expected_cost, optimise_policy, pieces
from reference.loops import central_difference, symmetric_difference
from reference.loops_problems import Square, gaussian, gentle_gp

rng = np.random.default_rng(0)
model = gaussprop.Dynamics(gentle_gp(30, 6, 3), angles=[1], known=Linear(0.1 * np.eye(3, 5, 2)))
controls, (mean, cov) = rng.normal(size=(6, 2)), gaussian(3)
terminal = pieces.Chain(Linear([1, 2, 0]), Square())
COSTS = {
    "state": pieces.Chain(pieces.AngleFeatures(3, [1]), pieces.SaturatingCost(np.ones(4))),
    "state and controls": pieces.QuadraticCost(np.ones(5), np.eye(5) + 0.5),
}
POLICIES = {
    "linear": pieces.LinearPolicy(rng.normal(size=(2, 3)), 0.3),
    "rbf": pieces.Chain(
        pieces.AngleFeatures(3, [1]),
        pieces.RbfPolicy(rng.normal(size=(5, 4)), rng.normal(size=(5, 2)), 1.5),
        pieces.LinearPolicy(np.eye(2)),
        pieces.Saturation([1, 2]),
    ),
}
CLOSE = {"rtol": 1e-5, "atol": 1e-6}

# A cart on a line, as the change of (position, velocity) under a force.
CART = np.array([[0, 0.1, 0.005], [0, 0, 0.1]])
cart, effort = Linear(CART, noise_std=0.01), pieces.QuadraticCost(np.zeros(3), [1, 0.1, 0.01])


@pytest.mark.parametrize("options", [{}, {"model_error": "independent"}])
def test_the_cost_sums_the_expectations_along_the_rollout(options):
    states = gaussprop.rollout(model, mean, cov, controls, **options)
    each = COSTS["state"].propagate(*states).mean[1:].sum()
    last = terminal.propagate(*states).mean[-1, 0]
    found = expected_cost(
        model, COSTS["state"], mean, cov, controls, terminal_cost=terminal, **options
    )
    assert found.cost == pytest.approx(each + last, rel=1e-11)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("differences", [True, False])
@pytest.mark.parametrize("name", [None, *POLICIES])
def test_gradients_agree_with_finite_differences(cost, differences, name):
    policy = POLICIES.get(name)

    def run(m=mean, s=cov, u=None if policy else controls, policy=policy):
        options = {"terminal_cost": terminal, "differences": differences, "steps": 6}
        return expected_cost(model, COSTS[cost], m, s, u, policy=policy, **options)

    found = run()
    pairs = [
        (found.wrt_mean, central_difference(lambda m: run(m=m).cost, mean)),
        (found.wrt_cov, symmetric_difference(lambda s: run(s=s).cost, cov)),
        (found.wrt_controls, central_difference(lambda u: run(u=u).cost, controls))
        if policy is None
        else (
            found.wrt_parameters,
            central_difference(
                lambda p: run(policy=policy.with_parameters(p)).cost, policy.parameters
            ),
        ),
    ]
    for pair in pairs:
        np.testing.assert_allclose(*pair, **CLOSE)


def test_each_start_of_a_batch_gets_its_own_gradient():
    means, options = mean + rng.normal(size=(5, 3)), {"policy": POLICIES["rbf"], "steps": 6}
    batch = expected_cost(model, COSTS["state"], means, 0 * cov, **options)
    last = expected_cost(model, COSTS["state"], means[-1], 0 * cov, **options)
    np.testing.assert_equal([each[-1] for each in batch], list(last))


def test_policy_search_finds_the_linear_quadratic_regulator():
    A, B = np.eye(2) + CART[:, :2], CART[:, 2:]
    P = solve_discrete_are(A, B, np.diag([1, 0.1]), 0.01)
    gain = -np.linalg.solve(0.01 + B.T @ P @ B, B.T @ P @ A)
    start = pieces.LinearPolicy([0, 0])
    found = optimise_policy(cart, effort, [0, 0], np.eye(2), start, 80, noise=False, tol=1e-13)
    np.testing.assert_allclose(found.policy.matrix, gain, rtol=1e-4)
    assert found.converged
    assert np.all(np.diff(found.history) <= 0)
    assert found.cost == found.history[-1]


def test_policy_search_warns_when_it_runs_out():
    with pytest.warns(gaussprop.ConvergenceWarning):
        found = optimise_policy(model, COSTS["state"], mean, cov, POLICIES["rbf"], 6, max_iter=3)
    assert not found.converged
    again = expected_cost(model, COSTS["state"], mean, cov, policy=found.policy, steps=6)
    assert again.cost == found.cost < found.history[0]


@pytest.mark.parametrize(
    ("system", "cost", "start", "shape"),
    [
        (cart, effort, ([2, 0], np.eye(2)), (25, 1)),
        (model, COSTS["state and controls"], (mean, cov), (6, 2)),
    ],
)
def test_the_planner_reaches_scipys_bounded_optimum(system, cost, start, shape):
    def objective(u):
        found = expected_cost(system, cost, *start, u.reshape(shape), model_error="independent")
        return found.cost, found.wrt_controls.ravel()

    size = np.prod(shape)
    best = minimize(objective, np.zeros(size), jac=True, bounds=[(-1, 1.5)] * size, tol=1e-14)
    plan = Planner(system, cost, shape[0], -1, 1.5, iterations=300).step(*start)
    assert plan.converged
    assert plan.cost == pytest.approx(best.fun, rel=1e-8)
    assert -1 <= plan.controls.min() <= plan.controls.max() <= 1.5
    assert np.isin(plan.controls, [-1, 1.5]).any()
    expected = gaussprop.rollout(system, *start, plan.controls, model_error="independent")
    np.testing.assert_allclose(plan.trajectory.covs, expected.covs, atol=1e-12)


@pytest.mark.parametrize("loose", [1e4, 1e9, 1e20, 1e300])
@pytest.mark.parametrize("lower", [0, -1])
def test_bounds_that_stand_in_for_none_change_nothing(loose, lower):
    system = Linear([[0, 0.1, 0.005, 0.1], [0, 0, 0.1, 0]])
    cost, start = pieces.QuadraticCost(np.zeros(4), [1, 0.1, 0.01, 0.1]), ([-1, 0], np.eye(2))
    found, expected = (
        Planner(system, cost, 15, [lower * far, -0.2], [far, 0.2], iterations=500).step(*start)
        for far in (loose, 20)
    )
    assert found.cost == pytest.approx(expected.cost, rel=1e-7)
    np.testing.assert_allclose(found.controls, expected.controls, atol=1e-2)


class WrongGradient(Square):
    def moments_vjp(self, *arguments):
        return tuple(-part for part in super().moments_vjp(*arguments))


def test_a_search_that_a_wrong_gradient_stops_has_not_converged():
    problem = Linear([[0, 1]]), WrongGradient()
    assert not Planner(*problem, 5, -1, 1, iterations=500).step([1], [[0.01]]).converged
    with pytest.warns(gaussprop.ConvergenceWarning, match="did not fall along its gradient"):
        found = gaussprop.optimise_policy(*problem, [1], [[0.01]], pieces.LinearPolicy([[0]]), 5)
    assert not found.converged


@pytest.mark.parametrize("horizon", [10, 60, 120])
def test_a_plan_for_an_unstable_plant_converges_only_at_the_optimum(horizon):
    to_go = 0.0
    for _ in range(horizon):
        to_go = 1.3**2 * (to_go + 1) / (to_go + 2)
    cost = pieces.QuadraticCost([0, 0])
    plan = Planner(Linear([[0.3, 1]]), cost, horizon, -9, 9, iterations=3000).step([1], [[0]])
    assert plan.converged or horizon > 10
    assert plan.cost == pytest.approx(to_go, rel=1e-3) or not plan.converged


def test_a_linear_cost_near_zero_still_reaches_its_bound():
    plan = Planner(Linear([[0, 1]]), Linear(1), 3, -5, 5).step([1e-5], [[0]])
    np.testing.assert_array_equal(plan.controls, -5)


def test_warm_starts_let_a_small_budget_control_the_cart():
    planner, state = Planner(cart, effort, 20, -1, 1, iterations=4), np.array([2.0, 0])
    for _ in range(80):
        plan = planner.step(state, np.zeros((2, 2)))
        assert plan.iterations <= 4
        state = state + CART @ np.r_[state, plan.controls[0]]
    assert np.abs(state).max() < 0.01


def test_a_step_starts_from_the_last_plan_moved_on_even_after_a_failure():
    planner, guess = Planner(cart, effort, 4, -1, 1, iterations=1), [0.25, 0.5, 9, -0.5]
    planner.reset(guess)
    assert planner.step([1, 0], np.eye(2)).controls.ravel().tolist() == [0.25, 0.5, 1, -0.5]
    with pytest.raises(ValueError, match="mean must be finite"):
        planner.step([np.nan, 0], np.eye(2))
    assert planner.step([1, 0], np.eye(2)).controls.ravel().tolist() == [0.5, 1, -0.5, -0.5]


def test_chance_constraints_hold_at_their_probability():
    speed = ChanceConstraints([[0, -1]], 0.5, probability=0.9, penalty=1e4)
    start, gain = ([2, 0], 1e-3 * np.eye(2)), Linear(CART + np.diag([0, 0.01, 0])[:2], 0, 0.01)
    free = Planner(gain, effort, 20, -2, 2, iterations=500).step(*start)
    held = Planner(gain, effort, 20, -2, 2, iterations=500, constraints=speed).step(*start)
    means, covs = held.trajectory
    quantile = -means[:, 1] + norm.ppf(0.9) * np.sqrt(covs[:, 1, 1])
    assert free.trajectory.means[:, 1].min() < -1
    assert held.violation == pytest.approx(quantile.max() - 0.5, abs=1e-12)
    assert 0 < held.violation < 1e-3


def test_the_penalised_plan_is_a_minimum_where_controls_change_the_spread():
    limit, cost = ChanceConstraints([1, 0, 0], mean[0], 0.99, 5.0), COSTS["state and controls"]
    plan = Planner(model, cost, 6, -9, 9, iterations=500, constraints=limit).step(mean, cov)

    def total(u):
        means, covs = gaussprop.rollout(model, mean, cov, u, model_error="independent")
        excess = means[1:, 0] + norm.ppf(0.99) * np.sqrt(covs[1:, 0, 0]) - mean[0]
        found = expected_cost(model, cost, mean, cov, u, model_error="independent")
        return found.cost + 5 * np.sum(excess.clip(0) ** 2)

    assert plan.violation > 0.1
    assert plan.cost == pytest.approx(total(plan.controls))
    np.testing.assert_allclose(central_difference(total, plan.controls), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: expected_cost(model, cart, mean, cov, controls), "cost must have"),
        (lambda: Planner(cart, effort, 5, -1, 1, terminal_cost=effort), "terminal_cost must"),
        (lambda: Planner(cart, effort, 5, 1, -1), "lower must not exceed upper"),
        (lambda: Planner(cart, effort, 5, -np.inf, 1), "lower must be finite"),
        (lambda: Planner(Linear(np.eye(3)), effort, 5, -1, 1), "at least one control"),
        (lambda: Planner(cart, effort, 5, -1, 1).step(mean, cov), r"mean must have shape \(2,\)"),
        (lambda: Planner(cart, effort, 5, -1, 1).reset(controls), "controls must have shape"),
        (
            lambda: Planner(cart, effort, 5, -1, 1, constraints=ChanceConstraints([1, 0], 1, 1)),
            "probability must be",
        ),
        (lambda: optimise_policy(cart, effort, [0, 0], np.eye(2), Linear([1, 1]), 5), "must hold"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
