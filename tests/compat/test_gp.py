import re

import numpy as np
import pytest
from scipy.io import loadmat

from gaussprop import GaussianProcess, compat
from reference.gp_problems import problem, queries

LOADERS = [{}, {"simplify_cells": True}, {"squeeze_me": True}, {"struct_as_record": False}]
PILCO = ["gp0d", "gp0d_nigp", "gp1d", "gp1d_points_per_output", "gp2d"]


def matlab_problem(n=25, D=3, E=2, seed=0):
    """gpPo's five arguments."""
    inputs, targets, *scales = problem(n, D, E, seed=seed)
    (m,), (s,) = queries(inputs, [0.1], seed)
    return [np.log(np.column_stack(scales)).ravel(), inputs, targets, m, s]


def fresh(X, inputs, targets, m, s, noise=True):
    scales = np.exp(X).reshape(targets.shape[1], -1)
    gp = GaussianProcess(inputs, targets, scales[:, :-2], scales[:, -2], scales[:, -1])
    return gp.propagate(m, s, noise=noise)


def assert_same(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ["gpPo", "gpPo_one_input_one_output"])
@pytest.mark.parametrize("options", LOADERS[:2])
def test_gpPo_matches_the_recorded_original(cases, name, options):
    case, recorded = loadmat(cases / f"{name}.mat", **options), loadmat(cases / f"{name}.mat")
    M, S, V = compat.gpPo(*(case[key] for key in ("X", "input", "target", "m", "s")))
    assert M.shape == (recorded["M"].shape[:1] if options else recorded["M"].shape)
    np.testing.assert_allclose(M.ravel(), recorded["M"].ravel(), rtol=0, atol=1e-9)
    assert (S.shape, V.shape) == (recorded["S"].shape, recorded["V"].shape)
    np.testing.assert_allclose(S, recorded["S"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(V, recorded["V"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", PILCO)
@pytest.mark.parametrize("options", LOADERS)
def test_pilco_routines_match_the_recorded_originals(cases, name, options):
    case = loadmat(cases / f"pilco_{name}.mat", **options)
    expected = loadmat(cases / f"pilco_{name}.mat")["expected"].item()
    arguments = case["gpmodel"], np.reshape(case["m"], (-1, 1)), case["s"]
    for routine, count in (name[:4], len(expected)), (name[:3], 3):
        results = getattr(compat, routine)(*arguments)
        for ours, theirs in zip(results, expected[:count], strict=True):
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs).max() <= 1e-7 * np.abs(theirs).max()


@pytest.mark.parametrize("size", [(1, 3, 2), (1, 1, 2), (6, 1, 3), (6, 3, 1), (1, 1, 1)])
def test_dropped_axes_are_restored(size):
    arguments = matlab_problem(*size)
    assert_same(compat.gpPo(*map(np.squeeze, arguments)), fresh(*arguments))


@pytest.mark.parametrize("routine", [compat.gp0, compat.gp1])
def test_without_inducing_points_v_is_the_slope_even_at_zero_covariance(routine):
    X, inputs, targets, m, s = matlab_problem()
    gpmodel = {"inputs": inputs, "targets": targets, "hyp": X.reshape(2, -1).T, "induce": []}
    M, S, V = routine(gpmodel, m, s)
    assert_same((M, S, s @ V), fresh(X, inputs, targets, m, s, noise=False))
    np.testing.assert_allclose(routine(gpmodel, m, 0 * s)[2], compat.gp0d(gpmodel, m, 0 * s)[3].T)


@pytest.mark.parametrize(("shrink", "share"), [(1.0, 0.0), (1.0, 0.5), (0.03, 10.0)])
def test_gp2d_matches_finite_differences_in_the_models_fields(shrink, share):
    X, inputs, targets, m, s = matlab_problem(n=11, D=2)
    hyp = X.reshape(2, -1).T + np.log([[shrink], [shrink], [1], [3]])
    targets[:, 1] *= share > 0
    gpmodel = {"inputs": inputs, "targets": targets, "hyp": hyp, "nigp": np.full((11, 2), 0.01)}
    derivatives = compat.gp2d(gpmodel, m, share * s)[9:]
    for k, name in enumerate(["inputs", "targets", "hyp"]):
        step = 1e-6 * np.random.default_rng(k).standard_normal(gpmodel[name].shape)
        up, down = (
            compat.gp2({**gpmodel, name: gpmodel[name] + change}, m, share * s)
            for change in (step, -step)
        )
        for moment in range(3):
            np.testing.assert_allclose(
                derivatives[3 * k + moment] @ step.ravel("F"),
                (up[moment] - down[moment]).ravel("F") / 2,
                rtol=1e-6,
                atol=1e-13,
            )


def test_gp2d_of_a_large_policy_is_right_at_its_second_call():
    rng, (n, D, E) = np.random.default_rng(0), (70, 9, 4)
    hyp = np.log(np.vstack([rng.uniform(2, 4, (D + 1, E)), np.full(E, 0.1)]))
    gpmodel = {"inputs": rng.normal(size=(n, D)), "targets": rng.normal(size=(n, E)), "hyp": hyp}
    arguments = {"m": rng.normal(size=D), "s": 0.2 * np.eye(D), **gpmodel}
    compat.gp2d(gpmodel, np.zeros(D), np.eye(D))
    results = compat.gp2d(gpmodel, arguments["m"], arguments["s"])
    assert_same(results[:3], compat.gp2(gpmodel, arguments["m"], arguments["s"]))
    for k, (name, value) in enumerate(arguments.items(), 1):
        step = 1e-6 * rng.normal(size=value.shape)
        step = step + step.T if name == "s" else step
        changed = [arguments | {name: value + change} for change in (step, -step)]
        up, down = (
            compat.gp2({key: each[key] for key in gpmodel}, each["m"], each["s"])
            for each in changed
        )
        for moment in range(3):
            expected = (up[moment] - down[moment]).ravel("F") / 2
            found = results[3 * k + moment] @ step.ravel("F")
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-11)


@pytest.mark.parametrize("changed", range(3))
def test_a_change_in_place_is_never_missed(changed):
    arguments = matlab_problem()
    compat.gpPo(*arguments)
    for position in 0, 7, -1:
        arguments[changed].flat[position] += 0.01
        assert_same(compat.gpPo(*arguments), fresh(*arguments))


def test_alternating_models_are_each_built_once():
    compat.clear_cache()
    models, before = [matlab_problem(seed=seed) for seed in range(12)], compat.cache_info()
    for arguments in models * 3:
        assert_same(compat.gpPo(*arguments), fresh(*arguments))
    after = compat.cache_info()
    assert (after.misses - before.misses, after.hits - before.hits, after.models) == (12, 24, 12)


def test_the_cache_stays_bounded_in_a_learning_loop():
    X, inputs, targets, m, s = matlab_problem(n=100)
    for n in range(2, 100):
        compat.gpPo(X, inputs[:n], targets[:n], m, s)
    assert compat.cache_info().models == 64
    compat.clear_cache()
    assert compat.cache_info()[2:] == (0, 0)


@pytest.mark.parametrize(
    ("position", "spoil", "message"),
    [
        (0, lambda X: X[:-1], "X must have shape (5, 2) or be a vector"),
        (0, lambda X: X * np.nan, "X[0] is NaN"),
        (0, lambda X: X - 800, "X, the logs of (lengthscales, signal_std, noise_std), gives no"),
        (1, np.transpose, "target must have shape (3, 2) to match the rows of input"),
        (1, lambda x: x * np.inf, "input must be finite"),
        (1, lambda x: x[:0], "input must be an n by D matrix"),
        (2, np.transpose, "target must have shape"),
        (2, lambda y: y * 1j, "target must be real"),
        (3, lambda m: m[:2], "m must have shape (3,)"),
        (3, lambda m: m * np.nan, "m[0] is NaN"),
        (4, lambda s: s[:2], "s must have shape (3, 3)"),
        (4, np.negative, "s is not a valid covariance: cov must be positive semi-definite"),
    ],
)
def test_errors_use_the_originals_names(position, spoil, message):
    arguments = matlab_problem()
    arguments[position] = spoil(arguments[position])
    with pytest.raises(ValueError, match=re.escape(message)):
        compat.gpPo(*arguments)
