"""Every call that takes a covariance applies the same rule to it."""

import numpy as np
import pytest

import gaussprop
from gaussprop import Linear, pieces

rng = np.random.default_rng(0)
points, targets = rng.uniform(-2, 2, (20, 3)), 0.1 * rng.normal(size=(20, 3))


def calls_on(gp):
    mean, sensor = np.zeros(3), Linear(np.eye(3), noise_std=1)
    dynamics = gaussprop.Dynamics(gp, known=Linear(0.1 * np.eye(3)))
    cost = pieces.QuadraticCost(mean, 1)
    return {
        "process": lambda cov: gp.propagate(mean, cov),
        "chain": lambda cov: pieces.Chain(gp, sensor).vjp(mean, cov),
        "dynamics": lambda cov: dynamics.jacobians(mean, cov),
        "rollout": lambda cov: gaussprop.rollout(dynamics, mean, cov, steps=1),
        "particles": lambda cov: gaussprop.sample_rollouts(gp, mean, cov, steps=1, particles=1),
        "cost": lambda cov: gaussprop.expected_cost(gp, cost, mean, cov, steps=1),
        "filter": lambda cov: gaussprop.Filter(gp, sensor, mean, cov),
    }


def accepts(call, cov):
    try:
        call(cov)
    except ValueError as error:
        if "cov must be" not in str(error):
            raise
        return False
    return True


def spoiled(fault, size):
    return {
        "variance": np.diag([1.1, 1.1, -size]),
        "correlation": np.array([[1.1, 1.1 + size, 0], [1.1 + size, 1.1, 0], [0, 0, 1]]),
        "asymmetry": 1.1 * np.eye(3) + size * np.eye(3, k=1),
    }[fault]


@pytest.mark.parametrize("fault", ["variance", "correlation", "asymmetry"])
@pytest.mark.parametrize("units", [(1, 1, 1), (1e6, 1, 1e-6), (1e-7, 1e-7, 1e5)])
def test_every_call_gives_one_verdict_in_any_units(fault, units):
    calls = calls_on(
        gaussprop.GaussianProcess(points * units, targets * units, units, units, units)
    )
    if units == (1, 1, 1):
        calls["linear"] = lambda cov: Linear(np.eye(3)).propagate(np.zeros(3), cov)
    for size in 1e-16, 1e-12, 1e-9, 1e-7, 1e-3:
        cov = spoiled(fault, size) * np.outer(units, units)
        verdicts = {name: accepts(call, cov) for name, call in calls.items()}
        assert verdicts == dict.fromkeys(calls, size < 1e-8)


def test_an_accepted_negative_variance_goes_no_further():
    moments = Linear(np.eye(3)).propagate(np.zeros(3), spoiled("variance", 1e-9))
    assert moments.cov[2, 2] == 0


@pytest.mark.parametrize("composed", [False, True])
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_a_covariance_gets_the_tolerance_of_its_precision(composed, precision):
    torch = pytest.importorskip("torch")
    import gaussprop.torch

    gp = gaussprop.GaussianProcess(points, targets, 1, 1, 0.1)
    model = pieces.Chain(Linear(np.eye(3)), gp) if composed else gp

    def propagate(cov):
        rounded = torch.tensor(cov).to(getattr(torch, precision))
        return gaussprop.torch.propagate(model, np.zeros(3), rounded).cov.double()

    for rank in 1, 2:
        root = rng.normal(size=(300, 3, rank)) * 10 ** rng.uniform(-4, 0, (300, 3, 1))
        cov = root @ root.swapaxes(1, 2)
        np.testing.assert_allclose(propagate(cov), gp.propagate(np.zeros(3), cov).cov, atol=0.02)
    for cov in spoiled("variance", 0.05), spoiled("correlation", 0.3):
        assert not accepts(propagate, cov)
