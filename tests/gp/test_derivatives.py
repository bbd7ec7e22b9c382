import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaussprop import GaussianProcess
from reference import gp as reference
from reference.gp_problems import problem, queries


def autodiff(outputs, mean, cov):
    """The six Jacobians, in the order of the library's."""
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)

    def moments(m, s):
        return reference.moments(outputs, m, (s + s.T) / 2, jax.numpy)

    # One direction at a time: JAX's batched linear algebra can deadlock on a small machine.
    along = jax.jit(lambda *at: jax.jvp(moments, at[:2], at[2:])[1])
    D = mean.shape[1]
    units = [(unit[:D], unit[D:].reshape(D, D)) for unit in np.eye(D + D * D)]
    slopes = [[along(m, s, *unit) for unit in units] for m, s in zip(mean, cov, strict=True)]
    for k in range(3):
        both = np.moveaxis([[slope[k] for slope in item] for item in slopes], 1, -1)
        yield both[..., :D]
        yield both[..., D:].reshape(*both.shape[:-1], D, D)


@pytest.mark.parametrize("size", [(30, 3, 2), (7, 1, 1), (21, 9, 2), (390, 2, 1)])
def test_jacobians_match_autodiff(size):
    arguments = problem(*size, snr=30.0 if size[0] < 100 else 5.0)
    mean, cov = queries(arguments[0], [0, 1e-4, 1e-2, 1.0, 100.0, 0.3])
    cov[-1] = np.outer(cov[-1, 0], cov[-1, 0])
    jacobians = GaussianProcess(*arguments).jacobians(mean, cov)
    expected = autodiff(reference.exact_posterior(*arguments), mean, cov)
    for ours, theirs in zip(jacobians[1:], expected, strict=True):
        assert ours.shape == theirs.shape
        for one, other in zip(ours, theirs, strict=True):
            assert np.abs(one - other).max() <= 1e-7 * np.abs(other).max()


@pytest.mark.parametrize(("shrink", "snr", "tolerance"), [(0.03, 30.0, 1e-6), (1.0, 1e3, 1e-4)])
def test_jacobians_match_finite_differences_where_the_textbook_formulas_fail(
    shrink, snr, tolerance
):
    inputs, targets, lengthscales, *scales = problem(80, 2, 2, snr)
    gp = GaussianProcess(inputs, targets, lengthscales * shrink, *scales)
    (mean,), (cov,) = queries(inputs, [1.0 if shrink < 1 else 1e-2])
    dm, ds = np.array([0.6, -0.8]), cov @ [[1.0, 0.5], [0.5, -1.0]] @ cov / np.trace(cov)
    step, jacobians = 1e-5, gp.jacobians(mean, cov)
    up, down = (gp.propagate(mean + h * dm, cov + h * ds) for h in (step, -step))
    for k in range(3):
        slope = jacobians[1 + 2 * k] @ dm + (jacobians[2 + 2 * k] * ds).sum((-2, -1))
        gap = (up[k] - down[k]) / (2 * step) - slope
        assert np.abs(gap).max() <= tolerance * np.abs(slope).max()


def test_inputs_that_nothing_depends_on_leave_the_jacobians_alone():
    # With this many inputs, the small matrices are worked one at a time rather than side by side.
    inputs, targets, lengthscales, *scales = problem(30, 3, 3)
    (mean,), (cov,) = queries(inputs, [0.1])
    few = GaussianProcess(inputs, targets, lengthscales, *scales).jacobians(mean, cov)
    idle = (0, 0), (0, 24)
    gp = GaussianProcess(np.pad(inputs, idle), targets, np.pad(lengthscales, idle, "edge"), *scales)
    many = gp.jacobians(np.pad(mean, idle[1]), np.pad(cov, idle[1]))
    for ours, theirs in zip(many[1:], few[1:], strict=True):
        np.testing.assert_allclose(ours[tuple(map(slice, theirs.shape))], theirs, atol=1e-10)


@given(
    n=st.integers(1, 40),
    D=st.integers(1, 6),
    E=st.integers(1, 4),
    share=st.sampled_from([0, 1e-3, 1, 1e3]),
    seed=st.integers(0, 10_000),
)
def test_the_vjp_is_the_product_with_the_jacobians(n, D, E, share, seed):
    gp = GaussianProcess(*problem(n, D, E, seed=seed))
    mean, cov = queries(gp.inputs, [share, 0.1], seed)
    rng, moments = np.random.default_rng(seed), gp.propagate(mean, cov)
    cotangents = [rng.standard_normal(moment.shape) for moment in moments]
    jacobians, gradient = gp.jacobians(mean, cov), gp.vjp(mean, cov, *cotangents)
    for item in range(2):
        for by, ours in enumerate(gradient[1:]):
            expected = sum(
                np.tensordot(weights[item], jacobians[1 + 2 * k + by][item], weights.ndim - 1)
                for k, weights in enumerate(cotangents)
            )
            np.testing.assert_allclose(ours[item], expected, atol=1e-9)
    for result in jacobians, gradient:
        for ours, plain in zip(result.moments, moments, strict=True):
            np.testing.assert_allclose(ours, plain, atol=1e-11)
    for by_cov in jacobians.mean_wrt_cov, jacobians.cov_wrt_cov, gradient.wrt_cov:
        np.testing.assert_array_equal(by_cov, by_cov.swapaxes(-1, -2))


def test_cotangents_broadcast_and_default_to_zero():
    gp = GaussianProcess(*problem(20, 3, 2))
    mean, cov = queries(gp.inputs, [0.1, 0.2])
    gradient = gp.vjp(mean, cov, cov_cotangent=np.eye(2))
    np.testing.assert_allclose(
        gradient.wrt_mean, np.einsum("biid->bd", gp.jacobians(mean, cov).cov_wrt_mean), atol=1e-12
    )
    with pytest.raises(ValueError, match=r"mean_cotangent must have shape \(2, 2\)"):
        gp.vjp(mean, cov, np.ones(3))


@pytest.mark.parametrize("points", [1, 41])
def test_the_slopes_of_predictions_match_finite_differences(points):
    gp = GaussianProcess(*problem(35, 5, 2))
    x = np.random.default_rng(0).standard_normal((points, 5))
    result, steps = gp.predict_jacobians(x), 1e-5 * np.eye(5)
    up, down = gp.predict(x[:, None] + steps), gp.predict(x[:, None] - steps)
    for k in range(2):
        np.testing.assert_array_equal(result[k], gp.predict(x)[k])
        np.testing.assert_allclose(
            result[2 + k], (up[k] - down[k]).swapaxes(1, 2) / 2e-5, atol=1e-8
        )
