import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from gaussprop.gp import GaussianProcess
from reference import gp, gp_sparse
from reference.gp_problems import errors, problem, queries

both = pytest.mark.parametrize("approximation", ["variational", "fitc"])


def inducing_points(shape):
    return 1.3 * np.random.default_rng(5).standard_normal(shape)


@both
@pytest.mark.parametrize(("n", "shape"), [(1700, (13, 3)), (60, (2, 17, 3)), (5, (9, 3))])
def test_sparse_models_match_the_textbook_formulas(approximation, n, shape):
    arguments, z = problem(n, 3, 2, snr=10), inducing_points(shape)
    extra = 0.01 * np.random.default_rng(0).random((n, 2))
    model = GaussianProcess(
        *arguments, inducing_inputs=z, approximation=approximation, extra_noise_var=extra
    )
    outputs = gp_sparse.sparse_posterior(*arguments, z, approximation, extra=extra)
    assert_allclose(
        model.log_likelihood,
        gp_sparse.log_likelihood(*arguments, z, approximation, extra=extra),
        rtol=1e-9,
    )
    means, covs = queries(arguments[0], [1e-3, 0.1, 3])
    assert_allclose(model.predict(means, noise=False), gp.predict(outputs, means), atol=1e-9)
    for m, s in zip(means, covs, strict=True):
        found = model.propagate(m, s, noise=False)
        assert errors(found, gp.moments(outputs, m, s), s, arguments[3]).max() < 1e-7


@both
def test_inducing_points_on_the_data_give_the_exact_model(approximation):
    arguments = problem(20, 3, 2)
    exact = GaussianProcess(*arguments)
    sparse = GaussianProcess(
        *arguments, inducing_inputs=arguments[0], approximation=approximation, inducing_noise_var=0
    )
    m, s = queries(arguments[0], [0, 0.1])
    assert errors(sparse.propagate(m, s), exact.propagate(m, s), s, arguments[3]).max() < 1e-9
    assert_allclose(sparse.log_likelihood, exact.log_likelihood, rtol=1e-9)


@both
def test_sparse_jacobians_match_autodiff_of_the_reference(approximation):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    arguments, z = problem(120, 3, 2), inducing_points((2, 19, 3))
    model = GaussianProcess(*arguments, inducing_inputs=z, approximation=approximation)
    outputs = gp_sparse.sparse_posterior(*arguments, z, approximation)
    differentiate = jax.jit(
        jax.jacfwd(lambda m, s: gp.moments(outputs, m, (s + s.T) / 2, jax.numpy), (0, 1))
    )
    for m, s in zip(*queries(arguments[0], [0, 0.01, 1]), strict=True):
        expected = [np.asarray(part) for pair in differentiate(m, s) for part in pair]
        for found, truth in zip(model.jacobians(m, s)[1:], expected, strict=True):
            assert_allclose(found, truth, rtol=0, atol=1e-7 * np.abs(truth).max() + 1e-300)


def precise_variance(x, y, z, noise_std, approximation, gaussians):
    """var f(x) for one input and a unit length scale and signal, to 50 digits."""
    with mpmath.workdps(50):
        x, y, z = (mpmath.matrix(values.tolist()) for values in (x, y, z))
        K_uu, K_uf = (
            mpmath.matrix([[mpmath.exp(-((a - b) ** 2) / 2) for b in other] for a in z])
            for other in (z, x)
        )
        K_uu += mpmath.mpf(1e-8) * mpmath.eye(len(z))
        prior, scaled = K_uu**-1, K_uf.copy()
        for i in range(len(x)):
            k = K_uf[:, i]
            unexplained = 1 - (k.T * prior * k)[0] if approximation == "fitc" else 0
            scaled[:, i] = k / (mpmath.mpf(noise_std) ** 2 + unexplained)
        posterior = (K_uu + scaled * K_uf.T) ** -1
        beta = posterior * (scaled * y)
        weights = beta * beta.T - prior + posterior
        for m, s in (map(mpmath.mpf, pair) for pair in gaussians):
            mean = sum(
                b * mpmath.exp(-((a - m) ** 2) / (2 + 2 * s)) for a, b in zip(z, beta, strict=True)
            )
            second = sum(
                weights[i, j]
                * mpmath.exp(-((a - b) ** 2) / 4 - ((a + b) / 2 - m) ** 2 / (1 + 2 * s))
                for i, a in enumerate(z)
                for j, b in enumerate(z)
            )
            yield float(1 + second / mpmath.sqrt(1 + 2 * s) - mean**2 / (1 + s))


@both
@pytest.mark.parametrize("noise_std", [1e-2, 1e-4])
def test_crowded_inducing_points_keep_the_variance_accurate(approximation, noise_std):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(-2, 2, 100), rng.uniform(-2, 2, 20)
    y = np.sin(1.5 * x) + noise_std * rng.standard_normal(100)
    model = GaussianProcess(x, y, 1, 1, noise_std, inducing_inputs=z, approximation=approximation)
    gaussians = [(m, s) for m in (0.3, np.pi / 3) for s in (0, 1e-8, 1e-4, 1e-2, 1, 30)]
    expected = list(precise_variance(x, y, z, noise_std, approximation, gaussians))
    found = [model.propagate([m], [[s]], noise=False).cov[0, 0] for m, s in gaussians]
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("E", [1, 3])
def test_a_sparse_model_does_not_depend_on_the_thread_count(E):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 3))
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            model = GaussianProcess(x, np.sin(x[:, :E]), 2, 1, 0.1, inducing_inputs=x[:30])
            results.append(model.propagate(x[0], np.eye(3)).cov)
    assert_array_equal(*results)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inducing_inputs": np.zeros((4, 2))}, r"inducing_inputs must have shape \(m, 3\)"),
        ({"inducing_inputs": np.zeros((3, 4, 3))}, r"\(2, m, 3\).*got \(3, 4, 3\)"),
        ({"inducing_inputs": np.zeros((0, 3))}, "at least one point"),
        ({"inducing_inputs": np.full((4, 3), np.nan)}, "inducing_inputs must be finite"),
        ({"inducing_inputs": np.zeros((4, 3)), "inducing_noise_var": 0}, "singular.*use at least"),
        ({"inducing_inputs": np.eye(3), "inducing_noise_var": -1}, "zero or positive"),
        ({"inducing_inputs": np.eye(3), "approximation": "dtc"}, "approximation must be"),
        ({"inducing_noise_var": 1e-6}, "give inducing_inputs too"),
    ],
)
def test_bad_sparse_arguments_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        GaussianProcess(*problem(10, 3, 2), **keywords)
