"""The default posterior and the score, against enumeration and a recorded exact sampler."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gaussprop import ConvergenceWarning, SwitchingModel, hrf
from reference.switching import exact_posterior, log_loss, random_problem

COUPLINGS = ["shared", "separate", "correlated", "full"]
REGIMES = ["easy", "brisk", "rapid", "tr1", "noisy", "tr072", "variance"]


def tiny(coupling="shared", L=3, T=6, missing=(), seed=0, **changes):
    arguments, stimulus = random_problem(T, 2, 3, L, 2, coupling=coupling, seed=seed)
    model = SwitchingModel(**{**arguments, "baseline": [3.0, -2.0], **changes})
    y = model.simulate(T, stimulus, seed=seed).y
    y[list(missing)] = np.nan
    return model, y, stimulus


def assert_near_exact(model, y, stimulus, atol):
    exact, posterior = exact_posterior(model, y, stimulus), model.infer(y, stimulus, tol=atol / 5)
    assert_allclose(posterior.state_probs, exact.probs, rtol=0, atol=atol)
    assert_allclose(posterior.pair_probs, exact.pairs, rtol=0, atol=atol)
    assert_allclose(posterior.activity_mean, exact.mean, rtol=0, atol=2 * atol)
    assert_allclose(posterior.activity_var, exact.variance, rtol=2 * atol, atol=atol)
    return exact, posterior


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("missing", [(), (0, 3), range(6)])
def test_it_matches_enumeration(coupling, missing):
    model, y, stimulus = tiny(coupling, missing=missing)
    exact, posterior = assert_near_exact(model, y, stimulus, 0.025)
    assert exact.path_probs[tuple(posterior.path)] > 0.7 * exact.path_probs.max()
    assert model.score(y, stimulus) == pytest.approx(exact.log_evidence, abs=0.1)


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize(("L", "missing"), [(3, ()), (1, ()), (3, (0, 3))])
@pytest.mark.parametrize("tied", [False, True])
def test_correlated_noise_matches_enumeration(coupling, L, missing, tied):
    changes = {"covs": [[[0.3, 0.1], [0.1, 0.2]]] * 3} if tied else {}
    correlations = [0.7, 0.6, 0.55, 0.4, 0.3][: 5 if missing else 2]
    model, y, stimulus = tiny(
        coupling, L, 6, missing, noise_autocorrelation=correlations, **changes
    )
    exact, _ = assert_near_exact(model, y, stimulus, 0.025)
    assert model.score(y, stimulus) == pytest.approx(exact.log_evidence, abs=0.1)
    assert model.infer(y, stimulus, method="mean_field").evidence_bound is None


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_correlated_noise_is_exact_over_a_long_run_and_close_after_gaps(coupling):
    arguments, _ = random_problem(300, 2, 1, 5, coupling=coupling)
    arguments["covs"] *= np.eye(2)
    model = SwitchingModel(**arguments, noise_autocorrelation=[0.6, 0.55, 0.52, 0.48, 0.42, 0.38])
    y = model.simulate(300).y
    exact, _ = assert_near_exact(model, y, None, 1e-6)
    assert model.score(y) == pytest.approx(exact.log_evidence, abs=1e-7)
    y[np.random.default_rng(0).random(300) < 0.15] = np.nan
    exact = exact_posterior(model, y)
    errors = (model.infer(y).activity_mean - exact.mean) / np.sqrt(exact.variance)
    assert np.sqrt(np.mean(errors**2)) < 0.02


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("missing", [(), (0, 3)])
def test_a_response_of_one_lag_gives_the_exact_hmm(coupling, missing):
    model, y, stimulus = tiny(coupling, L=1, missing=missing)
    exact, posterior = assert_near_exact(model, y, stimulus, 1e-12)
    assert exact.path_probs[tuple(posterior.path)] == exact.path_probs.max()
    assert model.score(y, stimulus) == pytest.approx(exact.log_evidence, abs=1e-10)


@settings(max_examples=20)
@given(st.sampled_from(COUPLINGS), st.integers(2, 8), st.integers(1, 5), st.integers(0, 99))
def test_runs_shorter_than_the_response_match_enumeration(coupling, L, T, seed):
    assert_near_exact(*tiny(coupling, L, T, seed=seed), 0.04)


@pytest.mark.parametrize(
    "changes",
    [
        {"covs": np.zeros((3, 2, 2))},
        {"covs": [np.ones((2, 2)), np.eye(2), np.diag([0.0, 2.0])]},
        {"covs": [np.ones((2, 2))] * 3},
        {"response": [0, 0, 1, 0.5]},
        {"response": [[1, 0], [0.5, 0]], "noise_cov": np.eye(2)},
        {
            "transition_logits": np.where(np.eye(3) + np.eye(3, k=1), 0, -np.inf),
            "initial": [1, 0, 0],
        },
    ],
    ids=["no variance", "singular", "tied", "late response", "unseen feature", "left to right"],
)
def test_degenerate_models_match_enumeration(changes):
    model, y, stimulus = tiny(**changes)
    exact, posterior = assert_near_exact(model, y, stimulus, 0.03)
    assert not posterior.state_probs[exact.probs == 0].any()
    assert model.score(y, stimulus) == pytest.approx(exact.log_evidence, abs=0.1)


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_one_state_over_a_long_censored_run_is_the_gaussian_posterior(coupling):
    arguments, _ = random_problem(300, 2, 1, 5, coupling=coupling)
    if coupling == "separate":
        # Only then is all the activity integrated out, with nothing left to sample.
        arguments["covs"] *= np.eye(2)
    model = SwitchingModel(**arguments)
    y = model.simulate(300).y
    y[[7, 8, 9, 10, 11, 12, 13, 150]] = np.nan
    exact, _ = assert_near_exact(model, y, None, 1e-6)
    assert model.score(y) == pytest.approx(exact.log_evidence, abs=1e-7)


def test_a_drift_is_followed_exactly_across_short_gaps():
    model = SwitchingModel(**random_problem(1, 2, 1, 3)[0], noise_autocorrelation=[0.95])
    y = model.simulate(60).y
    y[np.arange(60) % 7 > 1] = np.nan
    exact, _ = assert_near_exact(model, y, None, 1e-6)
    assert model.score(y) == pytest.approx(exact.log_evidence, abs=1e-7)


def recorded(cases, case):
    with np.load(cases / "switching_posterior.npz") as stored:
        fields = {key.split("/")[1]: stored[key] for key in stored if key.startswith(case + "/")}
    y, states, exact = (fields.pop(name) for name in ("y", "states", "exact_probs"))
    return SwitchingModel(**fields), y, states, exact


@pytest.mark.parametrize("regime", REGIMES)
def test_it_matches_the_recorded_exact_sampler(cases, regime):
    for number in 0, 1:
        model, y, states, exact = recorded(cases, f"{regime}_{number}")
        probs = model.infer(y).state_probs
        assert log_loss(probs, states) == pytest.approx(log_loss(exact, states), abs=0.015)
        assert np.sqrt(np.mean((probs - exact) ** 2)) < 0.02


@pytest.mark.parametrize("regime", REGIMES)
def test_it_is_calibrated_on_fresh_censored_runs(cases, regime):
    """Only the true posterior expects the loss that it then suffers."""
    model = recorded(cases, f"{regime}_0")[0]
    runs = [model.simulate(200, seed=seed) for seed in range(12)]
    for run in runs:
        run.y[[20, 21, 22, 90, 140]] = np.nan
    posteriors = model.infer([run.y for run in runs], tol=0.03)
    probs = np.concatenate([posterior.state_probs for posterior in posteriors])
    entropy = -np.sum(probs * np.log(np.maximum(probs, 1e-4)), axis=1).mean()
    loss = log_loss(probs, np.concatenate([run.states for run in runs]))
    assert loss == pytest.approx(entropy, abs=0.015, rel=0.15)


def test_tiny_noise_gives_the_hmm_of_the_true_activity(cases):
    easy = recorded(cases, "brisk_0")[0]
    model = SwitchingModel(
        easy.means, easy.covs, hrf(2), 1e-5 * easy.noise_cov, easy.transition_logits
    )
    run = model.simulate(300)
    posterior = model.infer(run.y)
    assert posterior.iterations < 1000
    direct = SwitchingModel(
        easy.means, easy.covs, [1], 1e-9 * easy.noise_cov, easy.transition_logits
    )
    assert_allclose(
        posterior.state_probs[:-9], direct.infer(run.activity).state_probs[:-9], atol=0.1
    )


def test_it_follows_a_change_of_units_and_offsets(cases):
    model, y, _, _ = recorded(cases, "brisk_0")
    units = 10.0 ** np.arange(-12, 12, 3)
    square = np.outer(units, units)
    moved = SwitchingModel(
        model.means * units / 1e3,
        model.covs * square / 1e6,
        model.response * 1e3,
        model.noise_cov * square,
        model.transition_logits,
        baseline=1e6 * units,
    )
    plain, other = model.infer(y), moved.infer((y + 1e6) * units)
    assert_allclose(other.state_probs, plain.state_probs, atol=1e-5)
    assert_allclose(other.activity_mean * 1e3 / units, plain.activity_mean, atol=1e-5)
    assert moved.score((y + 1e6) * units) == pytest.approx(
        model.score(y) - 200 * np.log(units).sum()
    )


def test_the_seed_fixes_the_draws():
    model, y, stimulus = tiny()
    first, again, other = (model.infer(y, stimulus, seed=seed).state_probs for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert 0 < np.abs(first - other).max() < 0.03


@pytest.mark.parametrize("max_iter", [1, 2, 7])
def test_too_few_sweeps_warn_but_give_probabilities(max_iter):
    model, y, stimulus = tiny()
    with pytest.warns(ConvergenceWarning):
        posterior = model.infer(y, stimulus, max_iter=max_iter)
    assert (posterior.iterations, posterior.converged) == (max_iter, False)
    assert_allclose(posterior.state_probs.sum(axis=1), 1)
    assert np.isfinite(posterior.activity_var).all()


def test_an_unknown_stimulus_is_summed_over_its_typical_values():
    typical = np.array([[2.0, 0], [-3, 1], [0, 4]])
    model, y, stimulus = tiny(L=1, T=4, typical_stimuli=typical)
    stimulus[2, 0] = np.nan
    options = [np.where(np.isnan(stimulus), row, stimulus) for row in typical]
    exacts = [exact_posterior(model, y, option) for option in options]
    weights = np.exp([exact.log_evidence for exact in exacts])
    weights /= weights.sum()
    posterior = model.infer(y, stimulus)
    assert_allclose(posterior.state_probs, np.tensordot(weights, [e.probs for e in exacts], 1))
    assert_allclose(model.estimate_stimulus(posterior, stimulus), np.tensordot(weights, options, 1))


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_mean_field_leaves_missing_frames_out(coupling):
    """With one state its means are exact, and with any number its bound is one."""
    arguments, _ = random_problem(150, 2, 1, 4, coupling=coupling)
    model = SwitchingModel(**arguments, baseline=[5, 6])
    y = model.simulate(150).y
    y[[0, 30, 31, 32, 33, 34, 70, 149]] = np.nan
    posterior = model.infer(y, method="mean_field", tol=1e-11)
    assert_allclose(posterior.activity_mean, exact_posterior(model, y).mean, atol=1e-8)
    model, y, stimulus = tiny(coupling, missing=(1, 2))
    bound = model.infer(y, stimulus, method="mean_field").evidence_bound
    assert 0 < exact_posterior(model, y, stimulus).log_evidence - bound < 4
