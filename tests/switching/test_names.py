"""Named columns in any order give what plain arrays in the model's order give."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gaussprop
from gaussprop import SwitchingModel, fit_switching, switching
from gaussprop.switching import Stimulus
from reference.switching import random_problem

FEATURES, CONDITIONS, ORDER = ("V1", "côté", "MT"), ("face", "$x^$"), [2, 0, 1]
ARGUMENTS, STIMULUS = random_problem(40, 3, 2, 2, 2, coupling="correlated", separation=2)
MODEL = SwitchingModel(
    **ARGUMENTS, typical_stimuli=np.eye(2), feature_names=FEATURES, conditions=CONDITIONS
)
RUNS = [MODEL.simulate(40, STIMULUS, seed=seed).y for seed in range(2)]
NAMED = [pd.DataFrame(y, columns=FEATURES) for y in RUNS]
SHUFFLED = [frame.iloc[:, ORDER] for frame in NAMED]
CUES = pd.DataFrame(STIMULUS, columns=CONDITIONS).iloc[:, ::-1]
SWAPPED = Stimulus(CUES.to_numpy(), list(CUES))
QUICK = {"n_restarts": 1, "tol": 1, "noise_order": 0}


@pytest.mark.parametrize("stimulus", [CUES, SWAPPED], ids=["frame", "Stimulus"])
@pytest.mark.parametrize(
    "y", [SHUFFLED[0], SHUFFLED[0].to_records(index=False)], ids=["frame", "records"]
)
def test_every_call_matches_by_name(y, stimulus):
    posterior = MODEL.infer(RUNS[0], STIMULUS, tol=1)
    for got in MODEL.infer(y, stimulus, tol=1), *MODEL.infer([y], [stimulus], tol=1):
        assert_array_equal(got.state_probs, posterior.state_probs)
    assert MODEL.score(y, stimulus) == MODEL.score(RUNS[0], STIMULUS)
    assert_array_equal(MODEL.simulate(40, stimulus).y, RUNS[0])
    assert_array_equal(MODEL.estimate_stimulus(posterior, stimulus), STIMULUS)


def test_streams_and_plots_match_rows_by_name():
    named, plain = MODEL.stream(), MODEL.stream()
    for t in range(3):
        got = named.update(SHUFFLED[0].iloc[t], CUES.iloc[t])
        assert_array_equal(got.filtered, plain.update(RUNS[0][t], STIMULUS[t]).filtered)
    figure = Figure()
    first, second, third = figure.subplots(3)
    switching.plot_transitions(MODEL, CUES.iloc[0], ax=first)
    switching.plot_transitions(MODEL, STIMULUS[0], ax=second)
    switching.plot_states(MODEL.infer(RUNS[0], CUES, method="mean_field"), CUES, ax=third)
    figure.draw_without_rendering()
    assert_array_equal(first.images[0].get_array(), second.images[0].get_array())
    assert [label.get_text() for label in third.get_yticklabels()[:2]] == list(CUES)


@pytest.mark.parametrize(
    ("y", "stimulus", "message"),
    [
        (NAMED[0].rename(columns={"MT": "V5"}), CUES, r"lacks \['MT'\]"),
        (NAMED[0].assign(time=0), CUES, r"\['time'\] besides"),
        (NAMED[0], CUES[["face"]], "stimulus.* must have.*lacks"),
        (NAMED[0], Stimulus(STIMULUS, ["face", "house"]), "must have the conditions"),
        (NAMED[0], Stimulus(STIMULUS, ["face"]), "must be 2 distinct names"),
    ],
)
def test_unknown_and_missing_names_are_refused(y, stimulus, message):
    with pytest.raises(ValueError, match=message):
        MODEL.infer(y, stimulus)
    with pytest.raises(ValueError, match=message):
        fit_switching([NAMED[1], y], 2, [1], stimulus=[CUES, stimulus])


def test_columns_that_are_labelled_by_numbers_are_matched_too():
    first, second = pd.DataFrame(RUNS[0]), pd.DataFrame(RUNS[1]).iloc[:, ORDER]
    model = fit_switching([first, second], 2, [1], **QUICK)
    assert_array_equal(
        model.means, fit_switching([y[:, ORDER] for y in RUNS], 2, [1], **QUICK).means
    )
    rows = first.iloc[0], RUNS[0][0, ORDER]
    assert_array_equal(*(model.stream().update(row).filtered for row in rows))


def test_a_table_of_events_is_not_taken_for_a_stimulus():
    with pytest.raises(ValueError, match="through stimulus_from_events"):
        fit_switching(RUNS[0], 2, [1], stimulus=pd.DataFrame({"onset": [0], "duration": [1]}))


@pytest.mark.parametrize("prepared", [False, True])
def test_a_fit_aligns_its_runs_and_keeps_their_names(prepared, tmp_path):
    def fit(runs, stimulus, response):
        step = switching.fit_preparation(runs, None) if prepared else None
        return fit_switching(runs, 2, response, stimulus=stimulus, preparation=step, **QUICK)

    response = pd.DataFrame(MODEL.response, columns=FEATURES).iloc[:, ORDER]
    named = fit([NAMED[0], SHUFFLED[1]], [Stimulus(STIMULUS, CONDITIONS), SWAPPED], response)
    plain = fit(RUNS, [STIMULUS] * 2, MODEL.response)
    assert_array_equal(named.means, plain.means)
    assert_array_equal(named.stimulus_weights, plain.stimulus_weights)
    named.save(tmp_path / "model")
    for model in gaussprop.load(tmp_path / "model"), pickle.loads(pickle.dumps(named)):
        assert (model.feature_names, model.conditions) == (FEATURES, CONDITIONS)
        assert model.score(SHUFFLED[0], SWAPPED) == plain.score(RUNS[0], STIMULUS)


def test_selection_and_the_lag_profile_align_their_runs():
    mixed, stimuli = [NAMED[0], SHUFFLED[1]], [Stimulus(STIMULUS, CONDITIONS), CUES]
    named, plain = (switching.choose_n_states(runs, [2], [1], **QUICK) for runs in (mixed, RUNS))
    assert_array_equal(named.scores, plain.scores)
    assert_array_equal(
        switching.lag_profile(mixed, stimuli, 2).explained,
        switching.lag_profile(RUNS, [STIMULUS] * 2, 2).explained,
    )


def test_a_preparation_and_censoring_keep_names():
    step = pickle.loads(pickle.dumps(switching.fit_preparation(NAMED, 2)))
    kept = np.arange(3, 40)
    expected = step.transform(switching.censor(RUNS[0], kept))
    for y in SHUFFLED[0], SHUFFLED[0].to_records(index=False):
        assert_array_equal(step.transform(switching.censor(y, kept)), expected)


def test_a_model_from_frames_is_aligned_and_compared_by_name():
    def square(matrix):
        return pd.DataFrame(matrix, FEATURES, FEATURES)

    other = SwitchingModel(
        pd.DataFrame(MODEL.means[::-1], columns=FEATURES).iloc[:, ORDER],
        [square(cov) for cov in MODEL.covs[::-1]],
        pd.DataFrame(MODEL.response, columns=FEATURES),
        square(MODEL.noise_cov),
        np.eye(2),
    )
    assert other.feature_names == tuple(SHUFFLED[0])
    match = switching.match_states(MODEL, other)
    assert list(match.second) == [1, 0]
    assert_allclose(match.distances, 0, atol=1e-12)
    with pytest.raises(ValueError, match="lacks"):
        switching.match_states(MODEL, SwitchingModel(**ARGUMENTS, feature_names=list("abc")))


def test_a_saved_model_without_names_goes_by_position():
    model = gaussprop.load(Path(__file__).parents[1] / "files/switching-version-1.gaussprop")
    assert model.feature_names == model.conditions == ()
