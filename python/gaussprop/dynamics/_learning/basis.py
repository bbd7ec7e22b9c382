"""The learned part as a weighted sum of fixed functions, and back to a Gaussian process."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._learning.steps import Indices, Steps
from gaussprop.gp._inducing import correlations
from gaussprop.gp._limits import Units
from gaussprop.gp._search import INDUCING_NOISE

# Centres are added until the prior variance that they leave is below this share of the noise's.
UNRESOLVED = 0.01
# The prior standard deviation of a linear weight, in spreads of its target and its feature. It
# only settles what collinear features leave open.
LINEAR_STD = 30.0
# That of an even feature in an odd function is this much smaller.
EXCLUDED = 1e-7


class Kernel(NamedTuple):
    """The hyperparameters of the G corrected states: (G, F), and then (G,) twice."""

    lengthscales: FloatArray
    signal_std: FloatArray
    noise_std: FloatArray


class Step(NamedTuple):
    """From n states: the errors (n, E) of the next, their slopes (n, E, E), and the basis there."""

    errors: FloatArray
    slope: FloatArray
    design: FloatArray


@dataclass(frozen=True)
class Basis:
    """For each of G outputs, K functions of F features: a constant, each feature, and m kernels.

    The kernels are whitened, so that a Gaussian process has standard normal weights on them.
    """

    units: Units
    kernel: Kernel
    # (G, m, F), and (G, m, m): from the kernels at those centres to the whitened functions.
    centres: FloatArray
    whitening: FloatArray
    # (G, m): the rows that the centres are, unless they are a sparse model's inducing inputs.
    rows: Indices | None
    # (F,): if the kernels' functions are odd, the signs that reflect the features. The second half
    # of the centres are then the reflections of the first.
    mirror: FloatArray | None = None

    @classmethod
    def at_rows(
        cls, features: FloatArray, kernel: Kernel, most: int, mirror: FloatArray | None = None
    ) -> "Basis":
        """Centres at the rows that pivoted Cholesky picks, until they resolve the noise."""
        chosen = [
            _pivots(features, scales, mirror, UNRESOLVED * (noise / signal) ** 2, most)
            for scales, signal, noise in zip(*kernel, strict=True)
        ]
        m = max(len(own) for own, _ in chosen)
        rows, whitening = np.zeros((len(chosen), m), np.intp), np.zeros((len(chosen), m, m))
        for e, (own, factor) in enumerate(chosen):
            rows[e, : len(own)] = own
            whitening[e, : len(own), : len(own)] = kernel.signal_std[e] * _inverse(factor)
        centres = features[rows]
        if mirror is not None:
            centres, whitening = (
                np.hstack([centres, centres * mirror]),
                np.hstack([whitening, -whitening]),
            )
        return cls(Units.of(features, "the features"), kernel, centres, whitening, rows, mirror)

    @classmethod
    def at_points(cls, features: FloatArray, kernel: Kernel, centres: FloatArray) -> "Basis":
        """The basis of a sparse model with these inducing inputs."""
        noise = INDUCING_NOISE * np.eye(centres.shape[1])
        whitening = [
            signal * _inverse(cholesky(correlations(own, own, scales) + noise))
            for own, scales, signal in zip(centres, *kernel[:2], strict=True)
        ]
        return cls(Units.of(features, "the features"), kernel, centres, np.array(whitening), None)

    @property
    def linear(self) -> slice:
        """The weights of the features. The constant's is before them, and the kernels' after."""
        return slice(1, 1 + self.centres.shape[2])

    @property
    def shape(self) -> tuple[int, int]:
        """(G, K), the shape of the weights."""
        return len(self.centres), self.linear.stop + self.whitening.shape[2]

    def precision(self, targets: FloatArray, shrinkage: float = 1.0) -> FloatArray:
        """(G, K): that of the weights' prior, where the process's is `shrinkage` times its own."""
        size = np.sqrt(np.mean(targets**2, axis=0)) + self.kernel.noise_std
        precision = np.full(self.shape, float(shrinkage))
        precision[:, : self.linear.stop] = (LINEAR_STD * size[:, None]) ** -2
        if self.mirror is not None:
            precision[:, self.linear][:, self.mirror > 0] /= EXCLUDED**2
        return precision

    @cached_property
    def distinct_outputs(self) -> int:
        """1 if all outputs have the same kernels, and otherwise G."""
        same = all((each == each[0]).all() for each in (self.centres, self.kernel.lengthscales))
        return 1 if same else len(self.centres)

    def kernels(self, features: FloatArray) -> FloatArray:
        """(G, n, m), without the signal. The first axis is 1 if all outputs have the same."""
        centres, scales = self.centres, self.kernel.lengthscales
        outputs = range(self.distinct_outputs)
        return np.array([correlations(features, centres[e], scales[e]) for e in outputs])

    def design(self, features: FloatArray, kernels: FloatArray | None = None) -> FloatArray:
        """(G, n, K): the value of each function."""
        design = np.ones((self.shape[0], len(features), self.shape[1]))
        design[:, :, self.linear] = self.units.standardise(features)
        kernels = self.kernels(features) if kernels is None else kernels
        design[:, :, self.linear.stop :] = kernels @ self.whitening
        return design

    def linear_part(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Its matrix (G, F) and its offset (G,), in the features' own units."""
        matrix = np.where(self.units.constant, 0, weights[:, self.linear] / self.units.spread)
        return matrix, weights[:, 0] - matrix @ self.units.centre

    def first(self, m: int) -> "Basis":
        """The basis of the first centres alone. The whitening is triangular, so it still holds."""
        rows = None if self.rows is None else self.rows[:, :m]
        return replace(
            self, centres=self.centres[:, :m], whitening=self.whitening[:, :m, :m], rows=rows
        )

    def with_noise(self, noise_std: FloatArray) -> "Basis":
        return replace(self, kernel=self.kernel._replace(noise_std=noise_std))

    def coefficients(self, weights: FloatArray) -> FloatArray:
        """(..., G, m): what each kernel is multiplied by."""
        return np.asarray((self.whitening @ weights[..., self.linear.stop :, None])[..., 0])

    def unwhitened(self, weights: FloatArray) -> FloatArray:
        """Weights (..., G, K) with `coefficients` in place of the kernels' own."""
        return np.concatenate([weights[..., : self.linear.stop], self.coefficients(weights)], -1)

    def next_errors(
        self, steps: Steps, unwhitened: FloatArray, rows: Indices, errors: FloatArray
    ) -> FloatArray:
        """The errors of `step` alone, where each row has its own `unwhitened` weights."""
        features = steps.features(steps.inputs_with(errors, rows))
        first, after = self.linear.stop, steps.known_errors(errors, rows)
        linear = unwhitened[..., self.linear] @ self.units.standardise(features)[..., None]
        kernels = np.einsum("n...m,...nm->n...", unwhitened[..., first:], self.kernels(features))
        after[:, steps.outputs] += unwhitened[..., 0] + linear[..., 0] + kernels
        return after

    def step(
        self, steps: Steps, weights: FloatArray, rows: Indices | slice, errors: FloatArray
    ) -> Step:
        """One step from each of `rows`, at states `errors` (n, E) above the measured ones."""
        features = steps.features(steps.inputs_with(errors, rows))
        kernels = self.kernels(features)
        design = self.design(features, kernels)
        coefficients, centre = self.coefficients(weights)[..., None], self.units.centre
        by_features = kernels @ (coefficients * (self.centres - centre))
        by_features -= kernels @ coefficients * (features - centre)
        by_features /= self.kernel.lengthscales[:, None] ** 2
        by_features += self.linear_part(weights)[0][:, None]
        slope, after = steps.known_slope[rows].copy(), steps.known_errors(errors, rows)
        after[:, steps.outputs] += (design @ weights[..., None])[..., 0].T
        slope[:, steps.outputs] += by_features.swapaxes(0, 1) @ steps.features.slope(features)
        return Step(after, slope, design)


def _inverse(factor: FloatArray) -> FloatArray:
    return np.asarray(solve_triangular(factor, np.eye(len(factor))))


def _pivots(
    features: FloatArray,
    lengthscales: FloatArray,
    mirror: FloatArray | None,
    tolerance: float,
    most: int,
) -> tuple[list[int], FloatArray]:
    """Rows that each leave the least prior variance, and their kernel's upper Cholesky factor."""
    most = min(most, len(features))
    factor, variance = np.zeros((most, len(features))), np.ones(len(features))
    chosen: list[int] = []
    if mirror is not None:
        variance -= np.exp(-0.5 * np.square(features * (1 - mirror) / lengthscales).sum(1))
    for k in range(most):
        # Rounding breaks the ties among distant rows the same way in any units.
        row = int(np.argmax(variance.astype(np.float32)))
        if chosen and variance[row] < max(tolerance, INDUCING_NOISE / 100):
            break
        centre = features[row : row + 1]
        kernel = correlations(centre, features, lengthscales)[0]
        if mirror is not None:
            kernel -= correlations(centre * mirror, features, lengthscales)[0]
        factor[k] = (kernel - factor[:k, row] @ factor[:k]) / np.sqrt(variance[row])
        variance -= factor[k] ** 2
        chosen.append(row)
    return chosen, factor[: len(chosen), chosen]
