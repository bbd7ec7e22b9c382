"""`SwitchingHMM`, against the sample statistics that hmmlearn's attributes stand for."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gaussprop import SwitchingModel, hrf
from gaussprop.switching import Stimulus
from gaussprop.switching.estimator import SwitchingHMM

RNG = np.random.default_rng(0)
STATES = np.cumsum(RNG.random(1500) < 0.04) % 2
NOISE = RNG.standard_normal((1500, 2)) @ [[1, 0.6], [0, 0.8]]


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


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_an_ordinary_hmm_has_the_moments_and_transitions_of_its_frames(covariance):
    X = 50 + 9 * STATES[:, None] + (0.8 + 0.7 * STATES[:, None]) * NOISE
    hmm = SwitchingHMM(2, covariance_type=covariance, n_init=1).fit(X)
    for state, k in enumerate(np.argsort(hmm.means_[:, 0])):
        own, kept = X[state == STATES], 1 if covariance == "full" else np.eye(2)
        assert_allclose(hmm.means_[k], own.mean(axis=0), atol=0.01)
        assert_allclose(hmm.covars_[k], np.cov(own.T) * kept, rtol=0.04)
        stays = np.mean(STATES[1:][STATES[:-1] == state] == state)
        assert hmm.transmat_[k, k] == pytest.approx(stays, abs=0.003)
    assert hmm.monitor_.converged


def test_behind_a_response_the_moments_are_those_of_frames_late_in_a_visit():
    X = 1000 + lfilter(hrf(2), 1, 3 * STATES[:, None] + 0.5 * NOISE[::-1], axis=0) + 0.3 * NOISE
    hmm = SwitchingHMM(2, hrf(2), n_init=1, noise_order=0, covariance_type="tied").fit(X)
    assert_allclose(np.sort(hmm.means_, axis=0), [[1000] * 2, [1003] * 2], atol=0.1)
    variance = 0.3**2 + 0.5**2 * np.sum(hrf(2) ** 2)
    assert_allclose(hmm.covars_, variance * np.array([[[1, 0.6], [0.6, 1]]] * 2), atol=0.025)


def test_transitions_are_averaged_over_the_stimulus():
    cue = 5 + np.diff(STATES, prepend=0)[:, None] ** 2
    hmm = SwitchingHMM(2, n_init=1).fit(9 * STATES[:, None] + NOISE, stimulus=cue)
    for each in hmm, pickle.loads(pickle.dumps(hmm)):
        assert_allclose(np.diag(each.transmat_), 0.96, atol=0.01)


@pytest.mark.parametrize("name", ["means_", "covars_", "transmat_", "startprob_"])
def test_an_attribute_cannot_disagree_with_the_model(name):
    hmm = SwitchingHMM(2)
    assert not hasattr(hmm, name)
    hmm.model_ = SwitchingModel(np.eye(2), [np.eye(2)] * 2, [1], np.eye(2), np.eye(2))
    with pytest.raises(AttributeError, match="assign it to model_"):
        setattr(hmm, name, getattr(hmm, name)[::-1])
    with pytest.raises(ValueError, match="read-only"):
        getattr(hmm, name)[0] = 0
    assert_array_equal(hmm.covars_, [2 * np.eye(2)] * 2)


def test_columns_and_conditions_are_matched_by_name():
    X = pd.DataFrame(NOISE[:200] + np.outer(STATES[:200], [4, 0]), columns=["V1", "MT"])
    cues, lengths = pd.DataFrame(NOISE[200:400], columns=["a", "b"]), [120, 80]
    hmm = SwitchingHMM(2, n_init=1).fit(X, lengths, stimulus=cues)
    assert (list(hmm.feature_names_in_), hmm.n_features_in_) == (["V1", "MT"], 2)
    expected, swapped = hmm.predict_proba(X.values, lengths, stimulus=cues.values), cues[["b", "a"]]
    stacked = Stimulus(swapped.values, ["b", "a"])
    for stimulus in swapped, stacked, stacked._replace(matrix=np.split(stacked.matrix, [120])):
        assert_array_equal(hmm.predict_proba(X[["MT", "V1"]], lengths, stimulus=stimulus), expected)
    with pytest.raises(ValueError, match=r"lacks \['MT'"):
        hmm.score(X.rename(columns={"MT": "V5"}), stimulus=cues)
    assert not hasattr(hmm.fit(X.values), "feature_names_in_")
