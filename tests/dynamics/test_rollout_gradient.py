"""The reverse pass of a whole rollout, which PyTorch and JAX call."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gaussprop
from gaussprop import Linear, _core, pieces
from gaussprop.pieces._piece import core_of
from reference.loops import central_difference, symmetric_difference
from reference.loops_problems import gaussian, gentle_gp, gentle_problem

H = 6
rng = np.random.default_rng(0)
controls, (mean, cov) = rng.normal(size=(H, 2)), gaussian(3)
by_means, by_covs = rng.normal(size=(H + 1, 3)), 10 * rng.normal(size=(H + 1, 3, 3))


def sparse_gp(approximation):
    arguments = gentle_problem(40, 5, 3)
    inducing = arguments[0][:12]
    return gaussprop.GaussianProcess(
        *arguments, inducing_inputs=inducing, approximation=approximation
    )


MODELS = {
    "exact": gentle_gp(30, 5, 3),
    "variational": sparse_gp("variational"),
    "fitc": sparse_gp("fitc"),
    "dynamics": gaussprop.Dynamics(
        gentle_gp(30, 6, 3), angles=[1], known=Linear(0.1 * np.eye(3, 5, 2))
    ),
    # An error that passes through a nonlinear piece, and then through a second process.
    "deep": pieces.Chain(gentle_gp(20, 5, 2), pieces.AngleFeatures(2, [0]), gentle_gp(20, 3, 3)),
    # So wide that the process keeps no Jacobians on its tape.
    "wide": pieces.Chain(Linear(0.3 * rng.normal(size=(22, 5))), gentle_gp(20, 22, 3)),
}
POLICIES = {
    "linear": pieces.LinearPolicy(rng.normal(size=(2, 3)), 0.3),
    "rbf": pieces.Chain(
        pieces.RbfPolicy(rng.normal(size=(4, 3)), rng.normal(size=(4, 2)), 1.5),
        pieces.Saturation([1, 2]),
    ),
}


def vjp(model, mean, cov, controls, by, *, policy=None, steps=None, finite=True, **options):
    system = _core.loops.System(
        core_of(model, "model"),
        policy and core_of(policy, "policy"),
        options.get("differences", True),
        options.get("noise", True),
    )
    persistent = options.get("model_error", "persistent") == "persistent"
    start = _core.loops.Start(mean, cov, controls, steps)
    return _core.loops.rollout_vjp(system, start, persistent, *by, finite)


def assert_agrees_with_differences(model, mean, cov, controls, by, policy=None, **options):
    def total(m=mean, s=cov, u=controls, policy=policy):
        states = gaussprop.rollout(model, m, s, u, policy=policy, **options)
        return np.sum(states.means * by[0]) + np.sum(states.covs * by[1])

    wrt_controls, wrt_parameters, wrt_mean, wrt_cov = vjp(
        model, mean, cov, controls, by, policy=policy, **options
    )
    close = {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(wrt_mean, central_difference(lambda m: total(m=m), mean), **close)
    np.testing.assert_allclose(wrt_cov, symmetric_difference(lambda s: total(s=s), cov), **close)
    if policy is None:
        expected = central_difference(lambda u: total(u=u), controls)
        np.testing.assert_allclose(wrt_controls, expected, **close)
    else:
        expected = central_difference(
            lambda p: total(policy=policy.with_parameters(p)), policy.parameters
        )
        np.testing.assert_allclose(wrt_parameters, expected, **close)


@pytest.mark.parametrize("model_error", ["independent", "persistent"])
@pytest.mark.parametrize("policy", [None, *POLICIES])
@pytest.mark.parametrize(("differences", "noise"), [(True, True), (False, False)])
@pytest.mark.parametrize("model", MODELS)
def test_gradients_agree_with_finite_differences(model, differences, noise, policy, model_error):
    options = {"differences": differences, "noise": noise, "model_error": model_error, "steps": H}
    given, by = None if policy else controls, (by_means, by_covs)
    assert_agrees_with_differences(
        MODELS[model], mean, cov, given, by, POLICIES.get(policy), **options
    )


def test_the_gradient_holds_on_a_path_that_returns_to_its_points():
    """Such points bring no new variable to the persistent errors."""
    x = np.linspace(-2, 2, 6)
    model = pieces.Chain(pieces.Select(2, [1]), gaussprop.GaussianProcess(x, np.sin(x), 1, 1, 0.2))
    revisits = np.array([0.3, 0.3, 1.1, 0.3, -0.5, 1.1, -1.4, 0.3])[:, None]
    assert_agrees_with_differences(model, np.zeros(1), np.eye(1), revisits, (1.0, 1.0))


def test_each_item_of_a_batch_gets_its_own_gradient_on_any_number_of_threads():
    means, by = mean + rng.normal(size=(9, 3)), rng.normal(size=(9, H + 1, 3))
    batch = vjp(MODELS["dynamics"], means, cov, controls, (by, by_covs))
    with threadpool_limits(1):
        alone = [
            vjp(MODELS["dynamics"], m, cov, controls, (own, by_covs))
            for m, own in zip(means, by, strict=True)
        ]
    for together, each in zip(batch, zip(*alone, strict=True), strict=True):
        np.testing.assert_array_equal(together, each)


def test_no_steps_leave_the_starts_own_cotangents():
    by = by_means[:1], by_covs[:1]
    *_, wrt_mean, wrt_cov = vjp(MODELS["exact"], mean, cov, controls[:0], by)
    np.testing.assert_array_equal(wrt_mean, by_means[0])
    np.testing.assert_allclose(wrt_cov, (by_covs[0] + by_covs[0].T) / 2)


def test_an_infinite_cotangent_is_refused_or_spoils_only_its_own_item():
    by = np.array([1.0, np.inf])[:, None, None], 0.0
    arguments = MODELS["exact"], np.stack([mean, mean]), cov, controls, by
    with pytest.raises(ValueError, match="means_cotangent must be finite"):
        vjp(*arguments)
    wrt_controls = vjp(*arguments, finite=False)[0]
    assert np.isfinite(wrt_controls[0]).all()
    assert np.isnan(wrt_controls[1]).all()
