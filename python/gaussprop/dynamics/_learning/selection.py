"""Choosing among models by their errors over many held-out steps.

The first candidate is the Gaussian process that `fit_gp` found. The second adds a linear part to
it, and is fitted through a filter if the sensors are noisy. The third is the best of smooth.py.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick
from gaussprop.dynamics._learning.basis import Basis, Kernel
from gaussprop.dynamics._learning.calibration import Calibration, calibrate
from gaussprop.dynamics._learning.diagnosis import hidden_shares, slow_hidden_shares
from gaussprop.dynamics._learning.least_squares import Fit, OneStep
from gaussprop.dynamics._learning.process import from_weights, on_residuals, widened
from gaussprop.dynamics._learning.sensors import (
    DRAWS,
    Filter,
    Noise,
    Starts,
    fit_through_filter,
    fitted_noise,
    with_draws,
)
from gaussprop.dynamics._learning.smooth import MARGIN, SmoothSearch
from gaussprop.dynamics._learning.steps import Indices, Steps
from gaussprop.dynamics._learning.windows import Candidate, Windows
from gaussprop.gp import GaussianProcess

# A basis stands in for an exact process with up to this many centres for each output. It cannot if
# its errors are the second number times the process's noise, and the process then stays as it is.
MOST_CENTRES, UNRESOLVED = 250, 1.5
# Weights that are fitted together number at most this many, over all outputs.
MOST_WEIGHTS = 500
# A step from every row holds about this many arrays of the basis's values at once.
DESIGN_COPIES = 4
# Noisy sensors bias a plain fit, which errors that are mostly noise may not show. The filtered fit
# is therefore kept unless its errors are larger by this share.
FILTER_ALLOWANCE = 0.1
# A process is never replaced by a smooth one if its noise is below this share of its targets'
# spread, or if the logs have fewer than so many steps, which hold too few windows to choose by.
NOISELESS, LEAST_SMOOTH_STEPS = 0.01, 150
# The fitted process extrapolates if its held-out errors of one step are this many times its noise.
# Its length scales were tuned on the held-out steps too, which then flatters its errors by about
# the second factor. Otherwise a smooth process replaces it only for a gain of the last share.
EXTRAPOLATING, OPTIMISM, CLEAR_MARGIN = 2.0, 1.25, 0.15
# A smooth process's signal is a guess, so calibration may lower its variance to this share. It only
# raises that of any other, as the logs do not show how wrong a process is far from them.
LEAST_SMOOTH_VARIANCE = 0.05
# A process keeps its own bands unless calibration gains this many nats for each error.
LEAST_GAIN = 0.03


class Learned(NamedTuple):
    """The arguments of a `Dynamics` that come from the logs."""

    gp: GaussianProcess
    linear: FloatArray | None = None
    noise_std: FloatArray | None = None
    measurement_std: FloatArray | None = None


class Selection:
    """The candidates for one set of steps, which are `rows` of the data of the process `gp`."""

    def __init__(self, steps: Steps, gp: GaussianProcess, rows: Indices, seed: int) -> None:
        self.steps, self.gp, self.rows, self.rng = steps, gp, rows, np.random.default_rng(seed)
        self.features, self.targets = gp.inputs[rows], gp.targets[rows]
        self.noiseless = bool(np.all(gp.noise_std < NOISELESS * self.targets.std(axis=0)))
        G, F = gp.lengthscales.shape
        # The number of kernels for each output that can be fitted together with the others'.
        self.room = MOST_WEIGHTS // G - 1 - F

        points = MOST_CENTRES if gp.inducing_inputs is None else gp.inducing_inputs.shape[1]
        size = 8.0 * len(steps) * (DESIGN_COPIES * G * (F + points) + steps.known_slope[0].size)
        _core.require_memory(size, "choosing on held-out steps", "pass horizon=None")

        kernel = Kernel(gp.lengthscales, gp.signal_std, gp.noise_std)
        if gp.inducing_inputs is None:
            basis = Basis.at_rows(self.features, kernel, MOST_CENTRES)
        else:
            basis = Basis.at_points(self.features, kernel, gp.inducing_inputs)
        self.posterior = OneStep(steps, basis, self.targets - gp.prior_mean)
        self.plain = self.chosen = self._one_step_fit(self.posterior, linear=False)

        measured = np.zeros(steps.changes.shape)
        self.errors, self.slope, design = basis.step(
            steps, self.plain.weights, slice(None), measured
        )
        roots = self.posterior.roots()
        draws = roots @ self.rng.standard_normal((*roots.shape[:2], DRAWS))
        both = with_draws(steps, self.errors, design[:, :, basis.linear.stop :], draws)
        self.noise, self.starts = fitted_noise(steps, both, self.slope), Starts.measured(steps)

    def held_out_errors(self) -> FloatArray:
        """(n, E): those of single steps, for the plain process."""
        (basis, _, held_out), errors = self.plain, np.zeros_like(self.errors)
        for fold, weights in enumerate(held_out):
            rows = np.flatnonzero(self.steps.fold == fold)
            errors[rows] = basis.step(self.steps, weights, rows, errors[rows]).errors
        return errors

    def hidden_shares(self) -> FloatArray:
        """(E,), after `best`: the shares of the errors that a hidden state explains, or zeros."""
        innovations = Filter(self.slope, self.steps.linked, self.noise).whiten(self.errors)
        return np.maximum(
            hidden_shares(self.steps, self.errors, innovations),
            slow_hidden_shares(self.steps, self.starts, self.chosen),
        )

    def best(self, horizon: int, tick: Tick) -> Learned:
        """The best candidate, with bands that are calibrated on its held-out errors."""
        gp, steps, outputs = self.gp, self.steps, self.steps.outputs
        if np.any(np.mean(self.errors[:, outputs] ** 2, axis=0) > (UNRESOLVED * gp.noise_std) ** 2):
            return unrefined(gp, self.errors, outputs)
        noise = self.noise
        if filtered := noise.sensors.any() and self.room > 0:
            basis = self.plain.basis.first(self.room)
            first = self._one_step_fit(OneStep(steps, basis, self.targets - gp.prior_mean))
            fit, noise, self.starts = fit_through_filter(
                steps, basis, basis.precision(self.targets), first.weights, noise, self.rng
            )
        else:
            fit = self._one_step_fit(self.posterior)
        tick()
        windows = Windows(steps, self.starts, horizon)
        plain, with_linear = windows.judge(self.plain), windows.judge(fit)
        limit = 1 + FILTER_ALLOWANCE if filtered else 1 - MARGIN
        best = with_linear if with_linear.error_ratio(plain) < limit else plain
        if smooth := self._smooth(windows, noise, plain, best, tick):
            return smooth

        self.chosen, posterior = best.fit, self.posterior
        if best is with_linear and filtered:
            basis = self.plain.basis.with_noise(fit.basis.kernel.noise_std)
            posterior = OneStep(steps, basis, self.targets)
        bands = calibrate(windows, best.fit, posterior, noise, 1.0)
        sizes, linear = (bands.widening, bands.noise_std[outputs]), None
        if best is with_linear and filtered:
            gp, linear = from_weights(gp, self.rows, fit, gp.inducing_inputs, *sizes)
        elif best is with_linear:
            gp, linear = on_residuals(gp, fit, *sizes)
        elif bands.gain > LEAST_GAIN or noise.sensors.any():
            gp = widened(gp, *sizes)
        else:
            return self._learned(gp, None, noise, bands, own_noise=True)
        return self._learned(gp, linear, noise, bands)

    def _one_step_fit(self, equations: OneStep, *, linear: bool = True) -> Fit:
        """From equations for the targets less the process's prior mean."""
        basis = equations.basis
        precision = basis.precision(self.targets)
        if not linear:
            precision[:, : basis.linear.stop] = np.inf
        fit = equations.fit(precision)
        fit.weights[:, 0] += self.gp.prior_mean
        fit.held_out[:, :, 0] += self.gp.prior_mean
        return fit

    def _smooth(
        self, windows: Windows, noise: Noise, plain: Candidate, rival: Candidate, tick: Tick
    ) -> Learned | None:
        """The best smooth candidate, if it is to take the place of `rival`."""
        if self.room <= 0 or self.noiseless or len(self.steps) < LEAST_SMOOTH_STEPS:
            return None
        search = SmoothSearch(windows, self.gp, self.features, self.targets, self.room, tick)
        best, outputs = search.best(rival), self.steps.outputs
        excess = np.exp(np.mean(np.log(np.sqrt(plain.variance[0, outputs]) / self.gp.noise_std)))
        limit = OPTIMISM if excess > EXTRAPOLATING else 1 - CLEAR_MARGIN
        if best is None or best.error_ratio(rival) > limit:
            return None
        posterior, points = search.posterior(best)
        self.chosen = best.fit._replace(
            basis=replace(best.fit.basis, kernel=posterior.basis.kernel)
        )
        least = 1.0 if search.units.constant.any() else LEAST_SMOOTH_VARIANCE
        bands = calibrate(windows, self.chosen, posterior, noise, least)
        gp, linear = from_weights(
            self.gp, self.rows, self.chosen, points, bands.widening, bands.noise_std[outputs]
        )
        return self._learned(gp, linear, noise, bands)

    def _learned(
        self,
        gp: GaussianProcess,
        linear: FloatArray | None,
        noise: Noise,
        bands: Calibration,
        *,
        own_noise: bool = False,
    ) -> Learned:
        """Adds the noise that `gp` lacks. With `own_noise`, it lacks none for its outputs."""
        outputs, rest = self.steps.outputs, bands.noise_std.copy()
        whole = gp.noise_std if own_noise else np.maximum(rest[outputs], gp.noise_std)
        rest[outputs] = np.sqrt(whole**2 - gp.noise_std**2)
        return Learned(
            gp, linear, *(std if std.any() else None for std in (rest, noise.sensors**0.5))
        )


def unrefined(gp: GaussianProcess, errors: FloatArray, outputs: list[int]) -> Learned:
    """`gp` as it is, with noise for the other states from their `errors` (n, E) of one step."""
    noise_std = np.sqrt(np.mean(errors**2, axis=0))
    noise_std[outputs] = 0
    return Learned(gp, noise_std=noise_std if noise_std.any() else None)
