"""Every call that takes a covariance applies the same rule to it."""

import numpy as np
import pytest

import gaussprop
from gaussprop import Linear, _core, pieces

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


def rounded(values, precision):
    if precision == "bfloat16":
        fraction, exponent = np.frexp(values)
        return np.ldexp(np.round(fraction * 256) / 256, exponent)
    return values.astype(precision).astype(float)


gp = gaussprop.GaussianProcess(points, targets, 1, 1, 0.1)


@pytest.mark.parametrize("model", [gp, pieces.Chain(Linear(np.eye(3)), gp)])
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_a_covariance_gets_the_tolerance_of_its_precision(model, precision):
    tolerance = _core.CovarianceTolerance(getattr(_core.Precision, precision), False, 0.0)

    def propagate(cov):
        return model._core.propagate(np.zeros(3), rounded(cov, precision), True, tolerance)[1]

    for rank in 1, 2:
        root = rng.normal(size=(300, 3, rank)) * 10 ** rng.uniform(-4, 0, (300, 3, 1))
        cov = root @ root.swapaxes(1, 2)
        np.testing.assert_allclose(propagate(cov), gp.propagate(np.zeros(3), cov).cov, atol=0.02)
    for cov in spoiled("variance", 0.05), spoiled("correlation", 0.3), spoiled("asymmetry", 0.3):
        assert not accepts(propagate, cov)


@pytest.mark.parametrize("model", [gp, pieces.Chain(Linear(np.eye(3)), gp)])
def test_a_solver_may_pass_an_asymmetric_matrix_and_relax_its_bounds(model):
    tolerance = _core.CovarianceTolerance(_core.Precision.float64, True, 1e-6)
    cov = np.array([[0.1, 0.04, 0], [0, 0.1, 0], [0, 0, -1e-7]])
    found = model._core.propagate(np.zeros(3), cov, True, tolerance)[1]
    np.testing.assert_allclose(found, gp.propagate(np.zeros(3), (cov + cov.T).clip(0) / 2).cov)
