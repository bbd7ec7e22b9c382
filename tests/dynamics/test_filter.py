import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaussprop import Filter, GaussianProcess, Linear, filter_states, fit_dynamics, smooth_states
from reference import loops as reference
from reference.gp_problems import problem
from reference.loops_problems import gaussian, gentle_problem, pendulum_log

rng = np.random.default_rng(0)
A, H = 0.3 * rng.normal(size=(3, 4)), rng.normal(size=(2, 3))
measurements, controls = rng.normal(size=(12, 2)), rng.normal(size=(12, 1))
measurements[[2, 11]] = measurements[4, 0] = measurements[7, 1] = np.nan
linear = Linear(A, 0.1, 0.2), Linear(H, -1, [0.3, 0.5])


def check(ours, theirs, start, y, u, model_error="persistent", **options):
    *expected, log_likelihood = reference.estimate(*theirs, *start, y, u, **options)
    for run, (means, covs) in zip((filter_states, smooth_states), expected, strict=True):
        found = run(*ours, *start, y, u, model_error=model_error, **options)
        np.testing.assert_allclose(found.means, means, atol=1e-8)
        np.testing.assert_allclose(found.covs, covs, atol=1e-8)
        assert found.log_likelihood == pytest.approx(log_likelihood, rel=1e-8)


@pytest.mark.parametrize("differences", [True, False])
@pytest.mark.parametrize("scale", [0, 0.5])
def test_linear_pieces_give_the_kalman_filter_and_smoother(differences, scale):
    theirs = reference.linear_model(A, 0.1, 0.2), reference.linear_model(H, -1, [0.3, 0.5])
    check(linear, theirs, gaussian(3, scale), measurements, controls, differences=differences)


def test_processes_follow_the_textbook_recursions():
    arguments = gentle_problem(30, 4, 3), problem(25, 3, 2, snr=5)
    ours = [GaussianProcess(*each) for each in arguments]
    theirs = [reference.gp_model(*each) for each in arguments]
    check(ours, theirs, gaussian(3), measurements, controls, "independent")


@pytest.mark.parametrize("spread", [[0, 0, 0], [1, 2, 0], [1, 1, 1], [1e6, 1e6, 1e6]])
def test_a_noiseless_stiff_system_is_smoothed_as_regression_on_its_start(spread):
    turn = np.linalg.qr(A[:, :3])[0]
    matrix, y = turn @ np.diag([1, 0.9, 0.3]) @ turn.T, rng.normal(size=(80, 2))
    roots = np.array([np.linalg.matrix_power(matrix, t) * spread for t in range(1, 81)])
    design = (H @ roots).reshape(-1, 3)
    cov = np.linalg.inv(np.eye(3) + design.T @ design)
    model = Linear(matrix - np.eye(3)), Linear(H, noise_std=1)
    found = smooth_states(*model, np.zeros(3), np.diag(spread) ** 2, y)
    np.testing.assert_allclose(found.means, roots @ cov @ design.T @ y.ravel(), atol=1e-8)
    np.testing.assert_allclose(found.covs, roots @ cov @ roots.swapaxes(1, 2), atol=1e-8)


def test_measuring_a_known_entry_again_teaches_nothing():
    start = gaussian(3)
    found = filter_states(Linear(np.zeros((3, 3))), Linear([0, 3, 0]), *start, [0.7] * 4)
    np.testing.assert_allclose(found.covs, found.covs[[0] * 4], atol=1e-15)
    np.testing.assert_allclose(found.means, found.means[[0] * 4], atol=1e-15)


def test_a_diffuse_start_gives_the_least_squares_answer():
    y = 5 + 1e-4 * rng.normal(size=10)
    for run, count in (filter_states, np.arange(1, 11)), (smooth_states, np.full(10, 10)):
        found = run(Linear(0), Linear(1, noise_std=1e-4), [0], [[1e12]], y)
        np.testing.assert_allclose(found.covs[:, 0, 0], 1e-8 / count, rtol=1e-9)
        np.testing.assert_allclose(found.means[:, 0], y.cumsum()[count - 1] / count, rtol=1e-12)


def test_repeated_noiseless_measurements_pin_the_state_or_are_refused():
    pieces = Linear(0, noise_std=1), Linear([[1], [3]])
    found = smooth_states(*pieces, [0], [[0]], [[0.1, 0.3], [0.7, 2.1]])
    np.testing.assert_allclose(found.means[:, 0], [0.1, 0.7])
    np.testing.assert_allclose(found.covs, 0, atol=1e-25)
    with pytest.raises(ValueError, match=r"at step 2, .* has no variance"):
        filter_states(*pieces, [0], [[0]], [[0.1, 0.3], [0.7, 2.2]])


@given(st.lists(st.integers(-8, 8), min_size=5, max_size=5))
def test_estimates_follow_a_change_of_units(powers):
    (mean, cov), (x, y) = gaussian(3), np.split(10.0 ** np.array(powers), [3])
    transition = Linear(x[:, None] * A / np.r_[x, 1], 0.1 * x, 0.2 * x)
    observation = Linear(y[:, None] * H / x, -y, y * [0.3, 0.5])
    start = mean * x, cov * np.outer(x, x)
    found = smooth_states(transition, observation, *start, measurements * y, controls)
    expected = smooth_states(*linear, mean, cov, measurements, controls)
    np.testing.assert_allclose(found.means / x, expected.means, atol=1e-10)
    np.testing.assert_allclose(found.covs / np.outer(x, x), expected.covs, atol=1e-10)


@pytest.mark.parametrize("sign", [1, -1])
def test_wrapped_angles_give_the_estimates_of_unwrapped_ones(sign):
    states, torques = pendulum_log(120, seed=5)
    model = fit_dynamics(states, torques, angles=[0]), Linear(sign * np.eye(2), 0.2, 0.05)
    y = sign * states[1:] + 0.2
    # A wild velocity is no angle, and must keep its weight.
    y[60, 1] += 7
    wrapped = np.c_[np.angle(np.exp(1j * y[:, 0])), y[:, 1]]
    assert np.ptp(y[:, 0] - wrapped[:, 0]) > 6
    start = states[0], 0.01 * np.eye(2)
    found = smooth_states(*model, *start, wrapped, torques)
    expected = smooth_states(*model, *start, y, torques)
    assert found.log_likelihood < -0.25 * (7 / 0.05) ** 2
    np.testing.assert_allclose(found.means, expected.means, atol=1e-6)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood)


def test_a_step_at_a_time_equals_the_whole_and_survives_bad_input():
    whole = filter_states(*linear, *gaussian(3), measurements, controls)
    online = Filter(*linear, *gaussian(3))
    for t, (y, u) in enumerate(zip(measurements, controls[:, 0], strict=True)):
        with pytest.raises(ValueError, match=f"at step {t + 1}, measurements must be finite"):
            online.step([0, np.inf], u)
        found = online.step(None if t == 2 else y, u)
        np.testing.assert_equal(found, (whole.means[t], whole.covs[t]))
    np.testing.assert_equal((online.mean, online.cov), found)
    assert online.log_likelihood == whole.log_likelihood


def test_no_measurements_give_no_estimates():
    found = smooth_states(*linear, *gaussian(3), np.empty((0, 2)), np.empty((0, 1)))
    assert (found.covs.shape, found.log_likelihood) == ((0, 3, 3), 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation": Linear(A)}, "observation must take the state"),
        ({"transition": Linear(A.T)}, "transition must take the state"),
        ({"measurements": measurements.T}, r"measurements must have shape \(T, 2\)"),
        ({"controls": None}, r"controls must have shape \(T, 1\)"),
        ({"controls": controls[1:]}, "a row for each measurement"),
        ({"cov": np.ones(3)}, r"cov must have shape \(3, 3\)"),
        ({"transition": Linear(1e200 * A)}, "at step 1, the state diverged"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    names = "transition", "observation", "mean", "cov", "measurements", "controls"
    arguments = dict(zip(names, (*linear, *gaussian(3), measurements, controls), strict=True))
    with pytest.raises(ValueError, match=message):
        filter_states(**arguments | changes)
