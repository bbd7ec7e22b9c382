import matplotlib
import numpy as np
import pytest

import gaussprop

matplotlib.use("agg")
trajectory = gaussprop.rollout(gaussprop.Linear(np.zeros((2, 2))), [1, 2], 4 * np.eye(2), steps=3)


def test_bands_hold_their_probability_and_names_stay_text():
    names = ["$\\nonsense$", "b"]
    figure = gaussprop.plot_trajectory(trajectory, np.ones((4, 2)), dt=0.5, names=names)
    figure.canvas.draw()
    corners = figure.axes[1].collections[0].get_paths()[0].vertices
    np.testing.assert_allclose([corners.min(0), corners.max(0)], [[0, -1.92], [1.5, 5.92]], 1e-3)
    assert figure.axes[0].get_ylabel() == names[0]


def test_a_learning_curve_shows_both_costs():
    (axes,) = gaussprop.plot_learning_curve([3, 1], [np.nan, 2], experience=[4, 8]).axes
    np.testing.assert_array_equal(axes.lines[1].get_xydata(), [[4, np.nan], [8, 2]])


def test_data_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"data must have shape \(4, 2\)"):
        gaussprop.plot_trajectory(trajectory, np.ones((3, 2)))
