import gc
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussprop
from reference.gp_problems import problem, queries

jax = pytest.importorskip("jax")
from jax.test_util import check_grads  # noqa: E402

from gaussprop.jax import propagate  # noqa: E402

HERE = Path(__file__).parent

enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64


@pytest.fixture(autouse=True)
def float64():
    with enable_x64(True):
        yield


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap])
def test_the_values_are_those_of_propagate(gp, transform, noise):
    mean, cov = queries(gp.inputs, [0.0, 0.01, 1.0])
    found = transform(partial(propagate, gp, noise=noise))(mean, cov)
    assert_same(found, gp.propagate(mean, cov, noise=noise))


def test_nested_vmaps_line_up_with_broadcasting(gp):
    mean, cov = queries(gp.inputs, np.linspace(0.1, 1, 12))
    mean, cov = mean.reshape(3, 4, 3), cov[:2]
    inner = jax.vmap(partial(propagate, gp), (None, 0))
    found = jax.vmap(inner, (1, None))(mean, cov)
    assert_same(found, gp.propagate(mean.transpose(1, 0, 2)[:, None], cov[:, None]))


@pytest.mark.parametrize("size", [(30, 3, 2), (10, 22, 3)])
def test_check_grads_passes_in_both_modes(size):
    gp = gaussprop.GaussianProcess(*problem(*size))
    mean, cov = queries(gp.inputs, [0.2, 0.5])
    check_grads(partial(propagate, gp), (mean, cov[0]), order=1, eps=1e-5)
    check_grads(jax.jit(jax.vmap(partial(propagate, gp))), (mean, cov), order=1, eps=1e-5)


def test_the_gradient_of_a_scan_is_that_of_the_cores_rollout(gp):
    start, controls = (np.zeros(2), 0.01 * np.eye(2)), np.linspace(-1, 1, 6)[:, None]

    def step(state, control):
        mean, cov = state
        out = propagate(gp, jax.numpy.append(mean, control), jax.numpy.pad(cov, (0, 1)))
        mean, cov = mean + out.mean, cov + out.cov + out.cross_cov[:2] + out.cross_cov[:2].T
        return (mean, cov), mean @ mean + cov.trace()

    found = jax.jit(jax.value_and_grad(lambda u: jax.lax.scan(step, start, u)[1].sum()))(controls)
    cost = gaussprop.pieces.QuadraticCost(np.zeros(2), np.eye(2))
    expected = gaussprop.expected_cost(gp, cost, *start, controls)
    assert_allclose(found[0], expected.cost, rtol=1e-10)
    assert_allclose(found[1], expected.wrt_controls, rtol=1e-8)


def test_vmap_may_choose_a_branch_for_each_input(gp):
    def branch(mean, cov):
        return propagate(gp, mean, cov).mean.sum()

    def choose(mean, cov):
        return jax.lax.cond(
            mean[0] > 0, branch, lambda *_: branch(np.ones(3), np.eye(3)), mean, cov
        )

    means, cov = np.array([[1.0, 0, 2], [-1, 1, 0], [0.5, 1, 1]]), 0.1 * np.eye(3)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(choose), (0, None)))(means, cov)
    taken, expected = means[:, 0] > 0, gp.vjp(means, cov, mean_cotangent=1.0)
    otherwise = gp.propagate(np.ones(3), np.eye(3)).mean.sum()
    assert_allclose(values, np.where(taken, expected.moments.mean.sum(1), otherwise))
    assert_allclose(gradients, taken[:, None] * expected.wrt_mean)


def test_float32_stays_float32_even_at_singular_covariances(gp):
    root = np.random.default_rng(0).standard_normal((200, 3, 1))
    exact = root * root.transpose(0, 2, 1)
    cov = exact * (1 + 1e-7 * np.tri(3))
    with enable_x64(False):
        value, gradient = jax.value_and_grad(lambda m: propagate(gp, m, cov).cov.sum())(np.zeros(3))
    assert value.dtype == gradient.dtype == np.float32
    expected = gp.vjp(np.zeros(3), exact, cov_cotangent=1.0)
    assert_allclose(value, expected.moments.cov.sum(), rtol=1e-5)
    assert_allclose(gradient, expected.wrt_mean.sum(0), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_gives_float32(gp, dtype):
    found = propagate(gp, jax.numpy.ones(3, dtype), jax.numpy.eye(3, dtype=dtype)).cov
    assert found.dtype == np.float32
    assert_allclose(found, gp.propagate(np.ones(3), np.eye(3)).cov, rtol=1e-6)


def test_compiled_programs_outlive_their_models_and_do_not_keep_them():
    inputs, programs = (np.zeros(3), np.eye(3)), []
    for seed in range(10):
        gp = gaussprop.GaussianProcess(*problem(20, 3, 2, seed=seed))
        compiled = jax.jit(partial(propagate, gp)).lower(*inputs).compile()
        programs.append((compiled, gp.propagate(*inputs)))
    gp = gaussprop.GaussianProcess(*problem(20, 3, 2, seed=10))
    propagate(gp, *inputs)
    alive = weakref.ref(gp)
    del gp
    gc.collect()
    assert alive() is None
    for compiled, expected in 2 * programs:
        assert_same(compiled(*inputs), expected)


def test_bad_shapes_are_refused_when_traced_and_bad_values_when_run(gp):
    fast = jax.jit(partial(propagate, gp))
    with pytest.raises(ValueError, match=r"cov must have shape \(3, 3\)"):
        fast(np.zeros(3), np.eye(4))
    with pytest.raises(ValueError, match="mean must be real"):
        fast(np.zeros(3) * 1j, np.eye(3))
    with pytest.raises(jax.errors.JaxRuntimeError, match="cov must be positive semi-definite"):
        jax.block_until_ready(fast(np.zeros(3), -np.eye(3)))
    assert_same(fast(np.arange(3), np.eye(3)), gp.propagate(np.arange(3), np.eye(3)))


def test_our_declarations_have_the_layout_of_jaxlibs_header(run):
    folders = "-I", HERE.parents[1] / "cpp/interfaces", "-isystem", jax.ffi.include_dir()
    assert run("c++", "-std=c++17", "-fsyntax-only", *folders, HERE / "xla_layout.cpp") == ""
