import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaussprop import SwitchingModel, hrf
from gaussprop.switching import fit_preparation
from reference.switching import random_problem


def problem(L, frames, correlations=None):
    arguments, stimulus = random_problem(frames, 3, 3, L, 2)
    model = SwitchingModel(**arguments, baseline=[10, 20, 30], noise_autocorrelation=correlations)
    y = model.simulate(frames, stimulus).y
    y[[0, 12, 13, 30]] = np.nan
    return model, y, stimulus


@pytest.mark.parametrize(
    ("L", "correlations", "typical", "worst"),
    [
        (1, None, 1e-12, 1e-12),
        (5, None, 0.02, 0.2),
        (1, [0.8], 0.02, 0.2),
        (5, [0.7, 0.6], 0.02, 0.2),
    ],
)
def test_it_gives_the_posterior_of_the_frames_so_far(L, correlations, typical, worst):
    model, y, stimulus = problem(L, 60, correlations)
    stream, errors = model.stream(lag=2), []
    for t in range(60):
        filtered, lagged = stream.update(y[t], stimulus[t])
        assert (lagged is None) == (t < 2)
        if t % 3 != 1:
            continue
        probs = model.infer(y[: t + 1], stimulus[: t + 1]).state_probs
        errors += [filtered - probs[-1]] if t < 2 else [filtered - probs[-1], lagged - probs[-3]]
    assert np.abs(errors).mean() < typical
    assert np.abs(errors).max() < worst


def test_the_default_lag_is_the_peak_and_sees_what_the_newest_frame_cannot():
    model = SwitchingModel(
        2 * np.eye(3), [0.1 * np.eye(3)] * 3, hrf(2), 0.02 * np.eye(3), 2 * np.eye(3)
    )
    run, stream = model.simulate(150), model.stream()
    estimates = [stream.update(frame) for frame in run.y]
    assert (stream.lag, stream.n_frames) == (3, 150)
    lagged = np.mean([e.lagged.argmax() for e in estimates[3:]] == run.states[:-3])
    filtered = np.mean([e.filtered.argmax() for e in estimates] == run.states)
    assert lagged > 0.9 > filtered + 0.1


def test_a_refused_frame_changes_nothing():
    model, y, stimulus = problem(4, 31)
    clean, troubled = model.stream(), model.stream()
    for frame, row in zip(y, stimulus, strict=True):
        for bad, message in [
            ([1, 2], "one frame"),
            ([1, np.nan, 2], "throughout"),
            ([1e200] * 3, "far"),
        ]:
            with pytest.raises(ValueError, match=message):
                troubled.update(bad, row)
        with pytest.raises(ValueError, match="stimulus"):
            troubled.update(frame)
        assert_array_equal(troubled.update(frame, row).filtered, clean.update(frame, row).filtered)


def test_raw_frames_lose_the_drift_of_the_frames_so_far():
    rng = np.random.default_rng(0)
    raw = 1000 + np.arange(40)[:, None] + 5 * rng.standard_normal((40, 6))
    raw[15] = np.nan
    preparation = fit_preparation(raw, 3)
    arguments, _ = random_problem(1, 3, 2, 1)
    stream = SwitchingModel(**arguments, preparation=preparation).stream()
    plain = SwitchingModel(**arguments).stream()
    for t in range(40):
        times = np.flatnonzero(~np.isnan(raw[: t + 1, 0]))
        features = np.full(3, np.nan)
        if len(times) >= 10:
            slope, start = np.polyfit(times, raw[times], 1)
            features = preparation.components @ ((raw[t] - start - slope * t) / preparation.scales)
        assert_allclose(stream.update(raw[t]).filtered, plain.update(features).filtered, atol=1e-9)
