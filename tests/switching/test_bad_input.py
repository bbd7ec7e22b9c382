import numpy as np
import pytest

from gaussprop import SwitchingModel, hrf
from reference.switching import random_problem

ARGUMENTS, STIMULUS = random_problem(7, 3, 2, 4, 2)
MODEL = SwitchingModel(**ARGUMENTS)
Y = MODEL.simulate(7, STIMULUS).y
INDEFINITE = np.array([[1e-20, 2e-10, 0], [2e-10, 1, 0], [0, 0, 1]])
ASYMMETRIC = np.eye(3) + np.eye(3, k=1) * 1e-3


def spoilt(array, value):
    array = np.array(array, dtype=type(value))
    array.flat[-1] = value
    return array


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "finite"), (np.inf, "finite"), (1j, "real")])
def test_parameters_must_be_real_and_finite(name, value, cause):
    with pytest.raises(ValueError, match=f"{name} must be {cause}"):
        SwitchingModel(**{**ARGUMENTS, name: spoilt(ARGUMENTS[name], value)})


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("shape", [(), (0,), (5, 6), (2, 2, 2, 2)])
def test_parameters_must_have_their_shapes(name, shape):
    with pytest.raises(ValueError, match=f"{name}.*got|got.*{name}"):
        SwitchingModel(**{**ARGUMENTS, name: np.ones(shape)})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("covs", [np.eye(3), INDEFINITE], r"covs\[1\] must be positive semi-definite"),
        ("covs", [-np.eye(3), np.eye(3)], r"covs\[0\] must be positive semi-definite"),
        ("covs", [ASYMMETRIC, np.eye(3)], r"covs\[0\] must be symmetric"),
        ("noise_cov", INDEFINITE, "noise_cov .* negative eigenvalue"),
        ("noise_cov", ASYMMETRIC, "noise_cov must be symmetric"),
        ("noise_cov", np.ones((3, 3)), "noise_cov .* singular"),
        ("means", np.eye(2, 3) * 1e200, "means are too large"),
        ("response", np.zeros(4), "response is zero everywhere"),
        ("transition_logits", [[0, 0], [-np.inf, -np.inf]], "from state 1"),
        ("noise_autocorrelation", [1.0], "cannot be that of any noise"),
        ("noise_autocorrelation", [0.9, 0.1], "cannot be that of any noise"),
        ("noise_autocorrelation", [np.nan], "noise_autocorrelation must be finite"),
        ("noise_autocorrelation", [[0.5]], r"noise_autocorrelation must have shape \(1,\)"),
        ("noise_autocorrelation", np.zeros(33), "33 lags, but the limit is 32"),
        ("response", np.ones(2001), "2001 lags, but the limit is 2000"),
        ("means", np.zeros((1001, 3)), "1001 states, but the limit is 1000"),
        ("means", np.zeros((2, 10001)), "10001 features, but the limit is 10000"),
        ("initial", [0.5, 0.6], "initial must sum to one"),
        ("initial", [1.5, -0.5], r"initial\[1\] is negative"),
    ],
)
def test_parameters_must_make_a_distribution(name, value, message):
    with pytest.raises(ValueError, match=message):
        SwitchingModel(**{**ARGUMENTS, name: value})


def test_rounding_in_a_covariance_is_accepted():
    singular = np.ones((3, 3)) - 1e-15 * np.eye(3) + 1e-15 * np.eye(3, k=1)
    rounded = SwitchingModel(**{**ARGUMENTS, "covs": [singular, np.eye(3)]})
    exact = SwitchingModel(**{**ARGUMENTS, "covs": [np.ones((3, 3)), np.eye(3)]})
    assert rounded.infer(Y, STIMULUS, method="mean_field").evidence_bound == pytest.approx(
        exact.infer(Y, STIMULUS, method="mean_field").evidence_bound
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y.T}, "y has 3 rows and 7 columns.*frames go in rows"),
        ({"y": Y[0]}, r"y must have shape \(frames, 3\)"),
        ({"y": Y[:0]}, "at least one frame"),
        ({"y": spoilt(Y, np.nan)}, r"y\[6, 2\]"),
        ({"y": spoilt(Y, np.inf)}, r"finite or NaN, but y\[6, 2\] is inf"),
        ({"stimulus": spoilt(STIMULUS, np.nan)}, "no typical_stimuli"),
        ({"seed": -1}, "seed must be"),
        ({"y": Y * 1j}, "y must be real"),
        ({"y": Y * 1e200}, "y is too far"),
        ({"y": "file.csv"}, "y must hold real numbers"),
        ({"stimulus": None}, "stimulus must have shape.*got nothing"),
        ({"stimulus": STIMULUS.T}, r"stimulus must have shape \(7, 2\)"),
        ({"stimulus": spoilt(STIMULUS, np.inf)}, "stimulus must be finite"),
        ({"y": [Y, Y[:, :2]], "stimulus": [STIMULUS] * 2}, r"y\[1\] has 7 rows"),
        ({"y": [Y, Y], "stimulus": [STIMULUS, STIMULUS[1:]]}, r"stimulus\[1\] must have shape"),
        ({"y": [Y, Y]}, "stimulus must be a list"),
        ({"y": [Y, Y], "stimulus": [STIMULUS]}, "each of the 2 runs"),
        ({"method": "exact"}, "method must be one of"),
        ({"max_iter": 0}, "max_iter must be at least 1"),
        ({"max_iter": 2.5}, "max_iter must be an integer"),
        ({"tol": np.nan}, "tol must be zero or more"),
        ({"tol": "small"}, "tol must be a real number"),
    ],
)
def test_infer_names_the_argument_at_fault(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MODEL.infer(**{"y": Y, "stimulus": STIMULUS, **change})


def test_the_posteriors_of_several_runs_are_not_taken_for_one():
    with pytest.raises(TypeError, match="for one run, got a list"):
        MODEL.estimate_stimulus(MODEL.infer([Y], [STIMULUS]), STIMULUS)


def test_a_stimulus_needs_weights_that_it_does_not_overflow():
    with pytest.raises(ValueError, match="no stimulus_weights"):
        SwitchingModel(**{**ARGUMENTS, "stimulus_weights": None}).infer(Y, STIMULUS)
    model = SwitchingModel(**{**ARGUMENTS, "stimulus_weights": np.full((2, 2, 2), 1e200)})
    with pytest.raises(ValueError, match="stimulus is too large"):
        model.infer(Y, STIMULUS * 1e200)


@pytest.mark.parametrize("n_frames", [0, -1, 10**14, 10**30])
def test_simulate_refuses_impossible_lengths(n_frames):
    with pytest.raises(ValueError, match="n_frames"):
        SwitchingModel(**{**ARGUMENTS, "stimulus_weights": None}).simulate(n_frames)


@pytest.mark.parametrize("tr", [0, -2, np.nan, np.inf, 2000])
def test_hrf_takes_a_time_in_seconds(tr):
    with pytest.raises(ValueError, match="tr must be a positive time in seconds"):
        hrf(tr)
