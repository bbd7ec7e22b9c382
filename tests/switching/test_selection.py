"""The number of states, and whether states are real, on data that another model made."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gaussprop import hrf
from gaussprop.switching import check_states, choose_n_states
from gaussprop.switching._cross_validation import (
    cleaned,
    fit_without,
    phase_randomised,
    read_study,
    surrogates,
)
from reference import resting

QUICK = {"n_restarts": 2, "progress": False}


def correlated(signs, rng):
    """Two features, whose correlation at each frame is 0.8 times its sign."""
    first, other = rng.standard_normal((2, len(signs)))
    return np.column_stack([first, 0.8 * signs * first + 0.6 * other])


def switching_study():
    rng = np.random.default_rng(0)
    return [correlated(np.repeat(rng.permutation([1, -1] * 4), 15), rng) for _ in range(4)]


def two_kinds_of_subject():
    rng = np.random.default_rng(0)
    return [correlated(np.full(80, sign), rng) for sign in (1, 1, -1, -1, -1, 1)]


@pytest.mark.parametrize(("n_states", "band"), [(3, None), (1, (0.01, 0.1))])
def test_the_number_of_connectivity_states_is_found(n_states, band):
    subjects = resting.simulate(10, 10, n_states).subjects
    runs = [resting.clean(subject, 2.0, band) for subject in subjects]
    choice = choose_n_states(runs, range(1, n_states + 2), hrf(2.0), n_folds=2, progress=False)
    assert choice.n_states == n_states


def test_kinds_of_subject_predict_well_but_are_not_states():
    choice = choose_n_states(two_kinds_of_subject(), [1, 2], [1], n_folds=2, **QUICK)
    assert choice.scores[1] - choice.scores[0] > 0.3
    assert choice.n_states == 1
    check = check_states(two_kinds_of_subject(), 2, [1], **QUICK)
    assert check.gain > 0.3
    assert check.failures == [
        "switching within runs adds nothing",
        "stationary surrogates gain as much",
    ]


def test_states_that_switch_pass_every_check():
    check = check_states(switching_study(), 2, [1], **QUICK)
    assert check.agreement.min() > 0.9
    # Knowing the state is worth -log(0.6) a frame, less what it costs to find it.
    assert 0.25 < check.gain < -np.log(0.6)
    assert (check.p_value, len(check.surrogate_gains)) == (0.05, 19)
    assert str(check).endswith("The states pass every check.")


def test_confounds_go_with_their_runs():
    rng = np.random.default_rng(1)
    steps = [np.repeat(rng.choice([-1.0, 1.0], 10), 12) for _ in range(4)]
    runs = [rng.standard_normal((120, 2)) + 2 * step[:, None] for step in steps]
    assert choose_n_states(runs, [1, 2], [1], n_folds=2, **QUICK).n_states == 2
    assert choose_n_states(runs, [1, 2], [1], n_folds=2, confounds=steps, **QUICK).n_states == 1


def test_a_subjects_runs_stay_together_and_empty_runs_are_passed_over():
    runs = [*switching_study(), np.full((9, 2), np.nan)]
    study, _ = read_study(runs, [1], None, None, ["a", "b", "a", "c", "d"], {})
    assert [run.subject for run in study] == [0, 0, 1, 2]
    assert_array_equal(study[1].y, runs[2])
    with pytest.raises(ValueError, match="subjects must be at least 2"):
        choose_n_states(runs, [1, 2], [1], subjects=[7] * 5)
    with pytest.raises(TypeError, match="labels cannot be given"):
        check_states(runs, 2, [1], labels=[None] * 5)


def test_surrogates_of_low_passed_runs_are_low_passed():
    subjects = resting.simulate(3, 6, 1, 0.72, 400).subjects
    runs = [resting.clean(subject, 0.72) for subject in subjects]
    study, options = read_study(runs, hrf(0.72), None, None, None, {})
    model = fit_without(study, [], 1, options)
    drawn = surrogates(cleaned(study, model), np.random.default_rng(0))
    highest = fit_without(drawn, [], 1, options).nuisance.band[1]
    assert highest == pytest.approx(model.nuisance.band[1], rel=0.1)
    assert highest < 0.1


@given(st.integers(4, 60), st.integers(0, 100))
def test_a_surrogate_keeps_every_cross_spectrum(n_frames, seed):
    rng = np.random.default_rng(seed)
    y = 5 + rng.standard_normal((n_frames, 3)).cumsum(axis=0)
    surrogate = phase_randomised(y, rng)
    a, b = (np.fft.fft(each, axis=0) for each in (y, surrogate))
    assert_allclose(b[:, :, None] * b[:, None].conj(), a[:, :, None] * a[:, None].conj(), atol=1e-6)
    assert not np.allclose(surrogate, y)
    y[1], y[:, 2] = np.nan, np.nan
    assert_array_equal(np.isnan(phase_randomised(y, rng)), np.isnan(y))
