"""Preparation, censoring and the plots."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import detrend
from scipy.stats import zscore
from sklearn.decomposition import PCA

import gaussprop
from gaussprop import SwitchingModel, hrf, switching
from gaussprop.switching import censor, fit_preparation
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


def filtered_model():
    return SwitchingModel(
        np.eye(2), [np.eye(2), 2 * np.eye(2)], [0.25, 1, 0.5], np.eye(2), 2 * np.eye(2),
        noise_autocorrelation=[0.5], nuisance=switching.Nuisance((0.02, 0.2), 1, True),
    )  # fmt: skip


def test_a_kept_file_opens_with_what_its_model_leaves_out():
    model, kept = filtered_model(), gaussprop.load(KEPT / "switching-nuisance-version-1.gaussprop")
    assert kept.nuisance == model.nuisance
    for found, expected in zip(kept._parameters, model._parameters, strict=True):
        assert_array_equal(found, expected)
    y, confounds = model.simulate(80).y, np.random.default_rng(0).standard_normal((80, 2))
    assert kept.score(y, confounds=confounds) == model.score(y, confounds=confounds)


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
