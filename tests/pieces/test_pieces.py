import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from scipy.special import erf

import gaussprop
from gaussprop import Linear, pieces
from gaussprop._core import Record
from reference import gp as reference
from reference.loops import central_difference, symmetric_difference
from reference.loops_problems import Square, gaussian, gentle_gp

rng = np.random.default_rng(0)
A, b = rng.standard_normal((2, 3)), rng.standard_normal(2)
W, target = A.T @ A, rng.standard_normal(3)
centres, heights = rng.standard_normal((7, 3)), rng.standard_normal((7, 2))
scales = rng.uniform(0.8, 2, (2, 3))
limits = np.array([2.0, 0.5, 10.0])


def distance(x):
    return np.einsum("ni,ij,nj->n", x - target, W, x - target)[:, None]


def network(x):
    outputs = reference.exact_posterior(centres, heights, scales, np.ones(2), np.full(2, 0.01))
    return reference.predict(outputs, x)[0]


def features(x):
    return np.c_[x[:, 1], np.sin(x[:, 2]), np.cos(x[:, 2]), np.sin(x[:, 0]), np.cos(x[:, 0])]


def saturate(x):
    return limits * erf(0.75 * np.sqrt(np.pi) * x)


def saturate_periodically(x):
    return limits * (9 * np.sin(x) + np.sin(3 * x)) / 8


linear, rbf = Linear(A, b), pieces.RbfPolicy(centres, heights, scales)
EXACT = {
    "linear": (linear, lambda x: x @ A.T + b),
    "linear_policy": (pieces.LinearPolicy(A, b), lambda x: x @ A.T + b),
    "select": (pieces.Select(3, [2, 0, 2]), lambda x: x[:, [2, 0, 2]]),
    "angles": (pieces.AngleFeatures(3, [2, 0]), features),
    "saturation": (pieces.Saturation(limits), saturate),
    "periodic": (pieces.PeriodicSaturation(limits), saturate_periodically),
    "rbf": (rbf, network),
    "quadratic": (pieces.QuadraticCost(target, W), distance),
    "saturating": (pieces.SaturatingCost(target, W), lambda x: 1 - np.exp(-distance(x) / 2)),
    "append": (pieces.Append(rbf), lambda x: np.c_[x, network(x)]),
    "sum": (pieces.Sum(rbf, linear), lambda x: network(x) + x @ A.T + b),
    "stack": (
        pieces.Stack(linear, pieces.PeriodicSaturation(limits), pieces.Select(3, [1])),
        lambda x: np.c_[x @ A.T + b, saturate_periodically(x), x[:, 1]],
    ),
    "custom": (pieces.Chain(Linear(A[0]), Square()), lambda x: (x @ A[:1].T) ** 2),
}
ALL = {name: piece for name, (piece, _) in EXACT.items()} | {
    "dynamics": gaussprop.Dynamics(gentle_gp(20, 4, 2), angles=[1], known=linear, dt=0.1),
    "deep": pieces.Chain(
        pieces.Stack(rbf, gentle_gp(15, 3, 1)),
        pieces.PeriodicSaturation(limits),
        EXACT["saturating"][0],
    ),
    "wide": pieces.Chain(Linear(rng.standard_normal((25, 3))), gentle_gp(10, 25, 2)),
}
KEPT = "linear_policy", "angles", "quadratic", "append", "sum", "stack", "dynamics", "deep"


@pytest.mark.parametrize("name", EXACT)
def test_moments_agree_with_monte_carlo(name):
    (piece, function), (mean, cov) = EXACT[name], gaussian(3, scale=0.7)
    x = np.random.default_rng(1).multivariate_normal(mean, cov, 200_000)
    y = function(x)
    dx, dy = x - mean, y - y.mean(0)
    terms = y, dy[:, :, None] * dy[:, None], dx[:, :, None] * dy[:, None]
    for moment, term in zip(piece.propagate(mean, cov), terms, strict=True):
        assert np.all(np.abs(moment - term.mean(0)) < 4.5 * term.std(0) / np.sqrt(len(x)))


@pytest.mark.parametrize("name", EXACT)
def test_a_narrow_input_gives_the_linearisation_to_full_precision(name):
    (piece, function), (mean, cov) = EXACT[name], gaussian(3)
    slope = (function(mean + 1e-5 * np.eye(3)) - function(mean - 1e-5 * np.eye(3))) / 2e-5
    moments = piece.propagate(mean, 1e-20 * cov)
    np.testing.assert_allclose(piece.predict(mean).mean, function(mean[None])[0], atol=1e-12)
    np.testing.assert_allclose(1e20 * moments.cov, slope.T @ cov @ slope, rtol=1e-6, atol=1e-9)


def test_a_very_wide_angle_is_uniform():
    moments = pieces.AngleFeatures(1, [0]).propagate([0.3], [[1e12]])
    np.testing.assert_allclose(moments.cov, np.eye(2) / 2, atol=1e-15)
    np.testing.assert_array_equal(moments.mean, 0)


@pytest.mark.parametrize("name", ALL)
def test_gradients_agree_with_finite_differences(name):
    piece, (mean, cov) = ALL[name], gaussian(3, scale=0.7)
    weights = [np.random.default_rng(2).normal(size=m.shape) for m in piece.propagate(mean, cov)]

    def total(m, s):
        return sum(np.vdot(*pair) for pair in zip(weights, piece.propagate(m, s), strict=True))

    _, wrt_mean, wrt_cov = piece.vjp(mean, cov, *weights)
    close = {"rtol": 1e-6, "atol": 1e-7}
    np.testing.assert_allclose(wrt_mean, central_difference(lambda m: total(m, cov), mean), **close)
    np.testing.assert_allclose(
        wrt_cov, symmetric_difference(lambda s: total(mean, s), cov), **close
    )


@pytest.mark.parametrize("name", ALL)
def test_jacobians_predict_the_change_of_every_moment(name):
    piece, (mean, cov) = ALL[name], gaussian(3, scale=0.7)
    shift, widen = np.array([0.3, -1, 0.6]), np.ones((3, 3)) - np.diag([0, 2, 0.5])
    up, down = (piece.propagate(mean + h * shift, cov + h * widen) for h in (1e-5, -1e-5))
    _, *slopes = piece.jacobians(mean, cov)
    for a, b, wrt_mean, wrt_cov in zip(up, down, slopes[::2], slopes[1::2], strict=True):
        change = wrt_mean @ shift + np.tensordot(wrt_cov, widen)
        np.testing.assert_allclose(change, (a - b) / 2e-5, rtol=1e-6, atol=1e-7)


def test_a_process_in_a_piece_keeps_its_moments_and_jacobians_over_a_batch():
    gp, (mean, cov) = gentle_gp(30, 3, 2), gaussian(3)
    means, covs = mean + np.arange(2)[:, None, None], np.array([cov, 0 * cov, 9 * cov])
    ours, theirs = pieces.Chain(gp).jacobians(means, covs), gp.jacobians(means, covs)
    for a, b in zip([*ours[0], *ours[1:]], [*theirs[0], *theirs[1:]], strict=True):
        np.testing.assert_allclose(a, b, atol=1e-11)


def test_linear_noise_can_be_left_out():
    noisy = Linear(A, noise_std=[0.5, 2])
    np.testing.assert_array_equal(noisy.predict(np.ones(3)).variance, [0.25, 4])
    np.testing.assert_array_equal(noisy.predict(np.ones(3), noise=False).variance, 0)


@pytest.mark.parametrize("name", sorted(set(ALL) - {"custom"}))
def test_saved_and_pickled_pieces_give_identical_moments(name, tmp_path):
    piece = ALL[name]
    piece.save(tmp_path / "piece")
    for twin in gaussprop.load(tmp_path / "piece"), pickle.loads(pickle.dumps(piece)):
        assert repr(twin) == repr(piece)
        np.testing.assert_array_equal(twin.parameters, piece.parameters)
        np.testing.assert_equal(twin.propagate(*gaussian(3)), piece.propagate(*gaussian(3)))


def test_a_file_of_version_1_with_every_kind_still_loads(cases):
    loaded = gaussprop.load(cases.parent / "files" / "pieces-version-1.gaussprop")
    built = pieces.Stack(*(ALL[name] for name in KEPT))
    assert repr(loaded) == repr(built)
    for a, b in zip(loaded.propagate(*gaussian(3)), built.propagate(*gaussian(3)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "arrays", "message"),
    [
        ("linear", {"offset": [1.0]}, "needs matrix"),
        ("chain", {"parts": 1e300}, "no part '0'"),
        ("append", {}, "needs a part"),
        ("select", {"inputs": 1e14, "indices": [0]}, "inputs must number"),
    ],
)
def test_a_file_with_an_invalid_piece_is_refused(kind, arrays, message, tmp_path):
    Record(kind, arrays).save(tmp_path / "piece")
    with pytest.raises(ValueError, match=message):
        gaussprop.load(tmp_path / "piece")


def test_new_parameters_reach_each_policy_and_leave_the_rest():
    both = pieces.Stack(pieces.LinearPolicy(A, b), linear, pieces.Append(rbf))
    first, fixed, last = both.with_parameters(both.parameters + 1).parts
    np.testing.assert_array_equal(np.c_[first.matrix, first.offset], np.c_[A, b] + 1)
    np.testing.assert_array_equal(fixed.matrix, A)
    np.testing.assert_array_equal(last.parts[0].centres, centres + 1)
    np.testing.assert_allclose(last.parts[0].lengthscales, np.e * scales)
    with pytest.raises(AttributeError, match="read-only"):
        fixed.matrix = A


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Linear(np.ones((2, 2, 2))), "matrix must have shape"),
        (lambda: Linear([[np.nan]]), "matrix must be finite"),
        (lambda: Linear(A, np.ones(3)), r"offset must have shape \(2,\)"),
        (lambda: Linear(A, noise_std=-1), "noise_std must be zero or positive"),
        (lambda: pieces.Select(3, [3]), "indices must lie from 0 to 2"),
        (lambda: pieces.AngleFeatures(3, [0.5]), "whole numbers"),
        (lambda: pieces.AngleFeatures(3, [1, 1]), "twice"),
        (lambda: pieces.Saturation(0), "limits must be positive"),
        (lambda: pieces.QuadraticCost([0, 0], [[1, 2], [2, 1]]), "weights must be symmetric and"),
        (lambda: pieces.Chain(), "at least one part"),
        (lambda: pieces.Chain(linear, rbf), "part 1 is .* rbf_policy with 3 inputs"),
        (lambda: pieces.Sum(linear, Linear(A[0])), "as many outputs"),
        (lambda: pieces.Chain(*[Linear(1)] * 1001), "at most 1000"),
        (lambda: rbf.with_parameters([1.0]), "parameters must have shape"),
        (lambda: linear.propagate(np.ones(2), np.eye(3)), "mean must have shape"),
        (lambda: linear.propagate(np.ones(3), [np.eye(3), -np.eye(3)]), r"definite.*batch\[1\]"),
        (lambda: pickle.dumps(ALL["custom"]), "custom piece cannot be saved"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("moments", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (lambda: ([0.0], [1.0], [[1.0]]), ValueError, r"Faulty.moments must give a cov of shape"),
        (lambda: ([0.0], [[-1.0]], [[1.0]]), ValueError, "step 1, a custom piece gave invalid"),
    ],
)
def test_a_custom_pieces_faults_come_out_of_a_loop(moments, error, message):
    class Faulty(Square):
        def moments(self, mean, cov, noise):
            return moments()

    with pytest.raises(error, match=message):
        gaussprop.rollout(Faulty(), np.zeros((50, 1)), [[1.0]], steps=100)


def test_a_custom_piece_lives_as_long_as_its_composition():
    square = Square()
    chain, alive = pieces.Chain(copy.deepcopy(square), square), weakref.ref(square)
    del square
    gc.collect()
    assert chain.predict([2.0]).mean == 16
    assert chain.parts[1] is alive()
    del chain
    assert alive() is None
