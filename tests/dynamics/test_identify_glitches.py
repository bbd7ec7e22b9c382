"""Logs that would mislead `identify`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import gaussprop
from gaussprop.dynamics.identification._glitches import without_glitches

rng = np.random.default_rng(0)
POWER = np.repeat(rng.uniform(0, 1, 30), 5)
HEAT = lfilter([0, 0.2], [1, -0.8], POWER) + 0.01 * rng.standard_normal(150)


def test_a_wild_reading_counts_as_missing():
    forecasts = []
    for mark in -999, np.nan:
        logged = HEAT.copy()
        logged[[0, 70, 71]] = mark
        model = gaussprop.identify(logged, POWER, n_states=1)
        forecasts.append(model.forecast(HEAT[:50], POWER[:50], POWER[50:]).means)
    assert_array_equal(*forecasts)


def test_a_real_excursion_is_kept():
    pulse = np.where(np.arange(150) == 70, 100.0, 0.0)
    after_a_kick = HEAT + lfilter([1], [1, -0.3], pulse), POWER
    under_a_pulse = HEAT + pulse, POWER + pulse
    for outputs, controls in after_a_kick, under_a_pulse:
        assert_array_equal(without_glitches(outputs[:, None], controls[:, None])[:, 0], outputs)


def test_controls_that_always_move_together_are_refused():
    with pytest.raises(ValueError, match="column 1 of controls is a linear function"):
        gaussprop.identify(HEAT, np.c_[POWER, 1 - 2 * POWER])
