import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gaussprop
from gaussprop import Dynamics, Linear, fit_dynamics
from gaussprop.pieces import AngleFeatures, Chain
from reference.loops_problems import gaussian, gentle_gp
from reference.machines import whole_state_log
from reference.saved_models import small_physics

GP, MATRIX = gentle_gp(12, 3, 2), np.array([[1.0, 2, 3], [0, -1, 0.5]])
PARTS = {
    "angles": [0],
    "known": small_physics(4, 3),
    "features": [3, 0],
    "outputs": [2, 1],
    "linear": MATRIX,
    "noise_std": [0.1, 0, 0.3],
    "measurement_std": 0.2,
}
# The pendulum of `whole_state_log` without its friction, but for gravity.
NOMINAL = Linear([[0, 0.05, 0.015], [0, 0, 0.3]])


def test_a_model_is_the_sum_of_its_parts_and_keeps_them_in_a_file():
    kept = gaussprop.load(Path(__file__).parents[1] / "files" / "physics-version-1.gaussprop")
    x = np.array([0.4, -0.2, 0.7, 1.1])
    features = np.array([x[3], np.sin(x[0]), np.cos(x[0])])
    learned = GP.predict(features)
    mean = PARTS["known"].predict(x).mean + np.r_[0, (learned.mean + MATRIX @ features)[::-1]]
    for model in Dynamics(GP, **PARTS), pickle.loads(pickle.dumps(Dynamics(GP, **PARTS))), kept:
        found = model.predict(x)
        np.testing.assert_allclose(found.mean, mean, atol=1e-12)
        variance = np.r_[0, learned.variance[::-1]] + [0.01, 0, 0.09]
        np.testing.assert_allclose(found.variance, variance, atol=1e-12)
        assert (model.features, model.outputs, model.angles) == ((3, 0), (2, 1), (0,))
        np.testing.assert_array_equal(model.measurement_std, [0.2] * 3)


def test_correlated_noise_adds_its_covariance_and_is_kept_in_a_file():
    std, correlation = np.array([0.1, 0, 0.3]), np.array([[1, 0, -1], [0, 1, 0], [-1, 0, 1]])
    model = pickle.loads(pickle.dumps(Dynamics(GP, **PARTS, noise_correlation=correlation)))
    plain, inputs = Dynamics(GP, **PARTS | {"noise_std": 0}), gaussian(4)
    added = model.propagate(*inputs).cov - plain.propagate(*inputs).cov
    np.testing.assert_allclose(added, correlation * np.outer(std, std), atol=1e-12)
    np.testing.assert_array_equal(model.noise_correlation, correlation)
    for wrong in 2 * np.eye(3), 3 - 2 * np.eye(3), np.tri(3), np.eye(2):
        with pytest.raises(ValueError, match="noise_correlation must"):
            Dynamics(GP, **PARTS, noise_correlation=wrong)


def test_a_fit_keeps_the_features_and_outputs_of_its_start():
    states, controls = whole_state_log("pendulum", 40, 0, 0.01)
    log = pd.DataFrame(states, columns=["angle", "rate"])
    columns = {"angles": ["angle"], "features": ["rate", "angle"], "outputs": ["rate"]}
    first = fit_dynamics(log, controls, known=NOMINAL, **columns)
    again = fit_dynamics(states, controls, known=NOMINAL, start=first)
    assert (again.features, again.outputs, again.angles) == ((1, 0), (1,), (0,))
    swapped = fit_dynamics(log[["rate", "angle"]], controls, start=first)
    assert (swapped.features, swapped.outputs, swapped.angles) == ((0, 1), (0,), (1,))


def test_physics_that_is_periodic_does_not_make_the_rest_so():
    states, controls = whole_state_log("pendulum", 30, 0)
    gravity = Chain(AngleFeatures(3, [0]), Linear([[0, 0, 0, 0], [0, 0, -0.49, 0]]))
    assert fit_dynamics(states, controls, known=gravity).angles == ()


def test_without_a_known_part_the_sizes_are_given():
    model = Dynamics(GP, features=[4, 0, 1], outputs=[0, 2], n_states=3, n_controls=2)
    found = model.propagate(*gaussian(5))
    assert found.mean[1] == 0
    assert found.cov[0, 0] > 0


def test_the_names_of_the_known_part_serve_as_indices():
    known = PARTS["known"].with_names(list("abcu"), list("abc"))
    named = Dynamics(GP, **PARTS | {"known": known, "features": ["u", "a"], "outputs": ["c", "b"]})
    assert (named.features, named.outputs, named.input_names) == ((3, 0), (2, 1), tuple("abcu"))
    swapped = GP.with_names(["b", "sin(a)", "cos(a)"], ["c", "b"])
    with pytest.raises(ValueError, match="gp has 'b' where they give 'u'"):
        Dynamics(swapped, **PARTS | {"known": known})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": [4, 0]}, "features must lie from 0 to 3"),
        ({"features": [0, 0]}, "features must not repeat"),
        ({"features": [1, 2]}, "gp must take the 2 features"),
        ({"outputs": [1]}, "gp must give the change of 1 state"),
        ({"outputs": ["x", 1]}, "outputs must be indices or names"),
        ({"known": None}, "give known or the numbers of states and controls"),
        ({"linear": np.eye(2)}, r"linear must have shape \(2, 3\)"),
        ({"noise_std": -1}, "noise_std"),
    ],
)
def test_parts_that_do_not_fit_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        Dynamics(GP, **PARTS | changes)


def test_only_the_features_are_seen_and_an_uncorrected_state_gets_its_noise():
    states, controls = whole_state_log("pendulum", 200, 0, [0.03, 0.01])
    frames = pd.DataFrame(states, columns=["angle", "rate"]), pd.Series(controls[:, 0], name="u")
    model = fit_dynamics(
        *frames, angles=["angle"], known=NOMINAL, features=["rate", "angle"], outputs=["rate"]
    )
    assert model.gp.input_names == ("rate", "sin(angle)", "cos(angle)")
    assert (model.input_names, model.output_names) == (("angle", "rate", "u"), ("angle", "rate"))
    x = np.array([[0.3, 1, -1], [0.3, 1, 1]])
    found = model.predict(x)
    correction = found.mean - NOMINAL.predict(x).mean
    np.testing.assert_allclose(correction[0], correction[1], atol=1e-12)
    np.testing.assert_allclose(correction[0], [0, -0.05 * (9.81 * np.sin(0.3) + 1)], atol=4e-3)
    assert correction[0, 0] == 0
    np.testing.assert_allclose(np.sqrt(found.variance[0]), [0.032, 0.01], rtol=0.3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"features": [3]}, "features must lie from 0 to 2"),
        ({"outputs": [2]}, "outputs must lie from 0 to 1"),
        ({"outputs": []}, "outputs must have at least one entry"),
        ({"features": ["rate"]}, "the columns have none: got 'rate'"),
    ],
)
def test_bad_columns_are_refused_before_the_fit(columns, message):
    with pytest.raises(ValueError, match=message):
        fit_dynamics(*whole_state_log("pendulum", 30, 0), **columns)


@pytest.mark.parametrize("kind", ["the next state", "the rate of change"])
def test_physics_that_does_not_give_the_change_is_refused(kind):
    states, controls = whole_state_log("lag", 100, 0, 0.001)
    change = np.array([[-0.05, 0.1]])
    wrong = change + np.eye(1, 2) if kind == "the next state" else change / 0.05
    with pytest.raises(ValueError, match=f"gives {kind}"):
        fit_dynamics(states, controls, known=Linear(wrong), dt=0.05)
    # Physics that is merely poor is corrected.
    poor = fit_dynamics(states, controls, known=Linear(5 * change), dt=0.05, horizon=None)
    found = poor.predict(np.c_[states[:50], controls[:50]]).mean
    np.testing.assert_allclose(found, np.diff(states[:51], axis=0), atol=0.005)
