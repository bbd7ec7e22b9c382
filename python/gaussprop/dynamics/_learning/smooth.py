"""Candidates with a linear part and a smooth, shrunk process, which are trained on many steps.

The marginal likelihood takes the steps of a log as independent. Where a real machine has effects
that the columns do not show, it then fits each run's own path, and predicts other runs badly.
"""

from dataclasses import dataclass

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick
from gaussprop.dynamics._learning.basis import Basis, Kernel
from gaussprop.dynamics._learning.least_squares import Fit, OneStep
from gaussprop.dynamics._learning.windows import Candidate, Windows
from gaussprop.gp import GaussianProcess
from gaussprop.gp._limits import Units

# The process has this many weights for each output, and by default this many inducing inputs for
# its variance. Fewer serve if they resolve this share of its signal.
WEIGHTS, INDUCING, RESOLUTION = 30, 120, 0.01
# The precision of its prior is multiplied by each of these in turn, until two in a row do harm.
SHRINKAGES = 1e3, 30.0, 3.0, 0.3, 0.03, 0.003
# A linear part, less shrinkage or a symmetry must lower the held-out errors by this share.
MARGIN = 0.02
# None is tried if a linear model's errors are this many times those of the fitted process.
CLEARLY_NONLINEAR = 4.0
# The logs can test a symmetry only if each feature's mean is within this many spreads of zero.
TWO_SIDED = 1.0


@dataclass
class SmoothSearch:
    windows: Windows
    # The fitted process, and its inputs (n, F) and targets (n, G) at the windows' steps.
    gp: GaussianProcess
    features: FloatArray
    targets: FloatArray
    # The most weights that each output's kernels may have.
    room: int
    tick: Tick

    def __post_init__(self) -> None:
        self.steps, self.units = self.windows.steps, Units.of(self.features, "the features")
        varying = max(int(np.sum(~self.units.constant)), 1)
        # Distances grow as the root of the number of features.
        scales = np.sqrt(varying) * self.units.spread
        self.lengthscales = np.where(self.units.constant, self.gp.lengthscales, scales)
        self.signal = self.targets.std(axis=0) + self.gp.noise_std

    def best(self, rival: Candidate) -> Candidate | None:
        """The best candidate, unless the machine is too far from linear for one to beat `rival`."""
        basis = self._basis(self.signal, min(WEIGHTS, self.room), None)
        linear = self.windows.judge(self._linear_fit(basis))
        if linear.error_ratio(rival) > CLEARLY_NONLINEAR:
            return None
        variance = np.minimum(linear.variance, rival.variance)
        best = self._best_shrinkage(linear.fit, variance)
        # Many machines behave alike when the state and the controls all change their signs.
        mirror, (centre, spread, constant) = self.steps.features.mirror, self.units
        if np.all((np.abs(centre) <= TWO_SIDED * spread * ~constant) | (mirror > 0)):
            basis = self._basis(self.signal, min(WEIGHTS, self.room), mirror)
            symmetric = self._best_shrinkage(self._linear_fit(basis), variance)
            if symmetric.error_ratio(best) < 1 - MARGIN:
                return symmetric
        return best

    def posterior(self, chosen: Candidate) -> tuple[OneStep, FloatArray]:
        """The uncertainty of a candidate, and inducing inputs that start with its centres."""
        own, signal = chosen.fit.basis, self.signal
        if self.units.constant.any():
            # Only the signal says how much another value of a held input might change.
            signal = np.maximum(signal, self.gp.signal_std)
        noise = np.maximum(np.sqrt(chosen.variance[0, self.steps.outputs]), self.gp.noise_std)
        basis = self._basis(signal, INDUCING, own.mirror).with_noise(noise)
        # Centres are chosen in turn, so the larger basis has those of the smaller, and more.
        halves = np.split(basis.centres, 1 if own.mirror is None else 2, axis=1)
        points = np.hstack([own.centres, *(half[:, own.whitening.shape[2] :] for half in halves)])
        if (given := self.gp.inducing_inputs) is not None:
            points = np.hstack([points, given[:, points.shape[1] :]])
        return OneStep(self.steps, basis, self.targets), points

    def _basis(self, signal: FloatArray, most: int, mirror: FloatArray | None) -> Basis:
        given = self.gp.inducing_inputs
        points = INDUCING if given is None else given.shape[1]
        most = min(most, points if mirror is None else max(points // 2, 1))
        kernel = Kernel(self.lengthscales, signal, RESOLUTION * signal)
        return Basis.at_rows(self.features, kernel, most, mirror)

    def _linear_fit(self, basis: Basis) -> Fit:
        return OneStep(self.steps, basis, self.targets).fit(basis.precision(self.targets, np.inf))

    def _best_shrinkage(self, fit: Fit, variance: FloatArray) -> Candidate:
        best, harmful = None, 0
        for shrinkage in SHRINKAGES:
            self.tick()
            precision = fit.basis.precision(self.targets, shrinkage)
            fit = self.windows.train(fit.basis, precision, fit.weights, variance)
            found = self.windows.judge(fit)
            if best is None or found.error_ratio(best) < 1 - MARGIN:
                best, harmful = found, 0
            elif (harmful := harmful + (found.error_ratio(best) > 1)) == 2:
                break
        assert best is not None
        return best
