import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaussprop import _core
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
def test_the_likelihood_matches_the_reference_and_its_gradient_finite_differences(kind, ranges, n):
    n = min(n, 130) if kind == "exact" else n
    x, y, *_ = problem(n, 5, 1, snr=5)
    rng = np.random.default_rng(0)
    z = None if kind == "exact" else rng.standard_normal((11, 5))
    likelihood = _core.gp.Likelihood(x, y[:, 0], getattr(_core.gp.Kind, kind), *ranges)
    scales = np.array([2, 3, 1.5, 4, 2.5, 0.2])
    value, mean, signal, gradient, by_z = likelihood.evaluate(scales[:5], scales[5], z, 2)

    arguments = x, y - mean, scales[None, :5], np.array([signal]), signal * scales[5:]
    if z is None:
        assert_allclose(value, gp.log_likelihood(*arguments), rtol=1e-10)
    else:
        assert_allclose(value, gp_sparse.log_likelihood(*arguments, z, kind), rtol=1e-10)

    def slope(by_scales, change=0.0, step=1e-5):
        def at(h):
            moved = scales * np.exp(h * by_scales)
            return likelihood.evaluate(
                moved[:5], moved[5], None if z is None else z + h * change, 1
            )

        return (at(step)[0] - at(-step)[0]) / (2 * step)

    assert_allclose(gradient, [slope(unit) for unit in np.eye(6)], rtol=1e-6, atol=1e-6)
    if z is not None:
        change = rng.standard_normal(z.shape)
        assert_allclose((by_z * change).sum(), slope(0, change), rtol=1e-6)
