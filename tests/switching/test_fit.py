"""EM, on runs simulated from known parameters."""

import pickle
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import butter, sosfiltfilt
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from gaussprop import ConvergenceWarning, SwitchingModel, fit_switching, hrf
from gaussprop.switching import choose_n_states, match_states, summarise_states
from reference.switching import random_problem

RESPONSE = hrf(2) / np.linalg.norm(hrf(2))


def truth(stay=0.8, D=8, K=4, S=0, **changes):
    arguments, _ = random_problem(1, D, K, 1, S)
    logits = np.log(np.where(np.eye(K), stay, (1 - stay) / (K - 1)))
    settings = {"response": RESPONSE, "transition_logits": logits, "initial": None}
    return SwitchingModel(**{**arguments, **settings, **changes})


def draw(model, count=8, frames=200, first=0):
    return [model.simulate(frames, seed=first + i).y for i in range(count)]


def accuracies(true, fitted, change=lambda y: y, order=None):
    """On held-out runs, with the true parameters and with the fitted."""
    runs = [true.simulate(200, seed=100 + i) for i in range(5)]
    states = np.concatenate([run.states for run in runs])

    def labels(model, ys):
        return np.concatenate([p.state_probs.argmax(axis=1) for p in model.infer(ys, tol=0.03)])

    order = match_states(true, fitted).second if order is None else order
    known, found = labels(true, [r.y for r in runs]), labels(fitted, [change(r.y) for r in runs])
    return np.mean(known == states), np.mean(found == order[states])


@pytest.mark.parametrize("stay", [0.67, 0.9])
def test_a_default_fit_recovers_the_model(stay):
    true = truth(stay)
    fitted = fit_switching(draw(true), 4, RESPONSE)
    known, found = accuracies(true, fitted)
    assert found > known - 0.02
    order = match_states(true, fitted).second
    assert_allclose(fitted.means[order], true.means, atol=0.25)
    assert_allclose(fitted.covs.mean(axis=0), true.covs.mean(axis=0), atol=0.1)
    assert_allclose(fitted.noise_cov, true.noise_cov, atol=0.07)
    assert_allclose(np.diag(softmax(fitted.transition_logits, axis=1)), stay, atol=0.07)
    assert not fitted.baseline.any()
    assert fitted.noise_autocorrelation is None
    assert np.diff(fitted.fit_record.log_likelihoods).min() > -5
    assert fitted.fit_record.converged
    assert pickle.loads(pickle.dumps(fitted)).fit_record.converged


@pytest.mark.parametrize("through_response", [False, True])
def test_uncentred_censored_runs_in_any_units_are_fitted_as_well(through_response):
    units, rng = 10.0 ** np.arange(-12, 12, 3), np.random.default_rng(0)
    true = truth(means=truth().means + 1e4) if through_response else truth(baseline=np.full(8, 1e4))
    runs = [true.simulate(frames, seed=frames).y for frames in (3, 90, 150, 260, 400, 700)]
    for y in runs:
        y[rng.random(len(y)) < 0.08] = np.nan
    fitted = fit_switching(
        [y * units for y in runs] + [np.full((9, 8), np.nan)], 4, RESPONSE, n_restarts=3
    )
    square = np.outer(units, units)
    unscaled = SwitchingModel(
        fitted.means / units, fitted.covs / square, RESPONSE, fitted.noise_cov / square,
        fitted.transition_logits, baseline=fitted.baseline / units,
    )  # fmt: skip
    known, found = accuracies(
        true, fitted, lambda y: y * units, match_states(true, unscaled).second
    )
    assert found > known - 0.02
    assert_allclose(unscaled.baseline, true.baseline, atol=1)


@pytest.mark.parametrize("spread", [1, 20])
def test_runs_with_a_baseline_each_still_give_their_states(spread):
    true, rng = truth(), np.random.default_rng(0)

    def raw(y):
        return y + rng.normal(1000, spread, 8)

    parts = ([raw(y) for y in draw(true, first=first)] for first in (0, 8))
    fitted, other = (fit_switching(runs, 4, RESPONSE, n_restarts=3) for runs in parts)
    centred = truth(means=true.means - true.means.mean(axis=0))
    known, found = accuracies(true, fitted, raw, match_states(centred, fitted).second)
    # Centring a run also removes the part of its mean that its states gave it.
    assert found > known - 0.05
    assert match_states(fitted, other).distances.max() < 0.5


def test_baselines_that_may_be_states_are_kept_with_a_warning():
    runs = [NOISE[:, :2], NOISE[:, 2:4] + 9]
    with pytest.warns(UserWarning, match="lie far apart"):
        model = fit_switching(runs, 2, [1.0], n_restarts=1)
    assert_allclose(np.sort(model.baseline + model.means, axis=0), [[0, 0], [9, 9]], atol=0.4)


@pytest.mark.parametrize(("censored", "learn"), [(0, False), (0.1, "shared")])
def test_drifting_noise_is_found_and_takes_up_no_state(censored, learn):
    correlations, rng = 0.8 * 0.95 ** np.arange(1, 7), np.random.default_rng(0)
    true = truth(noise_cov=3 * truth().noise_cov, noise_autocorrelation=correlations)
    runs = [y + 50 for y in draw(true)]
    for y in runs:
        y[rng.random(len(y)) < censored] = np.nan
    fitted = fit_switching(runs, 4, RESPONSE, n_restarts=3, learn_response=learn)
    shifted = truth(baseline=np.full(8, 50))
    known, found = accuracies(true, fitted, lambda y: y + 50, match_states(shifted, fitted).second)
    assert found > known - 0.02
    assert fitted.noise_autocorrelation[0] == pytest.approx(correlations[0], abs=0.06)
    assert_allclose(fitted.baseline, 50, atol=1)
    assert fitted.response @ RESPONSE > 0.99
    white = fit_switching(runs, 4, RESPONSE, n_restarts=1, noise_order=0)
    assert white.noise_autocorrelation is None
    # Later lags trade off against the activity's variance, so held-out runs judge them.
    held = draw(true, 2, first=50)
    lost, lost_if_white = (
        true.score(held) - m.score([y + 50 for y in held]) for m in (fitted, white)
    )
    assert lost < 0.25 * lost_if_white


@pytest.mark.parametrize("censored", [slice(0), slice(0, None, 4)], ids=["none", "a quarter"])
def test_a_drift_is_found_in_few_iterations_and_across_gaps(censored):
    true = truth(0.9, 4, 3, noise_cov=np.eye(4), noise_autocorrelation=[0.95])
    runs = draw(true, 4)
    for y in runs:
        y[censored] = np.nan
    fitted = fit_switching(runs, 3, RESPONSE, n_restarts=3, max_iter=150, tol=0.02)
    assert fitted.noise_autocorrelation[1] == pytest.approx(0.95**2, abs=0.06)


def test_low_pass_filtered_runs_keep_their_states():
    true = truth(0.9, 3, 3, means=2 * np.eye(3))

    def filtered(y):
        return sosfiltfilt(butter(5, 0.1, fs=0.5, output="sos"), y, axis=0)

    fitted = fit_switching([filtered(y) for y in draw(true, 4)], 3, RESPONSE, n_restarts=3)
    known, found = accuracies(true, fitted, filtered)
    assert found > known - 0.1


@pytest.mark.parametrize("offset", [0, 1000])
def test_runs_whose_first_frames_are_censored_get_no_fanciful_baseline(offset):
    true = truth(baseline=np.full(8, offset))
    runs = draw(true, 4)
    for y in runs:
        y[:10] = np.nan
    fitted = fit_switching(runs, 4, RESPONSE, n_restarts=3)
    assert_allclose(fitted.baseline, np.nanmean(runs, axis=(0, 1)) if offset else 0)
    expected = offset + true.means * RESPONSE.sum()
    assert_allclose(fitted.frame_means[match_states(true, fitted).second], expected, atol=0.5)


def test_ctrl_c_stops_a_fit_within_a_second():
    runs = draw(truth(), 2, 5000)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        fit_switching(runs, 4, RESPONSE)
    assert time.perf_counter() - start < 1.5


@pytest.mark.parametrize("size", [1e-8, 1e8])
def test_the_activity_follows_a_change_of_the_response_s_units(size):
    runs = draw(truth(D=3, K=2), count=1)
    plain, scaled = (fit_switching(runs, 2, c * RESPONSE, n_restarts=1) for c in (1, size))
    assert_allclose(size * scaled.means, plain.means, atol=0.02)
    assert_allclose(size**2 * scaled.covs, plain.covs, atol=0.02)


def test_few_frames_tie_the_covariances_unless_they_differ():
    for scales, tied in ([1, 1], True), ([0.03, 1], False):
        true = truth(0.9, 8, 2, covs=np.multiply.outer(scales, np.eye(8)), noise_cov=np.eye(8) / 20)
        covs = fit_switching(draw(true, 2, 170), 2, RESPONSE, n_restarts=1).covs
        assert np.array_equal(covs[0], covs[1]) == tied


def test_states_that_differ_only_in_covariance_are_found():
    covs = [np.diag([4, 0.2, 1]), np.diag([0.2, 4, 1])]
    true = truth(0.96, 3, 2, means=np.zeros((2, 3)), covs=covs, noise_cov=0.05 * np.eye(3))
    known, found = accuracies(true, fit_switching(draw(true, 5), 2, RESPONSE))
    assert found > known - 0.02 > 0.85


@pytest.mark.parametrize("covariance", ["diag", "tied"])
@pytest.mark.parametrize("coupling", ["separate", "full"])
def test_every_covariance_and_shape_of_response_is_fitted(covariance, coupling):
    response = random_problem(1, 3, 2, 3, coupling=coupling)[0]["response"]
    true = truth(
        0.9, 3, 2, response=response, means=[[1, 0, -1], [-1, 1, 0]], covs=[0.3 * np.eye(3)] * 2
    )
    fitted = fit_switching(draw(true, 4), 2, response, covariance=covariance, n_restarts=2)
    assert_allclose(fitted.means[match_states(true, fitted).second], true.means, atol=0.2)
    assert_array_equal(
        fitted.covs, fitted.covs * np.eye(3) if covariance == "diag" else fitted.covs[::-1]
    )


@pytest.mark.parametrize("learn", ["shared", "per_feature"])
def test_a_response_that_peaks_two_seconds_late_is_recovered(learn):
    late = np.concatenate([[0], RESPONSE[:-1]])
    true = truth(response=late, noise_cov=0.2 * np.eye(8))
    fitted = fit_switching(draw(true), 4, hrf(2), learn_response=learn)
    learned = fitted.response.reshape(17, -1)
    assert_allclose(np.linalg.norm(learned, axis=0), np.linalg.norm(hrf(2)))
    assert np.all(late @ learned / np.linalg.norm(hrf(2)) > 0.97)


def test_each_feature_gets_its_own_response():
    response = np.column_stack([hrf(tr)[:14] for tr in (1.5, 2, 2.4, 2)])
    response /= np.linalg.norm(response, axis=0)
    true = truth(
        0.85,
        4,
        3,
        response=response,
        noise_cov=0.1 * np.eye(4),
        means=2 * np.eye(3, 4) + np.eye(3, 4, 1),
    )
    fitted = fit_switching(draw(true), 3, response[:, 1], learn_response=True, n_restarts=3)
    assert np.all(np.sum(fitted.response * response, axis=0) > 0.98)
    assert response[:, 0] @ response[:, 1] < 0.92


def test_stimulus_weights_are_shrunk_and_unknown_stimuli_are_estimated():
    weights = np.zeros((3, 2, 2))
    weights[0, :, 1] = 6
    true = truth(
        D=4,
        K=2,
        means=2 * np.eye(2, 4),
        stimulus_weights=weights,
        transition_logits=[[3, 0], [3, 0]],
    )
    rng = np.random.default_rng(0)
    stimuli = [np.repeat(rng.integers(2, size=(40, 3)), 5, axis=0).astype(float) for _ in range(6)]
    runs = [true.simulate(200, stimulus, seed=i).y for i, stimulus in enumerate(stimuli)]
    given = [1000 * stimulus for stimulus in stimuli]
    given[0][:] = np.nan
    given[1][50:70, 0] = np.nan
    fitted = fit_switching(runs, 2, RESPONSE, stimulus=given, n_restarts=3)
    first, second = match_states(true, fitted).second
    effects = 1000 * (fitted.stimulus_weights[:, :, second] - fitted.stimulus_weights[:, :, first])
    assert np.all(effects[0] > 4)
    assert np.all(np.abs(effects[1:]) < 1.2)
    estimates = fitted.fit_record.stimulus
    assert np.mean((estimates[0][:, 0] > 500) == stimuli[0][:, 0]) > 0.85
    assert_array_equal(estimates[1][:, 1:], given[1][:, 1:])
    shrunk = fit_switching(runs, 2, RESPONSE, stimulus=given, n_restarts=1, shrinkage=1e6)
    assert np.abs(1000 * shrunk.stimulus_weights).max() < 0.01


def test_the_result_does_not_depend_on_the_thread_count():
    runs, fits = draw(truth(), 3, 60), []
    for threads in 1, 2, 3:
        with threadpool_limits(threads, "openmp"):
            fits.append(pickle.dumps(fit_switching(runs, 3, RESPONSE, n_restarts=2, tol=1)))
    assert fits[0] == fits[1] == fits[2]


def test_held_out_runs_choose_the_true_number_of_states():
    choice = choose_n_states(
        draw(truth(0.9, 5, 3), 6, 120), [5, 2, 3], RESPONSE, n_folds=2, n_restarts=2
    )
    assert (choice.n_states, choice.candidates) == (3, [2, 3, 5])
    assert choice.scores[1] - choice.scores[0] > 3 * choice.errors[0]


def test_summaries_are_those_of_the_true_path_when_that_is_clear():
    model = truth(0.9, means=30 * np.eye(4, 8), response=[1, 0.5])
    run = model.simulate(400)
    summary = summarise_states([model.infer(run.y)] * 2, tr=2)
    frames = np.bincount(run.states)
    visits = np.bincount(run.states[np.diff(run.states, prepend=-1) != 0])
    assert_allclose(summary.occupancy, frames / 400)
    assert_allclose(summary.lifetimes, 2 * frames / visits)
    assert summary.switching_rate == pytest.approx((visits.sum() - 1) / (2 * 399))


NOISE = np.random.default_rng(0).standard_normal((60, 40))


@pytest.mark.parametrize(
    ("runs", "n_states"),
    [
        (NOISE[:, :2], 12),
        (NOISE[:12], 3),
        (NOISE[:2, :3], 2),
        (list(NOISE[:, :3].reshape(60, 1, 3)), 2),
        (NOISE[:, [0, 0, 1]], 2),
        (np.repeat([[0.0], [1.0]], 30, axis=0), 4),
        (NOISE[:, :2], 1),
    ],
    ids=[
        "many states",
        "many features",
        "two frames",
        "single frames",
        "copies",
        "no noise",
        "one state",
    ],
)
@pytest.mark.parametrize("response", [RESPONSE, [1.0]], ids=["slow", "instant"])
@pytest.mark.filterwarnings("ignore::gaussprop.ConvergenceWarning")
def test_scant_data_give_a_sound_model(runs, n_states, response):
    model = fit_switching(runs, n_states, response, n_restarts=4, max_iter=100)
    y = runs[0] if isinstance(runs, list) else runs
    assert np.all(np.linalg.eigvalsh(model.covs) > 0)
    assert np.isfinite(model.score(y))
    assert_allclose(model.infer(y, max_iter=100).state_probs.sum(axis=1), 1)


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="in 3 iterations"):
        record = fit_switching(NOISE[:, :2], 2, RESPONSE, max_iter=3).fit_record
    assert (record.converged, list(record.iterations)) == (False, [1, 2, 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"runs": np.column_stack([NOISE[:, 0], np.full(60, 7.0)])},
            "feature 1 of runs is constant",
        ),
        ({"runs": np.full((9, 2), np.nan)}, "not missing, got 0"),
        ({"runs": []}, "at least one run"),
        ({"runs": NOISE[0]}, r"runs\[0\] must have shape"),
        ({"runs": [NOISE, NOISE.T]}, r"runs\[1\] has 40 rows"),
        ({"runs": NOISE * 1e200}, "too large or small"),
        ({"n_states": 0}, "n_states must be at least 1"),
        ({"n_states": 61}, "the 60 observed frames"),
        ({"runs": [NOISE[0], NOISE[1, :9]]}, r"runs\[0\] must have shape \(frames, features\)"),
        ({"runs": {"sub-01": NOISE}}, "lists of them, got a dict"),
        ({"runs": [NOISE] * 2, "stimulus": [None, NOISE]}, r"stimulus\[0\] .* got nothing"),
        ({"response": [hrf(2), hrf(1)]}, "one array, which all runs share"),
        ({"response": [hrf(2), hrf(2)]}, "one array, which all runs share"),
        ({"response": [0, 0]}, "response is zero"),
        ({"response": np.ones((3, 2)), "learn_response": "shared"}, "cannot start from"),
        ({"learn_response": "yes"}, "learn_response must be"),
        ({"stimulus": np.ones((59, 1))}, r"stimulus\[0\] must have shape \(60, 1\)"),
        ({"stimulus": np.full((60, 1), np.nan)}, "NaN in every frame"),
        ({"covariance": "round"}, "covariance must be one of"),
        ({"shrinkage": -1}, "shrinkage must be positive"),
        ({"preparation": 20}, "preparation must come from"),
        ({"noise_order": -1}, "noise_order must be at least 0"),
        ({"noise_order": 33}, "noise_order must be from 0 to 32"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"tol": np.nan}, "tol must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_switching(**{"runs": NOISE[:, :2], "n_states": 2, "response": RESPONSE, **change})
