"""A table of data with the user's settings, and the fit of one output in the data's own units."""

from typing import NamedTuple

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick
from gaussprop.gp._limits import (
    CONSTANT_LENGTHSCALE,
    Bounds,
    Fixed,
    Inputs,
    Units,
    limits_of,
    noise_ratio_range,
    resolution_of,
)
from gaussprop.gp._model import GaussianProcess
from gaussprop.gp._search import Candidate, Search, Start


class Settings(NamedTuple):
    """The checked arguments of `fit_gp`. `n_inducing` is zero for an exact model."""

    fixed: Fixed
    bounds: Bounds
    max_snr: float
    sparse_kind: "_core.gp.Kind"
    n_inducing: int
    inducing_inputs: FloatArray | None
    restarts: int | None
    max_iter: int
    seed: int


class Estimate(NamedTuple):
    """One output's hyperparameters."""

    lengthscales: FloatArray
    signal_std: float
    noise_std: float
    prior_mean: float
    inducing_inputs: FloatArray | None
    # The inputs that never varied, whose length scales were not learned.
    constant: np.ndarray
    converged: bool = True

    @classmethod
    def all_of(
        cls, model: GaussianProcess, inputs: list[int], outputs: list[int]
    ) -> list["Estimate"]:
        """Those of a model's `outputs`, with its inputs in the given order."""
        units = Units.of(model.inputs[:, inputs], "start.inputs")
        lengthscales, inducing = model.lengthscales[:, inputs], model.inducing_inputs
        # A model that was built by hand may have useful length scales, and only a row or two.
        unlearned = lengthscales < 2 * CONSTANT_LENGTHSCALE * units.spread
        return [
            cls(
                lengthscales[e],
                model.signal_std[e],
                model.noise_std[e],
                model.prior_mean[e],
                _of_output(None if inducing is None else inducing[..., inputs], e),
                units.constant & unlearned[e],
            )
            for e in outputs
        ]


class Fit(NamedTuple):
    estimate: Estimate
    # Each target less its prediction from the other rows, and the variance expected of that.
    residuals: FloatArray
    variances: FloatArray

    @property
    def scores(self) -> FloatArray:
        return np.asarray(self.residuals / np.sqrt(self.variances))


class Problem:
    """The data, standardised, with the limits of every output's search."""

    def __init__(
        self,
        inputs: FloatArray,
        targets: FloatArray,
        extra_noise_var: FloatArray | None,
        settings: Settings,
        resolution: FloatArray | None = None,
    ) -> None:
        self.inputs, self.targets = inputs, targets
        self.extra_noise_var, self.settings = extra_noise_var, settings
        self.columns = Inputs.of(inputs)
        self.y_units = y_units = Units.of(targets, "targets", extra_noise_var)
        self.resolution = resolution_of(targets) if resolution is None else resolution
        self.y = y_units.standardise(targets)
        self.limits = limits = limits_of(self.columns, y_units, settings.fixed, settings.bounds)
        ratios = noise_ratio_range(limits, y_units, len(inputs), settings.max_snr)
        self.low, self.high = self._position(limits.lengthscales, ratios)
        ranges = [limits.prior_mean - y_units.centre, limits.signal_std, limits.noise_std]
        self.ranges = np.stack(ranges) / y_units.spread

    def subset(self, rows: np.ndarray, settings: Settings) -> "Problem":
        extra = None if self.extra_noise_var is None else self.extra_noise_var[rows]
        return Problem(self.inputs[rows], self.targets[rows], extra, settings, self.resolution)

    def fit(self, e: int, start: Estimate | None, tick: Tick) -> Fit:
        """Maximise the likelihood of output `e`."""
        settings, search = self.settings, self._search(e, tick)
        warm, inducing = None, _of_output(settings.inducing_inputs, e)
        learn_inducing, units = inducing is None, self.columns.units
        if start is not None:
            warm, earlier = self._start(e, start), start.inducing_inputs
            # Inducing inputs that share one value of an input would never leave it.
            reusable = learn_inducing and np.array_equal(start.constant, units.constant)
            if reusable and earlier is not None and len(earlier) == settings.n_inducing:
                inducing = np.where(units.constant, units.centre, earlier)
        if settings.n_inducing:
            inducing = None if inducing is None else (inducing - units.centre) / units.spread
            kind, count = settings.sparse_kind, settings.n_inducing
            best = search.sparse(kind, count, settings.restarts, warm, inducing, learn_inducing)
        else:
            best = search.exact(settings.restarts, warm)
        return self._result(e, search, best)

    def fit_rows(
        self, e: int, rows: np.ndarray, start: Estimate | None, tick: Tick, settings: Settings
    ) -> Fit:
        """A fit to the `rows` that a mask picks, with the residuals of all the rows."""
        part, extra = self.subset(rows, settings), self.extra_noise_var
        fit = part.fit(e, start, tick)
        residuals, variances = np.empty((2, len(rows)))
        residuals[rows], variances[rows] = fit.residuals, fit.variances
        if not rows.all():
            mean, variance = part._model(e, fit.estimate).predict(self.inputs[~rows])
            residuals[~rows] = self.targets[~rows, e] - mean[:, 0]
            variances[~rows] = variance[:, 0] + (0 if extra is None else extra[~rows, e])
            variances[~rows] += self._rounding_variance(e)
        return Fit(fit.estimate, residuals, variances)

    def residuals(self, e: int, estimate: Estimate, ignored: np.ndarray) -> FloatArray:
        """Each standardised target less its exact prediction from the other rows not `ignored`."""
        extra, unlimited = _core.gp.OUTLIER_NOISE * ignored, (-np.inf, np.inf)
        if self.extra_noise_var is not None:
            extra = extra + self.extra_noise_var[:, e] / estimate.signal_std**2
        likelihood = _core.gp.Likelihood(
            self.columns.x, self.y[:, e], extra, _core.gp.Kind.exact, unlimited, (1, 1), unlimited
        )
        scales = np.exp(self._start(e, estimate).position)
        leave_one_out = likelihood.evaluate(scales[:-1], scales[-1], 1.0, None, True, 1)[4]
        return np.zeros(len(ignored)) if leave_one_out is None else leave_one_out[0]

    def _model(self, e: int, estimate: Estimate) -> GaussianProcess:
        extra, fitc = self.extra_noise_var, self.settings.sparse_kind == _core.gp.Kind.fitc
        return GaussianProcess(
            self.inputs,
            self.targets[:, e],
            estimate.lengthscales,
            estimate.signal_std,
            estimate.noise_std,
            prior_mean=estimate.prior_mean,
            extra_noise_var=None if extra is None else extra[:, [e]],
            inducing_inputs=estimate.inducing_inputs,
            approximation="fitc" if fitc else "variational",
        )

    def _start(self, e: int, estimate: Estimate) -> Start:
        lengthscales = np.where(estimate.constant, self.columns.units.spread, estimate.lengthscales)
        position = self._position(lengthscales, np.array(estimate.noise_std / estimate.signal_std))
        return Start(position, estimate.signal_std / self.y_units.spread[e])

    def _result(self, e: int, search: Search, best: Candidate) -> Fit:
        spread = self.y_units.spread[e]
        if not np.isfinite(best.log_likelihood):
            raise ValueError(
                f"the kernel matrix of output {e} is singular to working precision: noise_std is "
                "held too far below signal_std"
            )
        leave_one_out = best.leave_one_out
        if leave_one_out is None:
            leave_one_out = search.evaluate(best, best.inducing, True).leave_one_out
            assert leave_one_out is not None
        residuals, variances = leave_one_out * [[spread], [spread**2]]
        return Fit(self._estimate(e, best), residuals, variances + self._rounding_variance(e))

    def _rounding_variance(self, e: int) -> float:
        """This holds the score of a target that is one step of the sensor off to two."""
        return float(self.resolution[e] / 2) ** 2

    def _position(self, lengthscales: FloatArray, ratio: FloatArray) -> FloatArray:
        scaled = lengthscales / self.columns.units.spread
        return np.concatenate([np.log(scaled), np.log(ratio[..., None])], -1)

    def _search(self, e: int, tick: Tick) -> Search:
        extra, spread = self.extra_noise_var, self.y_units.spread[e]
        return Search(
            self.columns.x,
            self.y[:, e],
            None if extra is None else extra[:, e] / spread**2,
            self.columns.bulk_spread,
            self.columns.rare,
            self.low[e],
            self.high[e],
            self.ranges[..., e].tolist(),
            self.settings.max_iter,
            np.random.default_rng(self.settings.seed),
            tick,
        )

    def _estimate(self, e: int, best: Candidate) -> Estimate:
        x, y, limits = self.columns.units, self.y_units, self.limits
        scales = np.exp(np.clip(best.position, self.low[e], self.high[e]))
        signal = y.spread[e] * best.signal_std
        # Clipping undoes the rounding in the change of units, so fixed values come back exactly.
        return Estimate(
            np.clip(x.spread * scales[:-1], *limits.lengthscales[:, e]),
            _clip(signal, limits.signal_std[:, e]),
            _clip(signal * scales[-1], limits.noise_std[:, e]),
            _clip(y.centre[e] + y.spread[e] * best.prior_mean, limits.prior_mean[:, e]),
            None if best.inducing is None else x.centre + x.spread * best.inducing,
            x.constant,
            best.converged,
        )


def _clip(value: float, limits: FloatArray) -> float:
    return float(min(max(value, limits[0]), limits[1]))


def _of_output(inducing: FloatArray | None, e: int) -> FloatArray | None:
    return inducing if inducing is None or inducing.ndim == 2 else inducing[e]
