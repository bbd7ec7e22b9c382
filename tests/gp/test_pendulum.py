import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

from gaussprop import fit_gp


def log_loss(mean, variance, truth):
    return np.mean(0.5 * np.log(2 * np.pi * variance) + 0.5 * (truth - mean) ** 2 / variance)


def test_the_pendulum_fit_is_as_good_as_scikit_learns(recordings):
    gp = pytest.importorskip("sklearn.gaussian_process")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "double_pendulum.py"))
    x, y, test, truth = example["split"](recordings / "double_pendulum")
    model, losses = fit_gp(x, y), []
    kernel = 1.0 * gp.kernels.RBF(x.std(0)) + gp.kernels.WhiteKernel(0.01)
    for e, column in enumerate(y.T):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            peer = gp.GaussianProcessRegressor(kernel, normalize_y=True).fit(x, column)
        in_our_units = peer.log_marginal_likelihood_value_ - len(x) * np.log(column.std())
        assert model.log_likelihood[e] > in_our_units - 0.01
        mean, std = peer.predict(test, return_std=True)
        losses.append(log_loss(mean, std**2, truth[:, e]))
    assert log_loss(*model.predict(test), truth) < np.mean(losses) + 0.01
