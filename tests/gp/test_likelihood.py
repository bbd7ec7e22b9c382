import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaussprop import GaussianProcess, _core
from reference import gp, gp_sparse
from reference.gp_problems import problem

OPEN = [-np.inf, np.inf], [0, np.inf], [0, np.inf]


@pytest.mark.parametrize("kind", ["exact", "variational", "fitc"])
@pytest.mark.parametrize(
    "ranges",
    [OPEN, ([1, 1], [2, 2], [0, np.inf]), (*OPEN[:2], [0.5, 0.5])],
    ids=["free", "fixed signal", "fixed noise"],
)
@pytest.mark.parametrize("n", [37, 1601])
@pytest.mark.parametrize("own_noise", [False, True])
def test_the_likelihood_matches_the_model_and_its_gradient_finite_differences(
    kind, ranges, n, own_noise
):
    n = min(n, 130) if kind == "exact" else n
    x, y, *_ = problem(n, 5, 1, snr=5)
    rng = np.random.default_rng(0)
    z = None if kind == "exact" else rng.standard_normal((11, 5))
    extra = rng.exponential(0.1, n) if own_noise else None
    likelihood = _core.gp.Likelihood(x, y[:, 0], extra, getattr(_core.gp.Kind, kind), *ranges)
    scales = np.array([2, 3, 1.5, 4, 2.5, 0.2, 1.3])

    def evaluate(at, inducing, threads=1):
        return likelihood.evaluate(at[:5], at[5], at[6], inducing, False, threads)

    value, mean, signal, _, _, gradient, by_z = evaluate(scales, z, 2)
    arguments = x, y - mean, scales[None, :5], np.array([signal]), signal * scales[5:6]
    if own_noise:
        options = {} if z is None else {"inducing_inputs": z, "approximation": kind}
        model = GaussianProcess(*arguments, extra_noise_var=extra[:, None], **options)
        assert_allclose(value, model.log_likelihood, rtol=1e-10)
    elif z is None:
        assert_allclose(value, gp.log_likelihood(*arguments), rtol=1e-10)
    else:
        assert_allclose(value, gp_sparse.log_likelihood(*arguments, z, kind), rtol=1e-10)

    def slope(by_scales, change=0.0, step=1e-5):
        def at(h):
            return evaluate(scales * np.exp(h * by_scales), None if z is None else z + h * change)

        return (at(step)[0] - at(-step)[0]) / (2 * step)

    # signal_std is a variable only with extra noise, and where its limits leave it free.
    free = 7 if own_noise and ranges[1] == OPEN[1] else 6
    expected = [slope(unit) for unit in np.eye(7)[:free]]
    assert_allclose(gradient[:free], expected, rtol=1e-6, atol=1e-6)
    if z is not None:
        change = rng.standard_normal(z.shape)
        assert_allclose((by_z * change).sum(), slope(0, change), rtol=1e-6)


@pytest.mark.parametrize("kind", ["exact", "variational", "fitc"])
def test_leave_one_out_residuals_are_those_of_a_model_without_the_row(kind):
    x, y, *_ = problem(30, 2, 1, snr=5)
    extra = np.linspace(0, 0.1, 30)
    z = None if kind == "exact" else x[:6] + 0.1
    likelihood = _core.gp.Likelihood(x, y[:, 0], extra, getattr(_core.gp.Kind, kind), *OPEN)
    _, mean, _, _, found, _, _ = likelihood.evaluate([1, 2], 0.2, 1.5, z, True, 1)
    options = {} if z is None else {"inducing_inputs": z, "approximation": kind}
    for row in 0, 11, 29:
        rest = np.arange(30) != row
        options |= {"prior_mean": mean, "extra_noise_var": extra[rest, None]}
        left_out = GaussianProcess(x[rest], y[rest], [1, 2], 1.5, 0.3, **options).predict(x[row])
        expected = y[row] - left_out.mean, left_out.variance + extra[row]
        assert_allclose(found[:, [row]], expected, rtol=1e-8)
