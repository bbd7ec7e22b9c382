import gc
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussprop
from reference.gp_problems import problem, queries

ca = pytest.importorskip("casadi")
from gaussprop.casadi import propagate_function  # noqa: E402

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/casadi_mpc.py"))


def derivatives(function, derive):
    """Of a weighted sum of all moments, by the mean and the entries of a square root of cov."""
    x, rng = ca.MX.sym("x", 12), np.random.default_rng(0)
    root = ca.reshape(x[3:], 3, 3)
    total = sum(ca.dot(rng.normal(size=m.shape), m) for m in function(x[:3], root @ root.T))
    return ca.Function("derivatives", [x], [derive(total, x)])


def test_each_function_gives_its_own_models_values():
    sizes = [(20, 3, 2), (20, 3, 2), (1, 1, 1), (15, 2, 4)]
    models = [gaussprop.GaussianProcess(*problem(*s, seed=k)) for k, s in enumerate(sizes)]
    functions = [propagate_function(gp, noise=k > 0) for k, gp in enumerate(models)]
    for k, (gp, function) in enumerate(zip(models, functions, strict=True)):
        (mean,), (cov,) = queries(gp.inputs, [0.3])
        for ours, theirs in zip(
            function(mean, cov), gp.propagate(mean, cov, noise=k > 0), strict=True
        ):
            assert_allclose(ours.full().reshape(theirs.shape), theirs, rtol=1e-12)


@pytest.mark.parametrize("rank", [3, 1, 0])
def test_gradients_and_hessians_are_those_of_the_symbolic_formulas(rank):
    gp = gaussprop.GaussianProcess(*problem(15, 3, 2))
    x = 0.4 * np.random.default_rng(1).normal(size=12) * (np.arange(12) < 3 + 3 * rank)
    for derive, tolerance in (ca.gradient, 1e-9), (lambda f, x: ca.hessian(f, x)[0], 1e-4):
        found, expected = (
            derivatives(function, derive)(x).full()
            for function in (propagate_function(gp), EXAMPLE["symbolic_moments"](gp))
        )
        assert np.abs(found - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("hessian", ["limited-memory", "exact"])
def test_ipopt_reaches_the_optimum_of_the_symbolic_problem(hessian):
    gp = EXAMPLE["learn"](40)
    found = EXAMPLE["controller"](propagate_function(gp), 6, hessian)()
    expected = EXAMPLE["controller"](EXAMPLE["symbolic_moments"](gp), 6, "limited-memory")()
    assert float(found["f"]) == pytest.approx(float(expected["f"]), rel=1e-5)
    assert_allclose(found["x"].full(), expected["x"].full(), atol=1e-2)
    assert found["lam_g"].full().max() > 1e-3, "the chance constraint should bind"


def test_the_example_prints_the_same_cost_twice(run_python):
    printed = run_python("examples/casadi_mpc.py", "--points", 40, "--horizon", 4).split()
    first, second = (float(printed[k + 1]) for k, word in enumerate(printed) if word == "cost")
    assert first == pytest.approx(second, rel=1e-5)


def test_threads_share_a_function(gp):
    mean, cov = queries(gp.inputs, np.geomspace(1e-3, 1, 200))
    found = propagate_function(gp).map(200, "thread", 4)(mean.T, np.hstack(cov))[0]
    assert_allclose(found.full().T, gp.propagate(mean, cov).mean, rtol=1e-12)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_model_lives_exactly_as_long_as_casadi_needs_it():
    def copies():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("_core_casadi")

    before = copies()
    gp = gaussprop.GaussianProcess(*problem(20, 3, 2))
    gradient = derivatives(propagate_function(gp), ca.gradient)
    expected = derivatives(EXAMPLE["symbolic_moments"](gp), ca.gradient)(0.2).full()
    del gp
    assert copies() > before
    assert_allclose(gradient(0.2).full(), expected, atol=1e-8)
    del gradient
    assert copies() == before


def test_a_bad_input_raises_the_cores_message_and_harms_nothing(gp):
    function = propagate_function(gp)
    with pytest.raises(RuntimeError, match="cov must be positive semi-definite"):
        function(np.zeros(3), -np.eye(3))
    expected = gp.propagate(np.zeros(3), np.zeros((3, 3))).cov
    assert_allclose(function()["out_cov"].full(), expected, rtol=1e-12)
