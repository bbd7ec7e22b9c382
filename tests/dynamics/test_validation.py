import numpy as np
import pandas as pd
import pytest

import gaussprop
from gaussprop import Dynamics, Linear, validate
from reference.machines import whole_state_log

LAG = Dynamics(Linear([[-0.05, 0.1]], noise_std=0.01), measurement_std=0.02)
NAMED = Dynamics(
    Linear([[0.05, 0, 0, 0], [-0.05, 0.3, -0.49, 0]], noise_std=0.01), angles=[0], dt=0.05
).with_names(["angle", "rate", "torque"], ["angle", "rate"])


def noisy_lag(steps, seed=0):
    states, controls = whole_state_log("lag", steps, seed, 0.01)
    return np.random.default_rng(seed + 50).normal(states, 0.02), controls


def test_the_true_model_has_the_errors_and_the_coverage_that_theory_gives():
    report = validate(LAG, *noisy_lag(8000), horizon=30, starts=4000)
    decay = 0.95 ** (2 * report.horizons)
    expected = np.sqrt(0.02**2 * (1 + decay) + 0.01**2 * (1 - decay) / (1 - 0.95**2))
    np.testing.assert_allclose(report.stds[:, 0], expected)
    np.testing.assert_allclose(report.errors[:, 0], expected, rtol=0.08)
    np.testing.assert_allclose(report.linear_errors[:, 0], expected, rtol=0.15)
    np.testing.assert_allclose(report.coverage, 0.95, atol=0.02)


def test_holding_the_last_value_is_scored_from_every_start_and_never_across_logs():
    logs = [noisy_lag(30, seed) for seed in (0, 1)]
    report = validate(LAG, *zip(*logs, strict=True), horizon=4)
    for h in range(1, 5):
        changes = [states[h : h + 27] - states[:27] for states, _ in logs]
        assert report.hold_errors[h - 1, 0] == pytest.approx(np.sqrt(np.mean(np.square(changes))))
    np.testing.assert_array_equal(report.counts, 54)


def test_names_times_and_wrapped_angles_give_the_plain_logs_result():
    states, controls = whole_state_log("pendulum", 120, 0, 0.01)
    expected = validate(NAMED, states, controls)
    log = pd.DataFrame(
        {
            "rate": states[:, 1],
            "angle": states[:, 0] % (2 * np.pi),
            "torque": np.r_[controls[:, 0], 0],
        },
        index=pd.date_range("2020", periods=121, freq="50ms"),
    )
    found = validate(NAMED, log[["rate", "angle"]], log["torque"])
    for name in "errors", "hold_errors", "linear_errors", "coverage":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-6)
    holed = log.drop(log.index[50:60])
    assert validate(NAMED, holed[["rate", "angle"]], holed["torque"]).counts[0, 0] == 30 + 41
    with pytest.raises(ValueError, match=r"outputs must have the columns.*lacks \['rate'\]"):
        validate(NAMED, log[["angle", "torque"]], log["torque"])


def test_a_log_without_names_is_in_the_models_order_beside_one_with_names():
    states, controls = whole_state_log("pendulum", 60, 0, 0.01)
    swapped = pd.DataFrame(states[:, ::-1], columns=["rate", "angle"])
    found = validate(NAMED, [swapped, states], [controls, controls])
    np.testing.assert_allclose(found.errors, validate(NAMED, states, controls).errors)


def test_too_few_columns_are_named_as_such_when_the_missing_one_is_an_angle():
    model = Dynamics(Linear(np.zeros((2, 3))), angles=[1])
    with pytest.raises(ValueError, match="outputs must have 2 columns to match the model, got 1"):
        validate(model, np.arange(50.0))


def test_the_table_and_the_plot_show_every_output():
    report = validate(NAMED, *whole_state_log("pendulum", 120, 0, 0.01))
    rows = [line.split() for line in str(report).splitlines()]
    assert [row[-6] for row in rows[1:]] == ["1", "2", "5", "10", "20"] * 2
    assert rows[6][0] == "rate"
    assert float(rows[-1][1]) == pytest.approx(report.errors[19, 1], rel=0.01)
    panels = report.plot().axes
    np.testing.assert_array_equal(panels[2].lines[0].get_ydata(), report.errors[:, 1])
    np.testing.assert_allclose(panels[3].lines[0].get_xdata(), 0.05 * report.horizons)


def test_a_model_with_a_hidden_state_is_scored_on_a_log_with_missing_values():
    states, controls = whole_state_log("duffing", 700, 0)
    outputs = np.random.default_rng(0).normal(states[:-1, 0], 0.01)
    model = gaussprop.identify(outputs[:400], controls[:400], n_states=2)
    outputs[450::7] = np.nan
    report = validate(model, outputs[400:], controls[400:], horizon=20, starts=1000)
    first = model.forecast(outputs[400:450], controls[400:450], controls[450:470])
    alone = validate(model, outputs[400:600], controls[400:600], horizon=20, starts=1)
    np.testing.assert_allclose(alone.errors[:, 0], np.abs(first.means[:, 0] - outputs[450:470]))
    assert report.errors[-1] < report.linear_errors[-1] < report.hold_errors[-1]
    assert report.coverage.mean() > 0.85


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": Linear([[1, 0]])}, TypeError, "must come from fit_dynamics or identify"),
        ({"horizon": 40}, ValueError, "too short for a horizon of 40"),
        ({"controls": None}, ValueError, "controls must have 1 columns"),
        ({"controls": np.ones(7)}, ValueError, "controls must have 30 or 31 rows"),
        ({"outputs": np.ones((31, 2))}, ValueError, "outputs must have 1 columns"),
        ({"probability": 95}, ValueError, "probability must lie between"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    outputs, controls = noisy_lag(30)
    with pytest.raises(error, match=message):
        validate(**{"model": LAG, "outputs": outputs, "controls": controls} | changes)
