import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import gaussprop
from gaussprop import GaussianProcess, Linear, pieces, rollout, sample_rollouts
from reference import gp as gp_reference
from reference import loops as reference
from reference.loops_problems import gaussian, gentle_gp, gentle_problem

ERRORS = ["independent", "persistent"]
controls = np.random.default_rng(0).normal(size=(15, 2))


@pytest.mark.parametrize("differences", [True, False])
@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("scale", [0, 0.3])
def test_independent_errors_follow_a_chain_of_reference_steps(differences, noise, scale):
    arguments, start = gentle_problem(40, 5, 3), gaussian(3, scale)
    options = {"differences": differences, "noise": noise, "model_error": "independent"}
    found = rollout(GaussianProcess(*arguments), *start, controls, **options)
    model = reference.gp_model(*arguments, noise=noise)
    expected = reference.rollout(model, *start, controls, differences=differences)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-8 * max(np.abs(b).max(), 0.1))


def test_a_closed_loop_keeps_the_covariance_of_state_and_control():
    arguments, start = gentle_problem(40, 5, 3), gaussian(3)
    policy = pieces.Chain(Linear(controls[:3].T), pieces.Saturation([1, 2]))
    gp = GaussianProcess(*arguments)
    found = rollout(gp, *start, policy=policy, steps=15, model_error="independent")
    model = reference.gp_model(*arguments)
    expected = reference.rollout(model, *start, controls, policy=policy.propagate)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)


@pytest.mark.parametrize("model_error", ERRORS)
def test_a_linear_model_without_controls_is_exact(model_error):
    matrix, start = np.array([[-0.1, 0.3], [-0.2, 0.0]]), gaussian(2)
    model, none = Linear(matrix, 0.1, [0, 0.2]), np.empty((9, 0))
    expected = reference.rollout(reference.linear_model(matrix, 0.1, [0, 0.2]), *start, none)
    for given_as in {"controls": none}, {"steps": 9}:
        found = rollout(model, *start, model_error=model_error, **given_as)
        np.testing.assert_allclose(found.means, expected[0], atol=1e-14)
        np.testing.assert_allclose(found.covs, expected[1], atol=1e-14)


@pytest.mark.parametrize("model_error", ERRORS)
@pytest.mark.parametrize("noise", [True, False])
def test_covariances_stay_valid_over_1000_steps_at_snr_1000(model_error, noise):
    x = np.random.default_rng(0).uniform(-2, 2, (80, 2))
    change = 0.1 * np.c_[x[:, 1], -np.sin(x[:, 0]) - 0.1 * x[:, 1]]
    gp = GaussianProcess(x, change, 2.0, 0.3, 3e-4)
    options = {"steps": 1000, "noise": noise, "model_error": model_error}
    covs = rollout(gp, [1, 0], np.zeros((2, 2)), **options).covs
    np.testing.assert_array_equal(covs, covs.swapaxes(1, 2))
    values = np.linalg.eigvalsh(covs)
    assert np.all(values[:, 0] >= -1e-14 * values[:, 1])
    assert 0 < values[-1, 1] < 10


def drift_problem(steps):
    """A state that only sums the errors of a function of the control."""
    x = np.c_[np.zeros(6), np.linspace(-3, 3, 6)]
    arguments = x, np.sin(x[:, 1:]), np.array([[1e9, 0.7]]), np.array([0.8]), np.array([0.1])
    return arguments, np.random.default_rng(1).uniform(-4, 4, steps)


@pytest.mark.parametrize("steps", [12, 600])
def test_persistent_errors_sum_the_posterior_covariance(steps):
    arguments, u = drift_problem(steps)
    (output,) = gp_reference.exact_posterior(*arguments)
    joint = reference.posterior_cov(output, np.c_[0 * u, u]) + 0.01 * np.eye(steps)
    found = rollout(GaussianProcess(*arguments), [0], [[0]], u, model_error="persistent")
    expected = joint.cumsum(0).cumsum(1).diagonal()
    np.testing.assert_allclose(found.covs[1:, 0, 0], expected, rtol=1e-4)


def test_a_long_path_keeps_its_correlations():
    gp, u = GaussianProcess([[0, -1e3]], [0], [1e9, 1], 1, 0.1), 0.6 * np.arange(700)
    found = rollout(gp, [0], [[0]], u, noise=False, model_error="persistent")
    expected = np.exp(-0.5 * (u[:, None] - u) ** 2).cumsum(0).cumsum(1).diagonal()
    np.testing.assert_allclose(found.covs[1:, 0, 0], expected, rtol=1e-5)


def test_the_first_step_is_the_same_under_both_errors():
    gp = gentle_gp(30, 5, 3)
    one, other = (rollout(gp, *gaussian(3), controls[:1], model_error=each) for each in ERRORS)
    np.testing.assert_equal(one, other)


def test_particles_keep_one_draw_of_the_function():
    arguments, u = drift_problem(6)
    outputs, x = gp_reference.exact_posterior(*arguments), np.c_[0 * u, u]
    paths = sample_rollouts(GaussianProcess(*arguments), [0], [[0]], u, particles=40_001)
    draws = np.diff(paths[..., 0])
    np.testing.assert_allclose(draws.mean(0), gp_reference.predict(outputs, x)[0][:, 0], atol=0.015)
    expected = reference.posterior_cov(outputs[0], x) + 0.01 * np.eye(6)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.015)


@pytest.mark.parametrize("sparse", [False, True])
def test_persistent_errors_match_particles_through_a_composition(sparse):
    x, y, scales, signal, noise = gentle_problem(25, 4, 2, snr=10)
    inducing = x[:12] if sparse else None
    gp = GaussianProcess(x, y / 5, scales, signal / 5, noise / 5, inducing_inputs=inducing)
    known = Linear([[0, 0.2, 0], [-0.1, 0, 0.1]], noise_std=0.003)
    learned = gaussprop.Dynamics(gp, angles=[0], known=known)
    model = pieces.Sum(pieces.Chain(learned, Linear([[1, 1], [0, 2]])), gentle_gp(60, 3, 2, seed=3))
    start, options = gaussian(2, 0.01), {"policy": Linear([-0.5, -1]), "steps": 8}
    ends = sample_rollouts(model, *start, particles=8000, **options)[:, -1]
    independent, persistent = (rollout(model, *start, model_error=e, **options) for e in ERRORS)
    size = np.abs(np.cov(ends.T)).max()
    np.testing.assert_allclose(persistent.covs[-1], np.cov(ends.T), atol=0.08 * size)
    assert np.abs(independent.covs[-1] - np.cov(ends.T)).max() > 0.3 * size


def test_batches_broadcast_and_do_not_depend_on_the_threads():
    gp, (mean, cov) = gentle_gp(40, 5, 3), gaussian(3)
    means, sequences = mean + np.arange(3)[:, None, None], np.array([controls, -controls])

    def run():
        return rollout(gp, means, cov, sequences), sample_rollouts(gp, mean, cov, sequences, seed=4)

    with threadpool_limits(1):
        alone = run()
    np.testing.assert_equal(run(), alone)
    assert alone[1].shape == (2, 1000, 16, 3)
    np.testing.assert_array_equal(alone[0].covs[2, 1], rollout(gp, mean + 2, cov, -controls).covs)
    assert not np.array_equal(sample_rollouts(gp, mean, cov, sequences), alone[1])


@given(st.lists(st.integers(-8, 8), min_size=5, max_size=5), st.sampled_from(ERRORS), st.booleans())
def test_results_follow_a_change_of_units(powers, model_error, certain):
    (x, y, scales, signal, noise), (mean, cov) = gentle_problem(20, 5, 3), gaussian(3)
    cov, unit = cov * (not certain), 10.0 ** np.array(powers)

    def run(unit):
        own, square = unit[:3], np.outer(unit[:3], unit[:3])
        gp = GaussianProcess(x * unit, y * own, scales * unit, signal * own, noise * own)
        found = rollout(gp, mean * own, cov * square, controls * unit[3:], model_error=model_error)
        return np.c_[found.means / own, (found.covs / square).reshape(-1, 9)]

    np.testing.assert_allclose(run(unit), run(np.ones(5)), atol=1e-8)


def test_an_online_model_has_persistent_errors_like_any_other():
    gp, start = gentle_gp(20, 5, 3), gaussian(3)
    found = rollout(gaussprop.OnlineGaussianProcess(gp, 40), *start, controls)
    np.testing.assert_allclose(found.covs, rollout(gp, *start, controls).covs, atol=1e-9)


@pytest.mark.parametrize("run", [rollout, sample_rollouts])
def test_divergence_names_the_step(run):
    with pytest.raises(ValueError, match=r"at step 4, .* diverged"):
        run(Linear(1e100), [1.0], [[0.0]], steps=9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mean": np.zeros(5)}, r"mean must have shape \(3,\)"),
        ({"cov": -np.eye(3)}, "cov must be positive semi-definite"),
        ({"controls": controls.T}, r"controls must have shape \(H, 2\)"),
        ({"controls": [[0, 0], [0, np.nan]]}, "at step 2, controls must be finite"),
        ({"controls": None}, "give controls"),
        ({"steps": 3}, "to match steps"),
        ({"policy": Linear(np.ones((2, 3)))}, "not both"),
        ({"policy": Linear(np.ones(3)), "controls": None}, "policy must have 3 inputs and 2 out"),
        ({"policy": Linear(np.ones((2, 3))), "controls": None}, "steps must be given"),
        ({"model": Linear(np.ones((3, 2)))}, "model must take the state"),
        ({"model_error": "none"}, "model_error must be"),
        ({"cov": 1e200 * np.eye(3)}, "at step 1, a Gaussian process refused its input"),
        ({"model": Linear(np.eye(3)), "controls": None, "steps": 10**12}, "steps must lie"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    model = gentle_gp(9, 5, 3)
    arguments = {"model": model, "mean": np.zeros(3), "cov": np.eye(3), "controls": controls}
    with pytest.raises(ValueError, match=message):
        rollout(**arguments | changes)
