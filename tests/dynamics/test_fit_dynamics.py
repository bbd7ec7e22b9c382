import numpy as np
import pytest

import gaussprop
from gaussprop import Linear, fit_dynamics, resample_log
from reference.loops_problems import pendulum_log

KNOWN = Linear([[0, 0.05, 0], [0, 0, 0]])


def wrapped(states):
    return np.c_[(states[:, 0] + np.pi) % (2 * np.pi) - np.pi, states[:, 1]]


@pytest.mark.parametrize("options", [{}, {"known": KNOWN}, {"n_inducing": 30}])
def test_a_model_of_wrapped_logs_predicts_an_unseen_run_many_turns_away(options):
    states, torques = zip(*(pendulum_log(n, seed=n) for n in (70, 80)), strict=True)
    model = fit_dynamics(list(map(wrapped, states)), torques, angles=[0], dt=0.05, **options)
    truth, controls = pendulum_log(15, seed=5)
    truth[:, 0] += 20 * np.pi
    found = gaussprop.rollout(model, truth[0], np.zeros((2, 2)), controls)
    np.testing.assert_allclose(found.means, truth, atol=0.03)
    assert (model.angles, model.dt, len(model.gp.inputs)) == ((0,), 0.05, 150)


def test_only_the_residual_of_the_known_part_is_learned():
    states, torques = pendulum_log(30)
    model = fit_dynamics(states, torques, known=KNOWN)
    residual = np.diff(states, axis=0) - np.c_[states[:-1], torques] @ KNOWN.matrix.T
    np.testing.assert_allclose(model.gp.targets, residual, atol=1e-14)
    np.testing.assert_array_equal(model.known.matrix, KNOWN.matrix)


def test_the_noise_of_the_known_part_is_not_counted_twice():
    states, torques = pendulum_log(30)
    noisy = Linear(KNOWN.matrix, noise_std=0.3)
    found, expected = (fit_dynamics(states, torques, known=known) for known in (noisy, KNOWN))
    np.testing.assert_equal(found.predict([1, 0, 0]), expected.predict([1, 0, 0]))


@pytest.mark.parametrize(
    "wrap",
    [np.fmod, np.mod, lambda angle, turn: np.mod(angle + np.pi, turn) - np.pi, lambda x, _: x],
)
def test_every_way_of_wrapping_is_undone(wrap):
    times = np.linspace(0, 6, 200)
    angle = 15 * np.sin(times)
    found, _ = resample_log(wrap(angle, 2 * np.pi), None, times, times[1], angles=[0])
    np.testing.assert_allclose(found[:, 0], angle, atol=1e-9)


def test_a_repeated_sample_counts_once():
    states, torques = pendulum_log(20)
    times, rows = 0.05 * np.arange(21), np.sort(np.r_[0:21, 0, 7, 7, 20])
    found = resample_log(states[rows], np.r_[torques, [[0]]][rows], times[rows], 0.05)
    np.testing.assert_allclose(found[0], states, atol=1e-12)
    np.testing.assert_allclose(found[1], torques, atol=1e-12)


def test_uneven_times_are_resampled_and_controls_averaged():
    times = np.r_[0, np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 300))]
    states, controls = resample_log(np.sin(times), np.c_[times, 0 * times + 3], 1e6 + times, 0.1)
    grid = 0.1 * np.arange(len(states))
    np.testing.assert_allclose(states[:, 0], np.sin(grid), atol=1e-5)
    np.testing.assert_allclose(controls[:, 0], grid[:-1] + 0.045, atol=2e-3)
    np.testing.assert_array_equal(controls[:, 1], 3)


def test_even_times_change_nothing_and_holes_are_left_out():
    states, torques = pendulum_log(40)
    times, kept = 0.05 * np.arange(41), np.r_[0:15, 25:41]
    model = fit_dynamics(states[kept], torques[kept[:-1]], times=times[kept])
    steps = np.r_[0:14, 25:40]
    np.testing.assert_allclose(model.gp.inputs, np.c_[states[steps], torques[steps]], atol=1e-9)
    assert model.dt == pytest.approx(0.05)


def test_lists_are_read_as_rows_or_as_logs():
    states, torques = pendulum_log(12)
    for rows in states.tolist(), list(states):
        assert fit_dynamics(rows, torques.ravel().tolist()).gp.inputs.shape == (12, 3)
    assert fit_dynamics([states[:, 0], states[:, 1]], None).gp.inputs.shape == (24, 1)
    assert fit_dynamics(np.array([states, states + 1]), None).gp.inputs.shape == (24, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"controls": np.ones((4, 1))}, "controls must have 9 or 10 rows"),
        ({"states": np.full((10, 2), np.nan)}, "states must be finite, but row 0"),
        ({"times": np.r_[0:5, 3:8]}, "times must increase, but row 5"),
        ({"states": np.ones(10), "times": np.ones(10)}, "times must increase, but row 1"),
        ({"times": np.arange(10), "dt": 1e-9}, "at least half the usual interval"),
        ({"times": np.arange(10), "dt": 20}, "no log spans"),
        ({"dt": -1}, "dt must be positive"),
        ({"angles": [2]}, "angles must lie from 0 to 1"),
        ({"known": Linear(np.eye(2))}, "known must map the 3 states and controls"),
        ({"states": [np.ones((10, 2))] * 2}, "an entry for each of the 2 logs"),
        ({"states": [np.ones((5, 2)), np.ones((5, 3))], "controls": None}, "as many states"),
    ],
)
def test_bad_logs_are_named(changes, message):
    states, controls = pendulum_log(9)
    with pytest.raises(ValueError, match=message):
        fit_dynamics(**{"states": states, "controls": controls} | changes)
