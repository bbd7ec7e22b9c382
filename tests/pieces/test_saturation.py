"""The monotone saturation, against quadrature at 30 digits."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gaussprop
from gaussprop import pieces

GAIN = 3 * mpmath.sqrt(mpmath.pi) / 4


def true_covariance(mean, cov):
    """cov(erf(g x), erf(g y)), by conditioning y on x, whose mean of an erf is an erf."""
    with mpmath.workdps(30):
        (mx, my), (vx, vy), c = (
            map(mpmath.mpf, mean),
            map(mpmath.mpf, np.diag(cov)),
            float(cov[0, 1]),
        )
        sx = mpmath.sqrt(vx)

        def expected(m, v):
            return mpmath.erf(GAIN * m / mpmath.sqrt(1 + 2 * GAIN**2 * v))

        def integrand(z):
            first = expected(mx + sx * z, 0) - expected(mx, vx)
            second = expected(my + c / sx * z, vy - (c / sx) ** 2) - expected(my, vy)
            return mpmath.npdf(z) * first * second

        bends = [b + k / sx for b in (-mx / sx, -my * sx / c) for k in (-3, 0, 3)]
        return float(
            mpmath.quad(integrand, sorted({-12, -4, 0, 4, 12, *(b for b in bends if abs(b) < 12)}))
        )


@pytest.mark.parametrize("std", [1e-6, 0.3, 2, 1e3])
@pytest.mark.parametrize(
    ("mean", "rho"), [([0.3, -1.1], 0.6), ([2.0, 1.9], -0.99), ([0.7, 0.7], 1)]
)
def test_covariances_are_exact_from_narrow_inputs_to_wide(mean, rho, std):
    cov = float(std) ** 2 * np.array([[1, rho], [rho, 1]])
    found = pieces.Saturation([2.0, 3.0]).propagate(mean, cov).cov[0, 1]
    assert found == pytest.approx(6 * true_covariance(mean, cov), rel=1e-10, abs=0)


@given(st.floats(-1e6, 1e6), st.floats(0, 1e3), st.floats(0, 1e12))
def test_the_mean_never_falls_and_never_passes_the_limit(x, step, variance):
    low, high = pieces.Saturation(2.0).propagate([[x], [x + step]], [[variance]]).mean[:, 0]
    assert -2 <= low <= high <= 2


def test_a_learned_policy_pushes_the_right_way_far_past_its_limit():
    cart = gaussprop.Linear([[0, 0.1, 0.005], [0, 0, 0.1]], noise_std=0.01)
    cost = pieces.QuadraticCost([0, 0, 0], [1, 0.1, 0.01])
    start = pieces.Chain(pieces.LinearPolicy([0.0, 0.0]), pieces.Saturation(2.0))
    policy = gaussprop.optimise_policy(cart, cost, [0, 0], 0.1 * np.eye(2), start, 30).policy
    np.testing.assert_allclose(policy.predict([[2, 0], [-50, 0]]).mean, [[-2], [2]], atol=1e-3)


def test_a_pickle_of_the_released_saturation_is_periodic():
    load, (_, contents), _ = pieces.PeriodicSaturation(2.0).__reduce__()
    loaded = pickle.loads(pickle.dumps(load(pieces.Saturation, contents)))
    assert type(loaded) is pieces.PeriodicSaturation
    assert loaded.predict([1.5 * np.pi]).mean == pytest.approx(-2)
