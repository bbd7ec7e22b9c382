import re

import numpy as np
import pytest

from gaussprop import GaussianProcess
from reference.gp_problems import problem

NAMES = ("inputs", "targets", "lengthscales", "signal_std", "noise_std")
GOOD = dict(zip(NAMES, problem(20, 3, 2), strict=True), prior_mean=np.zeros(2))
GP = GaussianProcess(**GOOD)


def spoiled(array, value):
    array = np.array(array, dtype=np.result_type(array, value))
    array.flat[-1] = value
    return array


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "inf"), (1j, "complex")])
def test_a_model_refuses_values_that_are_not_real_and_finite(name, value, cause):
    with pytest.raises(ValueError, match=f"^{name} .*{cause}"):
        GaussianProcess(**{**GOOD, name: spoiled(GOOD[name], value)})


@pytest.mark.parametrize("name", NAMES[2:])
@pytest.mark.parametrize("value", [0.0, -1.0])
def test_a_model_refuses_scales_that_are_not_positive(name, value):
    with pytest.raises(ValueError, match=rf"^{name} must be positive, but {name}\[1"):
        GaussianProcess(**{**GOOD, name: spoiled(GOOD[name], value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": GOOD["inputs"].T}, "got shapes (3, 20) and (20, 2): points go in rows"),
        ({"targets": GOOD["targets"].T}, "got shapes (20, 3) and (2, 20): points go in rows"),
        ({"inputs": np.empty((0, 3))}, "inputs must have shape (n, D), with at least one row"),
        ({"targets": np.ones((20, 2, 1))}, "targets must have shape (n, E)"),
        ({"lengthscales": np.ones((3, 2))}, "lengthscales must have shape (2, 3) for 2 outputs"),
        ({"noise_std": np.ones(3)}, "noise_std must have shape (2,)"),
        ({"signal_std": 1e200}, "signal_std must lie between 1e-100 and 1e100"),
        ({"extra_noise_var": -1.0}, "extra_noise_var must be zero or positive"),
        ({"inputs": [[1.0, 2.0], [3.0]]}, "inputs must be a rectangular array"),
        ({"inputs": np.ma.masked_greater(GOOD["inputs"], 1)}, "inputs must be finite"),
        ({"targets": GOOD["targets"] * 1e9}, "targets of output 0 are far noisier than noise_std"),
    ],
)
def test_a_model_says_what_is_wrong(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        GaussianProcess(**{**GOOD, **change})


@pytest.mark.parametrize("value", ["1.0", None, {"a": 1}, [object()]])
def test_what_is_not_a_number_is_a_type_error(value):
    with pytest.raises(TypeError, match="lengthscales must hold real numbers"):
        GaussianProcess(**{**GOOD, "lengthscales": value})


@pytest.mark.parametrize("n", [2, 300])
def test_a_singular_kernel_matrix_is_refused_with_a_noise_level_that_works(n):
    arguments = np.zeros((n, 2)), np.ones(n), 1.0, 5.0
    with pytest.raises(
        ValueError, match=r"kernel matrix of output 0 is singular.*noise_std"
    ) as error:
        GaussianProcess(*arguments, 1e-12)
    gp = GaussianProcess(*arguments, float(str(error.value).split()[-1]))
    assert gp.predict([0, 0]).mean == pytest.approx(1, abs=1e-6)


def test_a_model_too_large_for_memory_is_refused_before_it_is_built():
    with pytest.raises(ValueError, match=r"needs .* GB of memory.*n_inducing"):
        GaussianProcess(np.zeros(2_000_000), np.zeros(2_000_000), 1.0, 1.0, 0.1)


@pytest.mark.parametrize("call", [GP.propagate, GP.jacobians, GP.vjp])
@pytest.mark.parametrize(
    ("mean", "cov", "message"),
    [
        (np.zeros(4), np.eye(3), "mean must have shape (3,) to match the model's 3 inputs"),
        (np.zeros((3, 1)), np.eye(3), "got (3, 1)"),
        (0.0, np.eye(3), "mean must have shape (3,)"),
        (np.zeros(3), np.eye(4), "cov must have shape (3, 3) to match the model's 3 inputs"),
        (np.zeros(3), np.ones(3), "cov must have shape (3, 3)"),
        (np.zeros((2, 3)), np.zeros((5, 3, 3)), "mean, (2,), do not broadcast with those of cov"),
        ([0, np.nan, 0], np.eye(3), "mean must be finite, but entry 1 is NaN"),
        ([0, 1j, 0], np.eye(3), "mean must be real, got complex"),
        (np.zeros(3), spoiled(np.eye(3), np.inf), "cov must be finite, but entry (2, 2) is inf"),
        (np.zeros(3), np.tri(3), "cov must be symmetric, but entry (1, 0) is 1"),
        (np.zeros(3), np.diag([1, 1, -1e-6]), "semi-definite, but variance 2 is -1e-06"),
        (np.zeros(3), 2 - np.eye(3), "cov must be positive semi-definite"),
        (np.zeros(3), 1 - np.eye(3), "cov must be positive semi-definite"),
        (np.zeros(3), 1e-11 * (2 - np.eye(3)), "cov must be positive semi-definite"),
        (np.zeros(3), 1e200 * np.eye(3), "cov is too wide"),
    ],
)
def test_an_input_is_refused_by_name_and_cause(call, mean, cov, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call(mean, cov)


def test_a_long_length_scale_does_not_excuse_a_negative_variance():
    gp = GaussianProcess(**{**GOOD, "lengthscales": [1, 1, 1e8]})
    with pytest.raises(ValueError, match="variance 2 is"):
        gp.propagate(np.zeros(3), np.diag([1, 1, -1e-3]))


def test_the_first_bad_item_of_a_batch_is_named():
    cov = np.tile(np.eye(3), (4, 500, 1, 1))
    cov[2, 17] = cov[3, 1] = -np.eye(3)
    with pytest.raises(ValueError, match=re.escape("(at batch[2, 17])")):
        GP.propagate(np.zeros(3), cov)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("direction", [[1.0, 2.0, -1.0], [1.0, 0.0, 0.0]])
def test_rounding_errors_in_a_covariance_are_accepted(scale, direction):
    cov = scale * np.outer(direction, direction)
    noise = np.random.default_rng(0).standard_normal((50, 3, 3)) - np.eye(3)
    moments = GP.propagate(np.zeros(3), cov + 1e-16 * min(scale, 1e6) * noise)
    np.testing.assert_allclose(moments.cov - GP.propagate(np.zeros(3), cov).cov, 0, atol=1e-8)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_covariance_computed_in_single_precision_is_accepted(rank):
    rng = np.random.default_rng(rank)
    step, factor = rng.standard_normal((100, 3, 3)), rng.standard_normal((100, 3, rank))

    def filtered(dtype):
        a, f = step.astype(dtype), factor.astype(dtype)
        cov = a @ (f @ f.swapaxes(1, 2)) @ a.swapaxes(1, 2)
        return GP.propagate(np.zeros(3), cov).cov

    np.testing.assert_allclose(filtered(np.float32), filtered(np.float64), atol=1e-4)
    with pytest.raises(ValueError, match="semi-definite"):
        GP.propagate(np.zeros(3), np.float32(1.001 - 0.001 * np.eye(3)))


def test_points_are_refused_by_name_and_cause():
    with pytest.raises(ValueError, match=re.escape("x must have shape (3,)")):
        GP.predict(np.zeros((3, 5)))
    with pytest.raises(ValueError, match=re.escape("x[4, 2] is NaN")):
        GP.predict(spoiled(np.zeros((5, 3)), np.nan))


def test_an_input_at_the_end_of_the_number_line_gets_the_prior():
    jacobians = GP.jacobians([1e308, -1e308, 0], np.eye(3), noise=False)
    np.testing.assert_array_equal(jacobians.moments.cov, np.diag(GP.signal_std**2))
    assert not any(part.any() for part in jacobians[1:])
