"""Preparation, censoring, events, the estimator and the plots."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import detrend, lfilter
from scipy.stats import zscore
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

import gaussprop
from gaussprop import SwitchingModel, hrf, switching
from gaussprop.switching import censor, fit_preparation, stimulus_from_events
from gaussprop.switching.estimator import SwitchingHMM
from reference.switching import random_problem

KEPT = Path(__file__).parents[1] / "files"


def raw_runs(voxels, frames=(30, 41)):
    rng = np.random.default_rng(0)
    return [
        1e3 * rng.random(voxels)
        + np.outer(range(T), rng.random(voxels))
        + rng.normal(0, 9, (T, voxels))
        for T in frames
    ]


@pytest.mark.parametrize("voxels", [12, 200])
def test_features_are_principal_components_of_detrended_standardised_runs(voxels):
    runs = raw_runs(voxels)
    clean = np.concatenate([zscore(detrend(run, axis=0)) for run in runs])
    preparation, pca = fit_preparation(runs, 4), PCA(4, svd_solver="full").fit(clean)
    # Before version 1.5, scikit-learn chose the signs by another rule.
    pca.components_ *= np.sign([row[np.abs(row).argmax()] for row in pca.components_])[:, None]
    features = np.concatenate(preparation.transform(runs))
    assert_allclose(features, pca.transform(clean), atol=1e-9)
    assert_allclose(preparation.to_voxels(features), pca.inverse_transform(features), atol=1e-9)


def test_missing_frames_keep_their_place_and_flat_voxels_count_for_nothing():
    run = raw_runs(5)[0]
    run[:, 2] = 800 + np.arange(30)
    kept = np.delete(np.arange(30), [0, 7, 8])
    preparation = fit_preparation(censor(run, kept), None)
    features = preparation.transform(censor(run, kept))
    varying = np.delete(run[kept], 2, axis=1)
    slope, start = np.polyfit(kept, varying, 1)
    assert_allclose(features[kept], zscore(varying - start - np.outer(kept, slope)), atol=1e-9)
    assert np.isnan(features[[0, 7, 8]]).all()
    assert np.isnan(preparation.transform(run[:2])).all()
    with pytest.raises(ValueError, match="only 4 directions"):
        fit_preparation(run, 5)


def test_a_sample_mask_may_be_indices_or_booleans_and_its_frames_dropped_already():
    y, kept = np.arange(10.0).reshape(5, 2), np.array([False, True, True, False, False])
    expected = np.where(kept[:, None], y, np.nan)
    for arguments in (y, kept), (y, [1, 2]), (y[kept], kept), (y[kept], [1, 2], 5):
        assert_array_equal(censor(*arguments), expected)
    for mask in [1, 7], [2, 1], [0.5], [0, 1, 1, 0, 1], kept[:4]:
        with pytest.raises(ValueError, match="sample_mask"):
            censor(y, mask)


def prepared_model():
    preparation = switching.Preparation(np.arange(10).reshape(2, 5) % 3, np.arange(1, 6), 2)
    return SwitchingModel(
        np.eye(2), [np.eye(2)] * 2, [1, 0.5], np.eye(2), np.eye(2), np.eye(2)[None],
        baseline=[0.5, 0], typical_stimuli=[[0], [1]], preparation=preparation,
    )  # fmt: skip


def test_a_model_keeps_its_preparation_through_files_and_pickles(tmp_path):
    model, run, stimulus = prepared_model(), raw_runs(5)[0], np.full((30, 1), np.nan)
    model.save(tmp_path / "model")
    kept = gaussprop.load(KEPT / "switching-prepared-version-1.gaussprop")
    for other in gaussprop.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), kept:
        assert_array_equal(
            other.infer(run, stimulus).state_probs, model.infer(run, stimulus).state_probs
        )
    with pytest.raises(ValueError, match="raw frames of 5 voxels"):
        model.infer(run[:, :2], stimulus)


EVENTS = "onset\tduration\ttrial_type\n-3\t4\tb\n4.5\t0\ta\n6\tn/a\ta\n7\t9\tb\n"
MATRIX = [[0, 0.5], [0, 0], [1, 0], [1, 0.5], [0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        EVENTS,
        EVENTS.replace("\t", ", "),
        "\ufeffRun 1\n\n"
        + EVENTS.replace("\t", ";").replace("onset", "Onset").replace("\n", "\r\n;;\r\n"),
    ],
)
def test_events_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "events.tsv").write_text(text, encoding="utf-8")
    matrix, conditions = stimulus_from_events(tmp_path / "events.tsv", 5, 2)
    assert_array_equal(matrix, MATRIX)
    assert conditions == ["a", "b"]


def test_runs_share_their_columns_whatever_each_lacks(tmp_path):
    (tmp_path / "events.tsv").write_text(EVENTS)
    frame = pd.read_csv(tmp_path / "events.tsv", sep="\t")
    other = {"onset": [2], "duration": [2], "trial_type": ["c"], "modulation": [3]}
    matrices, conditions = stimulus_from_events([frame, other, frame[:0]], [5, 2, 1], 2)
    assert conditions == ["a", "b", "c"]
    assert_array_equal(matrices[0][:, :2], MATRIX)
    assert_array_equal(matrices[1], [[0, 0, 0], [0, 0, 3]])
    assert_array_equal(matrices[2], [[0, 0, 0]])


@given(
    st.lists(st.tuples(st.integers(-40, 50), st.integers(1, 60)), min_size=1), st.integers(-20, 20)
)
def test_a_frame_holds_the_share_of_it_that_events_fill(events, shift):
    onsets, durations = np.array(events).T
    tenths = np.arange(80)[:, None] - shift
    fine = np.sum((tenths >= onsets) & (tenths < onsets + durations), axis=1)
    table = {"onset": onsets / 10, "duration": durations / 10}
    matrix = stimulus_from_events(table, 10, 0.8, shift=shift / 10).matrix
    assert_allclose(matrix[:, 0], fine.reshape(10, 8).mean(axis=1), atol=1e-8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EVENTS.replace("4.5", "4,5"), "line 3: onset must be a number"),
        (EVENTS.replace("4.5", "n/a"), "line 3: onset must be a number"),
        (EVENTS.replace("\t9", "\t-9"), "line 5: duration must not be negative"),
        (EVENTS.replace("\t9", ""), "2 values for 3 columns"),
        (EVENTS.replace("duration", "length"), "one column named duration"),
        ("onset\tduration\n15000\t2000\n", "in seconds"),
        ("onset\tduration\n0\t2000\n15000\t2000\n", "in seconds"),
        ('onset\tduration\tword\n0\t1\t"Go\n2\t1\thome\n', "quotation mark"),
        ('onset,duration,word\n0,1,"Go\n2,1,home"\n4,1,now\n', "quotation mark"),
        ("onset,duration,trial_type\n0,1,face\n2,1,Face\n", "differ only in case"),
        ("", "no column named onset"),
    ],
)
def test_a_bad_events_file_is_explained(tmp_path, text, message):
    (tmp_path / "events.tsv").write_text(text)
    with pytest.raises(ValueError, match=message):
        stimulus_from_events(tmp_path / "events.tsv", 5, 2)


def test_a_condition_is_one_column_however_its_letters_are_encoded_but_keeps_its_case():
    events = {"onset": [0, 1], "duration": [1, 1], "trial_type": ["caf\u00e9", "cafe\u0301"]}
    assert_array_equal(stimulus_from_events(events, 2, 1).matrix, [[1], [1]])
    events["trial_type"] = ["a", "A"]
    assert_array_equal(stimulus_from_events(events, 2, 1, conditions=["a", "A"]).matrix, np.eye(2))
    with pytest.raises(ValueError, match="differ only in case"):
        stimulus_from_events(events, 2, 1, conditions=["a"])


def test_a_stimulus_from_events_stands_for_its_matrix():
    events = {"onset": [4, 20], "duration": [8, 8], "trial_type": ["a", "b"]}
    one, two = (stimulus_from_events(given, 20, 2) for given in (events, [events] * 2))
    model = SwitchingModel(**random_problem(20, 2, 2, 1, 2)[0])
    y = model.simulate(20, one).y
    assert_array_equal(y, model.simulate(20, one.matrix).y)
    assert 2 * model.score(y, one) == model.score([y, y], two) == 2 * model.score(y, one.matrix)
    profiles = [switching.lag_profile([y, y], given, 2) for given in (two, two.matrix)]
    assert_array_equal(profiles[0].explained, profiles[1].explained)


def test_the_lag_profile_finds_the_shift_that_corrects_the_onsets():
    rng = np.random.default_rng(0)
    table = {"onset": rng.uniform(0, 380, 25), "duration": np.full(25, 3)}
    true = stimulus_from_events(table, 200, 2, shift=-4).matrix
    y = 500 + lfilter(hrf(2), 1, true, axis=0) + rng.normal(0, 0.2, (200, 3))
    y[50] = np.nan
    profile = switching.lag_profile(y, stimulus_from_events(table, 200, 2).matrix, 2)
    assert profile.best_shift == -4
    ax = switching.plot_lags(profile, ax=Figure().subplots())
    assert_allclose(ax.lines[0].get_ydata(), 100 * profile.explained)


def test_the_estimator_follows_hmmlearn_s_conventions():
    true = SwitchingModel(3 * np.eye(2), [np.eye(2) / 9] * 2, hrf(2), np.eye(2) / 9, 2 * np.eye(2))
    runs = [true.simulate(T, seed=T) for T in (120, 80)]
    X, states = np.concatenate([r.y for r in runs]), np.concatenate([r.states for r in runs])
    estimator = clone(SwitchingHMM(2, hrf(2), n_init=2))
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    agree = np.mean(estimator.fit(X, [120, 80]).predict(X, [120, 80]) == states)
    assert max(agree, 1 - agree) > 0.95
    assert_array_equal(
        estimator.predict_proba(X, [120, 80])[120:], estimator.predict_proba(X[120:])
    )
    assert 0 < estimator.score(X, [120, 80]) - true.score([r.y for r in runs]) < 25
    assert [array.shape for array in estimator.sample(7)] == [(7, 2), (7,)]
    with pytest.raises(ValueError, match="sum to the 200 rows"):
        estimator.score(X, [120, 70])


def test_plots_show_the_model_and_keep_names_as_text():
    arguments, stimulus = random_problem(20, 2, 3, 4, 2, coupling="full")
    model, figure = SwitchingModel(**arguments), Figure()
    posterior = model.infer(model.simulate(20, stimulus).y, stimulus)
    first, second, third = figure.subplots(3)
    switching.plot_states(
        posterior, switching.Stimulus(stimulus, [r"$\nonsense$", "b"]), tr=2, ax=first
    )
    switching.plot_transitions(model, stimulus[0], ax=second)
    switching.plot_response(model, hrf(2), ax=third)
    figure.draw_without_rendering()
    assert_array_equal(first.images[0].get_array(), posterior.state_probs.T)
    assert_allclose(second.images[0].get_array().sum(axis=1), 1)
    assert_array_equal(third.lines[2].get_ydata(), model.response[:, 1, 1])
