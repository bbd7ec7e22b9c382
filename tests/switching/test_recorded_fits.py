"""Fits to runs as scanners and pipelines leave them, and what a user can tell a fit."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import gaussprop
from gaussprop import SwitchingModel, fit_switching, hrf
from gaussprop.switching import Nuisance
from gaussprop.switching.estimator import SwitchingHMM
from reference import resting
from reference.switching import exact_posterior

RESPONSE = hrf(2.0)


@functools.cache
def study():
    return resting.simulate(n_subjects=8, n_parcels=18, n_states=3, seconds=480, seed=1)


@functools.cache
def connectivity_fit(band):
    runs = [resting.clean(s, 2.0, band) for s in study().subjects]
    return runs, fit_switching(runs, 3, RESPONSE)


def accuracy(truth, posteriors):
    return resting.accuracy(truth, [p.state_probs.argmax(axis=1) for p in posteriors], 2.0)[0]


def task(count=4, T=200, D=6):
    """States that differ in their means, and last 10 frames."""
    rng = np.random.default_rng(4)
    means = rng.standard_normal((3, D))
    states = [np.cumsum((rng.random(T) < 0.1) * rng.integers(1, 3, T)) % 3 for _ in range(count)]
    activity = [means[x] + 0.3 * rng.standard_normal((T, D)) for x in states]
    runs = [lfilter(RESPONSE, 1, z, axis=0) + 0.3 * rng.standard_normal((T, D)) for z in activity]
    return runs, states, means


@pytest.mark.parametrize(("band", "least"), [(None, 0.8), ((0.01, 0.1), 0.7)])
def test_connectivity_states_their_filter_and_the_regions_delays_are_found(band, least):
    runs, model = connectivity_fit(band)
    assert accuracy([s.states for s in study().subjects], model.infer(runs)) > least
    assert (model.fit_record.covariance, model.fit_record.response) == ("full", "delay")
    assert "full, one for each state" in str(model)
    assert_allclose(np.divide(model.nuisance.band, 2), band or (0, 0.25), rtol=0.2, atol=0.005)
    latencies = np.arange(17) @ model.response**2
    assert np.corrcoef(latencies, np.mean(1 / study().speed, axis=0))[0, 1] > 0.9


def test_raw_runs_are_fitted_with_their_confounds_and_without_their_spikes():
    subjects = study().subjects
    raw, confounds = [s.raw for s in subjects], [s.confounds for s in subjects]
    model = fit_switching(raw, 3, RESPONSE, confounds=confounds)
    assert accuracy([s.states for s in subjects], model.infer(raw, confounds=confounds)) > 0.8
    found = [s.keep[frames] for s, frames in zip(subjects, model.fit_record.spikes, strict=True)]
    assert not np.concatenate(found).any()
    assert sum(map(len, found)) > 0.8 * sum(np.sum(~s.keep) for s in subjects)
    with pytest.raises(ValueError, match="fitted with confounds"):
        model.infer(raw)


def test_the_mean_of_the_parcels_may_be_a_confound():
    subjects = study().subjects
    raw = [s.raw for s in subjects]
    confounds = [np.column_stack([s.confounds, s.raw.mean(axis=1)]) for s in subjects]
    model = fit_switching(raw, 3, RESPONSE, confounds=confounds)
    assert accuracy([s.states for s in subjects], model.infer(raw, confounds=confounds)) > 0.75


def test_principal_components_get_no_delays():
    runs = connectivity_fit(None)[0]
    components = gaussprop.switching.fit_preparation(runs, 10).transform(runs)
    assert fit_switching(components, 1, RESPONSE).fit_record.response == "given"


def test_what_confounds_explain_changes_nothing():
    (y, *_), model = connectivity_fit(None)
    confounds = np.random.default_rng(0).standard_normal((len(y), 2)).cumsum(axis=0)
    spoilt = y + 0.05 * confounds @ np.ones((2, 18))
    assert_allclose(*(model.clean(run, confounds=confounds) for run in (y, spoilt)), atol=1e-8)
    assert_allclose(*(model.score(run, confounds=confounds) for run in (y, spoilt)))


def test_a_model_keeps_what_it_leaves_out(tmp_path):
    runs, model = connectivity_fit((0.01, 0.1))
    model.save(tmp_path / "model")
    for other in gaussprop.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert other.nuisance == model.nuisance
        assert other.score(runs[0]) == model.score(runs[0])
    with pytest.raises(ValueError, match="band must be"):
        SwitchingModel(**model._parameters._asdict(), nuisance=Nuisance((0.2, 0.1)))


@pytest.mark.parametrize(("scale", "offset"), [(5, 900), (100, 0), (1e-3, 0)])
def test_other_units_are_refused(scale, offset):
    runs, model = connectivity_fit(None)
    with pytest.raises(ValueError, match="give it the units"):
        model.infer(scale * runs[0] + offset)


@pytest.mark.parametrize(
    "scales",
    [np.exp(0.25 * np.random.default_rng(0).standard_normal(8)), [100] + [1] * 7],
    ids=["subjects", "other units"],
)
def test_runs_scales_take_no_states(scales):
    runs, alike = connectivity_fit(None)
    truth, scaled = [s.states for s in study().subjects], list(map(np.multiply, runs, scales))
    model = fit_switching(scaled, 3, RESPONSE)
    assert alike.preparation is None
    assert accuracy(truth, model.infer(scaled)) > accuracy(truth, alike.infer(runs)) - 0.02


def test_runs_that_may_be_states_keep_their_scales_unless_one_is_in_other_units():
    noise = np.random.default_rng(0).standard_normal((4, 80, 3))
    runs = list(noise * np.array([1, 3, 1, 3])[:, None, None])
    labels = [np.full(80, k % 2) for k in range(4)]
    assert fit_switching(runs, 2, RESPONSE, labels=labels).preparation is None
    assert fit_switching(runs, 2, [1.0], n_restarts=1).preparation is None
    with pytest.raises(ValueError, match=r"runs\[2\] varies .* give it the units"):
        fit_switching([noise[0], noise[1], 100 * noise[2]], 2, [1.0])


def test_a_filter_and_z_scoring_are_found_though_spikes_went_through_them():
    cosines = np.cos(np.pi * np.outer(np.arange(240) + 0.5, range(9)) / 240)
    runs = [s.raw - cosines @ np.linalg.lstsq(cosines, s.raw, None)[0] for s in study().subjects]
    model = fit_switching([y / y.std(axis=0) for y in runs], 1, RESPONSE)
    assert any(map(len, model.fit_record.spikes))
    assert model.nuisance.drift_order >= 0
    assert model.nuisance.band[0] == pytest.approx(8.5 / 480)


def test_connectivity_states_are_deconvolved_even_if_nothing_is_left_out():
    (y, *_), fitted = connectivity_fit(None)
    model = SwitchingModel(**fitted._parameters._asdict(), nuisance=Nuisance())
    quick = model.infer(y, method="deconvolution")
    assert_array_equal(model.infer(y, max_iter=50).state_probs, quick.state_probs)


@pytest.mark.parametrize("given", ["one condition", "a start", "one run"])
def test_raw_runs_are_decoded_whatever_the_fit_is_given(given):
    runs, states, means = task()
    raw = list(runs + np.random.default_rng(0).uniform(600, 900, (4, 1, 6)))
    start = SwitchingModel(means, [np.eye(6)] * 3, RESPONSE, np.eye(6), 3 * np.eye(3))
    count, options = {
        "one condition": (4, {"labels": [np.where(x == 2, 2, -1) for x in states]}),
        "a start": (4, {"start": start, "fixed": "means"}),
        "one run": (1, {"labels": states[:1]}),
    }[given]
    model = fit_switching(raw[:count], 3, RESPONSE, **options)
    assert accuracy(states, model.infer(raw, method="deconvolution")) > 0.85


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_parcel_may_be_missing_from_a_run(value):
    runs, whole = connectivity_fit(None)
    runs, truth = [y.copy() for y in runs], [s.states for s in study().subjects]
    expected = accuracy(truth, whole.infer(runs))
    runs[0][:, 3] = runs[1][:, [3, 7]] = value
    runs[1][50] = np.nan
    posteriors = fit_switching(runs, 3, RESPONSE).infer(runs)
    assert accuracy(truth, posteriors) > expected - 0.03
    assert_array_equal(np.isnan(posteriors[0].activity_mean).any(axis=0), np.arange(18) == 3)


def test_a_high_pass_filter_leaves_states_that_differ_in_their_means():
    runs, states, _ = task()
    cosines = np.cos(np.pi * np.outer(np.arange(200) + 0.5, range(7)) / 200)
    runs = [y - cosines @ np.linalg.lstsq(cosines, y, rcond=None)[0] for y in runs]
    model = fit_switching(runs, 3, RESPONSE)
    assert model.nuisance.band[0] == pytest.approx(6.5 / 400)
    assert accuracy(states, model.infer(runs, tol=0.03)) > 0.9


def block_design(seed, voxels=200):
    """Eight similar conditions, in blocks of 24 s with 12 s of rest, and networks of slow noise."""
    rng, response = np.random.default_rng(seed), hrf(0.5) / hrf(0.5).sum()
    shared = np.abs(rng.normal(size=voxels)) * (rng.random(voxels) < 0.4)
    means = shared * rng.uniform(0.7, 1.3, (8, 1)) + rng.normal(0, 0.2, (8, voxels)) * (shared > 0)
    means = np.vstack([np.zeros(voxels), means])
    networks = rng.normal(0, 0.33, (30, voxels)) / np.sqrt(np.arange(1, 31))[:, None]
    memory, raw, states = rng.uniform(0.5, 0.97, 30), [], []
    for _ in range(12):
        x = np.concatenate([[0] * 24] + [[k] * 48 + [0] * 24 for k in 1 + rng.permutation(8)])
        activity = means[x] * np.repeat(rng.normal(1, 0.2, 9), 72)[: len(x), None]
        slow = [lfilter([np.sqrt(1 - a * a)], [1, -a], rng.normal(size=180))[60:] for a in memory]
        noise = np.transpose(slow) @ networks + rng.normal(0, 0.8, (120, voxels))
        raw.append(lfilter(response, 1, activity, axis=0)[::5] + noise)
        states.append(x[::5])
    return gaussprop.switching.fit_preparation(raw, 20).transform(raw), np.concatenate(states)


@pytest.mark.parametrize("seed", range(2))
def test_a_block_design_s_states_follow_the_task_and_not_the_slow_noise(seed):
    runs, states = block_design(seed)
    posteriors = fit_switching(runs, 9, hrf(2.5)).infer(runs, method="deconvolution")
    probs, on = np.vstack([p.state_probs for p in posteriors]), states > 0
    is_task = probs[on].sum(axis=0) > probs[~on].sum(axis=0)
    assert np.mean(is_task[probs.argmax(axis=1)] == on) > 0.9


def test_a_spike_takes_no_state():
    runs, states, _ = task()
    runs[1][77] += 15 * runs[1].std(axis=0)
    model = fit_switching(runs, 3, RESPONSE)
    assert [list(frames) for frames in model.fit_record.spikes] == [[], [77], [], []]
    assert accuracy(states, model.infer(runs, tol=0.03)) > 0.95


@pytest.mark.parametrize("known", ["all", "one run", "one state"])
def test_state_k_is_label_k(known):
    runs, states, means = task()
    labels = {
        "all": states,
        "one run": [states[0], None, None, None],
        "one state": [np.where(x == 2, 2, -1) for x in states],
    }[known]
    kept = slice(2 if known == "one state" else 0, 3)
    assert_allclose(
        fit_switching(runs, 3, RESPONSE, labels=labels).means[kept], means[kept], atol=0.15
    )


def test_labels_that_come_late_make_the_response_early():
    runs, states, _ = task()
    model = fit_switching(runs, 3, RESPONSE, labels=[np.append(x[0], x[:-1]) for x in states])
    assert_allclose(model.response[:-1], RESPONSE[1:])


def test_a_start_keeps_its_order_and_its_fixed_parameters():
    runs, _, means = task()
    start = SwitchingModel(0.7 * means, [np.eye(6)] * 3, RESPONSE, 0.09 * np.eye(6), 3 * np.eye(3))
    model = fit_switching(runs, 3, RESPONSE, start=start, fixed=["noise_cov", "transition_logits"])
    assert_allclose(model.means, means, atol=0.15)
    assert_array_equal(model.noise_cov, start.noise_cov)
    assert_array_equal(model.transition_logits, start.transition_logits)
    assert_array_equal(
        fit_switching(runs, 3, RESPONSE, start=start, fixed="means").means, start.means
    )


@pytest.mark.parametrize("angle", [0, 0.7])
def test_a_quiet_state_keeps_its_small_variance(angle):
    rng, states = np.random.default_rng(0), np.arange(1000) // 50 % 2
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    X = (np.array([[0.1, 3], [3, 3]])[states] * rng.standard_normal((1000, 2))) @ turn
    least = np.linalg.eigvalsh(SwitchingHMM(2).fit(X).covars_).min()
    assert least == pytest.approx(np.linalg.eigvalsh(np.cov(X[states == 0].T))[0], rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_deconvolution_is_exact_for_a_hidden_markov_model(seed):
    rng = np.random.default_rng(seed)
    covs = np.multiply.outer([1, 0.3], [[1, 0.5], [0.5, 2]])
    model = SwitchingModel(rng.normal(size=(2, 2)), covs, [0.7], np.eye(2), rng.normal(size=(2, 2)))
    y = model.simulate(6, seed=seed).y
    exact, found = exact_posterior(model, y), model.infer(y, method="deconvolution")
    assert_allclose(found.state_probs, exact.probs, atol=1e-9)
    assert_allclose(found.pair_probs, exact.pairs, atol=1e-9)
    assert_array_equal(found.path, model.infer(y).path)
    assert model.score(y, method="deconvolution") == pytest.approx(model.score(y), abs=1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [np.zeros(200)]}, "an entry for each of the 4 runs"),
        ({"labels": np.zeros((4, 199))}, r"labels\[0\] must have shape \(200,\)"),
        ({"labels": np.full((4, 200), 3)}, "states from 0 to 2, or -1"),
        ({"labels": np.full((4, 200), "face")}, "must be integers"),
        ({"fixed": ["means"]}, "pass a model as start"),
        ({"fixed": ["mean"]}, "fixed must list names"),
        ({"start": "model"}, "start must be a SwitchingModel"),
        ({"start": SwitchingModel([[0]], [[[1]]], [1], [[1]], [[0]])}, "3 states and 6 features"),
    ],
)
def test_bad_labels_and_starts_are_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_switching(task()[0], 3, RESPONSE, **change)


def test_runs_of_which_only_some_are_band_passed_all_keep_that_band():
    study = resting.simulate(10, 15, 3, 2.0, 500, mean_shift=0.3, seed=7702)
    bands = [None, (0.01, 0.1)] * 5
    runs = [resting.clean(s, 2.0, band) for s, band in zip(study.subjects, bands, strict=True)]
    model = fit_switching(runs, 3, hrf(2.0), progress=False)
    found = [each.state_probs.argmax(axis=1) for each in model.infer(runs)]
    assert model.nuisance.is_low_passed
    assert resting.accuracy([s.states for s in study.subjects], found, 2.0)[0] > 0.75
