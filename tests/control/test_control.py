import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import gaussprop
from gaussprop import Linear, Planner, expected_cost, optimise_policy, pieces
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


class WrongGradient(Square):
    def moments_vjp(self, *arguments):
        return tuple(-part for part in super().moments_vjp(*arguments))


def test_a_search_that_a_wrong_gradient_stops_has_not_converged():
    problem = Linear([[0, 1]]), WrongGradient()
    assert Planner(*problem, 5, -1, 1).step([1], [[0.01]]).status == "stalled"
    with pytest.warns(gaussprop.ConvergenceWarning, match="did not fall along its gradient"):
        found = gaussprop.optimise_policy(*problem, [1], [[0.01]], pieces.LinearPolicy([[0]]), 5)
    assert not found.converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: expected_cost(model, cart, mean, cov, controls), "cost must have"),
        (lambda: optimise_policy(cart, effort, [0, 0], np.eye(2), Linear([1, 1]), 5), "must hold"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
