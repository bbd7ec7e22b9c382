"""Labelled arguments, in any order, give what plain arrays give in the model's order."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import gaussprop
from gaussprop import Linear, pieces
from reference.loops_problems import Square, gaussian, gentle_problem

STATES, CONTROLS = ["x", "v", "θ"], ["gas", "brake"]
INPUTS = STATES + CONTROLS
X, Y, *HYPERPARAMETERS = gentle_problem(25, 5, 3)
PLAIN = gaussprop.GaussianProcess(X, Y, *HYPERPARAMETERS)
NAMED = gaussprop.GaussianProcess(
    pd.DataFrame(X, columns=INPUTS), pd.DataFrame(Y, columns=STATES), *HYPERPARAMETERS
)
MEAN, COV = gaussian(3)
rng = np.random.default_rng(0)
U, GAINS, WEIGHTS = rng.normal(size=(6, 2)), rng.normal(size=(2, 3)), rng.uniform(1, 2, 5)


def row(values, names):
    """A labelled vector, in another order."""
    return pd.Series(values, index=names).iloc[np.roll(np.arange(len(names)), 1)]


def table(values, columns, index=None):
    """A labelled matrix, with its columns and any labelled rows in other orders."""
    frame = pd.DataFrame(values, columns=columns, index=index)
    return frame.iloc[:: -1 if index else 1, np.roll(np.arange(len(columns)), 1)]


START = row(MEAN, STATES), table(COV, STATES, STATES)
POLICY = pieces.LinearPolicy(table(GAINS, STATES, CONTROLS))
COST = pieces.QuadraticCost(row(X[0], INPUTS), pd.Series(WEIGHTS, index=INPUTS))
PLAIN_COST = pieces.QuadraticCost(X[0], WEIGHTS)


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert_same(a, b) if isinstance(a, tuple) else assert_allclose(a, b, atol=1e-10)


@pytest.mark.parametrize(
    "model", [NAMED, pieces.Chain(NAMED), gaussprop.OnlineGaussianProcess(NAMED, 30)]
)
@given(order=st.permutations(INPUTS))
def test_points_and_gaussians_go_by_name(model, order):
    mean, cov = gaussian(5)
    frame = pd.DataFrame(X, columns=INPUTS)[order]
    for points in frame, frame.to_records(index=False), [frame.iloc[k] for k in range(len(X))]:
        assert_same(model.predict(points), PLAIN.predict(X))
    labelled = pd.Series(mean, INPUTS)[order], table(cov, INPUTS, INPUTS)
    assert_same(model.propagate(*labelled), PLAIN.propagate(mean, cov))


def test_derivatives_and_their_cotangents_go_by_name():
    (mean, cov), cross = gaussian(5), rng.normal(size=(5, 3))
    at = row(mean, INPUTS), table(cov, INPUTS, INPUTS)
    assert_same(NAMED.jacobians(*at), PLAIN.jacobians(mean, cov))
    assert_same(NAMED.predict_jacobians(at[0]), PLAIN.predict_jacobians(mean))
    found = NAMED.vjp(*at, *START, table(cross, STATES, INPUTS))
    assert_same(found, PLAIN.vjp(mean, cov, MEAN, COV, cross))


def test_hyperparameters_and_new_points_go_by_name():
    scales, signal, noise = HYPERPARAMETERS
    tables = pd.DataFrame(X[:20], columns=INPUTS), pd.DataFrame(Y[:20], columns=STATES)
    labelled = table(scales, INPUTS, STATES), row(signal, STATES), row(noise, STATES)
    online = gaussprop.OnlineGaussianProcess(gaussprop.GaussianProcess(*tables, *labelled), 25)
    online.add(row(X[20], INPUTS), row(Y[20], STATES))
    online.add(table(X[21:], INPUTS), table(Y[21:], STATES))
    assert_same(online.snapshot().predict(table(X, INPUTS)), PLAIN.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        NAMED,
        gaussprop.OnlineGaussianProcess(NAMED, 30),
        gaussprop.Dynamics(NAMED),
        pieces.Sum(Linear(np.ones((3, 5))), NAMED),
        pieces.Chain(pieces.Saturation(np.ones(5)), NAMED, pieces.Select(3, [0, 1, 2])),
    ],
)
def test_names_are_saved_and_pickled(model, tmp_path):
    model.save(tmp_path / "model")
    for twin in gaussprop.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (twin.input_names, twin.output_names) == (tuple(INPUTS), tuple(STATES))


def test_a_kept_file_with_names_still_loads(cases):
    loaded = gaussprop.load(cases.parent / "files" / "named-version-1.gaussprop")
    assert (loaded.input_names, loaded.output_names) == (("x", "θ"), ("gas",))
    assert loaded.predict(pd.Series({"θ": 1.0, "x": 5.0})).mean == pytest.approx(2)


@pytest.mark.parametrize("model", [PLAIN, Linear(np.ones((3, 5)))])
def test_names_can_be_given_and_removed(model):
    named = model.with_names(INPUTS)
    assert type(named) is type(model)
    assert (model.input_names, named.with_names([]).input_names) == ((), ())
    assert_same(named.predict(table(X, INPUTS)), model.predict(X))


def test_a_custom_piece_takes_names_too():
    square = Square().with_names(["x"])
    assert pickle.loads(pickle.dumps(square)).input_names == ("x",)
    with pytest.raises(ValueError, match=r"lacks \['x'\]"):
        square.predict(pd.DataFrame({"y": [1.0]}))


def test_compositions_join_their_parts_by_name():
    matrix, x = rng.normal(size=(3, 5)), table(X, INPUTS)
    known, policy = Linear(table(matrix, INPUTS, STATES)), pieces.LinearPolicy(GAINS)
    limited = pieces.Saturation([1, 2, 3])
    for found, expected in [
        (pieces.Sum(NAMED, known), pieces.Sum(PLAIN, Linear(matrix))),
        (gaussprop.Dynamics(NAMED, known=known), pieces.Sum(PLAIN, Linear(matrix))),
        (pieces.Stack(NAMED, COST), pieces.Stack(PLAIN, PLAIN_COST)),
        (
            pieces.Chain(NAMED, limited, POLICY),
            pieces.Chain(PLAIN, limited, policy, pieces.Select(2, [1, 0])),
        ),
    ]:
        assert_same(found.predict(x), expected.predict(X))


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_rollouts_go_by_name(n_jobs):
    means = np.array([MEAN, -MEAN])
    found = gaussprop.rollout(NAMED, table(means, STATES), COV, table(U, CONTROLS), n_jobs=n_jobs)
    assert_same(found, gaussprop.rollout(PLAIN, means, COV, U))
    assert pickle.loads(pickle.dumps(found)).names == tuple(STATES)


def test_outputs_that_are_named_for_the_states_are_added_to_those():
    swapped = pieces.Chain(NAMED, pieces.Select(3, [2, 0, 1]))
    changes = NAMED.with_names(outputs=["dx", "dv", "dθ"])
    for model in swapped, changes:
        assert_same(gaussprop.rollout(model, *START, U), gaussprop.rollout(PLAIN, MEAN, COV, U))


def test_policies_and_costs_go_by_name():
    limited = pieces.Chain(POLICY, pieces.Saturation([1.0, 1.0]))
    plain = {"policy": pieces.Chain(Linear(GAINS), pieces.Saturation([1.0, 1.0])), "steps": 4}
    found = gaussprop.expected_cost(NAMED, COST, *START, policy=limited, steps=4)
    expected = gaussprop.expected_cost(PLAIN, PLAIN_COST, MEAN, COV, **plain)
    assert_same([found.cost, found.wrt_mean], [expected.cost, expected.wrt_mean])
    assert_allclose(
        gaussprop.sample_rollouts(NAMED, *START, policy=limited, steps=4, particles=8),
        gaussprop.sample_rollouts(PLAIN, MEAN, COV, **plain, particles=8),
        atol=1e-6,
    )


def test_a_planner_goes_by_name():
    lower, upper, matrix = [-1, -0.1], [0.2, 2], GAINS
    rules = gaussprop.ChanceConstraints(
        table(matrix, STATES, ["a", "b"]), pd.Series({"a": 0, "b": 1})
    )
    bounds = row(lower, CONTROLS), row(upper, CONTROLS)
    found = gaussprop.Planner(NAMED, COST, 6, *bounds, constraints=rules, iterations=3)
    rules = gaussprop.ChanceConstraints(matrix, [0, 1])
    expected = gaussprop.Planner(
        PLAIN, PLAIN_COST, 6, lower, upper, constraints=rules, iterations=3
    )
    found.reset(table(U, CONTROLS))
    expected.reset(U)
    assert_same(found.step(*START)[:3], expected.step(MEAN, COV)[:3])


def test_filters_go_by_name():
    sensor = Linear(table(GAINS, STATES, ["a", "b"]), noise_std=pd.Series({"a": 0.1, "b": 0.3}))
    seen, controls = pd.DataFrame(U**2, columns=["a", "b"]), table(U, CONTROLS)
    plain = PLAIN, Linear(GAINS, noise_std=[0.1, 0.3]), MEAN, COV, U**2, U
    for estimate in gaussprop.smooth_states, gaussprop.filter_states:
        assert_same(estimate(NAMED, sensor, *START, seen, controls), estimate(*plain))
    online = gaussprop.Filter(NAMED, sensor, *START)
    assert_allclose(online.step(seen.iloc[0], controls.iloc[0])[0], estimate(*plain).means[0])


def test_a_plot_puts_each_column_with_its_state():
    trajectory = gaussprop.rollout(NAMED, MEAN, COV, U)
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots(3)
    gaussprop.plot_trajectory(trajectory, table(trajectory.means, STATES), axes=axes)
    assert [panel.get_ylabel() for panel in axes] == STATES
    assert_equal([panel.lines[1].get_ydata() for panel in axes], list(trajectory.means.T))


def test_logs_are_matched_with_the_first_and_the_model_keeps_its_names():
    states, controls = [X[:12, :3], X[12:, :3]], [X[:12, 3:], X[12:, 3:]]
    known = rng.normal(size=(3, 5))
    found = gaussprop.fit_dynamics(
        [pd.DataFrame(states[0], columns=STATES), table(states[1], STATES)],
        [pd.DataFrame(controls[0], columns=CONTROLS), table(controls[1], CONTROLS)],
        angles=["θ", "x"],
        known=Linear(table(known, INPUTS, STATES)),
    )
    expected = gaussprop.fit_dynamics(states, controls, angles=[2, 0], known=Linear(known))
    assert_same([found.gp.inputs, found.gp.targets], [expected.gp.inputs, expected.gp.targets])
    assert (found.input_names, found.output_names) == (tuple(INPUTS), tuple(STATES))
    assert found.gp.input_names == ("v", "gas", "brake", "sin(θ)", "cos(θ)", "sin(x)", "cos(x)")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NAMED.predict(table(X[:, :4], INPUTS[:4])), r"x must .* lacks \['brake'\]"),
        (lambda: NAMED.predict(table(X, INPUTS).assign(t=0)), r"has \['t'\] besides"),
        (lambda: NAMED.predict(table(X, [*INPUTS[:4], "x"])), "several columns named 'x'"),
        (lambda: gaussprop.rollout(NAMED, MEAN, COV, table(U, ["gas", "b"])), "controls must"),
        (lambda: gaussprop.rollout(NAMED, row(MEAN, list("abc")), COV, U), "mean must"),
        (
            lambda: gaussprop.rollout(
                NAMED, *START, policy=POLICY.with_names(list("abc")), steps=1
            ),
            "the input of policy",
        ),
        (
            lambda: gaussprop.rollout(NAMED.with_names(CONTROLS + STATES), MEAN, COV, U),
            "the output of model",
        ),
        (lambda: pieces.Chain(NAMED, POLICY.with_names(["x", "v", "w"])), "input of part 1"),
        (lambda: NAMED.with_names(["a"]), "input_names must have 5 entries"),
        (lambda: NAMED.with_names("abcde"), "a list with a text for each column"),
    ],
)
def test_an_unknown_or_missing_name_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_covariance_with_names_on_one_axis_is_matched_on_both():
    (mean, cov), order = gaussian(5), [3, 0, 4, 1, 2]
    names, moved = [INPUTS[k] for k in order], cov[np.ix_(order, order)]
    frame = pd.DataFrame(moved, columns=names)
    for labelled in frame, frame.T, np.asarray(frame.to_records(index=False)):
        assert_same(NAMED.propagate(mean, labelled), PLAIN.propagate(mean, cov))
        assert_same(NAMED.vjp(mean, labelled, 1.0), PLAIN.vjp(mean, cov, 1.0))
        assert_allclose(pieces.QuadraticCost(pd.Series(mean, INPUTS), labelled).weights, cov)


def test_named_tuples_and_dicts_go_by_name():
    frame = table(X, INPUTS)
    for points in list(frame.itertuples(index=False)), frame.to_dict("records"), dict(frame):
        assert_same(NAMED.predict(points), PLAIN.predict(X))
    with pytest.raises(ValueError, match=r"lacks \['gas'\]"):
        NAMED.predict(dict(frame.drop(columns="gas")))


def test_an_online_model_of_one_output_takes_a_row_that_has_a_label():
    targets = pd.DataFrame({"x": Y[:, 0]}, index=[f"trial {k}" for k in range(len(Y))])
    online = gaussprop.OnlineGaussianProcess(gaussprop.GaussianProcess(X, targets, 1, 1, 0.1), 30)
    online.add(X[3], targets.iloc[3])
    assert online.snapshot().targets[-1, 0] == Y[3, 0]


@pytest.mark.parametrize(
    "sensor",
    [
        Linear([[0, 2, 0], [1, 0, 0]], noise_std=0.1),
        pieces.Chain(pieces.Select(3, [1, 0]), Linear(np.eye(2), noise_std=0.1)),
    ],
)
def test_a_sensor_without_names_never_takes_one_state_for_another(sensor):
    expected = gaussprop.filter_states(PLAIN, sensor, MEAN, COV, Y[:6, :2], U)
    crossed = table(Y[:6, :2], ["v", "x"])
    for seen in crossed, pd.DataFrame(Y[:6, :2], columns=["tachometer", "encoder"]):
        assert_same(gaussprop.filter_states(NAMED, sensor, MEAN, COV, seen, U), expected)
        online = gaussprop.Filter(NAMED, sensor, MEAN, COV)
        assert_allclose(online.step(seen.iloc[0], U[0])[0], expected.means[0])
    with pytest.raises(ValueError, match=r"lacks \['v'\] and has \['θ'\]"):
        gaussprop.filter_states(NAMED, sensor, MEAN, COV, crossed.rename(columns={"v": "θ"}), U)
