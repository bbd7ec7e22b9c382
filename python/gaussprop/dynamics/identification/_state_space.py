"""One state-space model in scaled units, and logs as the core reads them.

Numbers in brackets are equations of docs/identification-mathematics.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray

# A state that moves less than this is not used by the model, and is not magnified further.
LEAST_STATE_STD = 1e-3
# At most this share of a log goes to the history before its first scored forecast.
HISTORY_SHARE = 0.2


class JoinedLogs(NamedTuple):
    """Scaled logs laid end to end. The first `n_angles` outputs are angles.

    The core passes over the `skipped` rows at the start of each log.
    """

    outputs: FloatArray
    controls: FloatArray
    ends: list[int]
    n_angles: int
    skipped: int | NDArray[np.int_] = 0

    @property
    def lengths(self) -> NDArray[np.int_]:
        return np.diff([0, *self.ends])

    @property
    def longest(self) -> int:
        return int(self.lengths.max())

    @property
    def starts(self) -> list[int]:
        return list(map(int, self.ends - self.lengths + self.skipped))

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Each log's first row, and the row after its last."""
        return list(zip([0, *self.ends], self.ends, strict=False))

    @property
    def row_in_log(self) -> NDArray[np.int_]:
        """For each row, the number of rows before it in its log."""
        return np.arange(len(self.outputs)) - np.repeat(self.ends - self.lengths, self.lengths)

    def part(self, *stretches: tuple[int, int]) -> "JoinedLogs":
        """The logs within some stretches of rows, each given by its first and the one after."""
        spans = [
            np.arange(max(first, start), min(end, stop))
            for start, stop in stretches
            for first, end in self.spans
            if first < stop and end > start
        ]
        rows, ends = np.concatenate(spans), np.cumsum(list(map(len, spans))).tolist()
        return JoinedLogs(self.outputs[rows], self.controls[rows], ends, self.n_angles)

    def delayed(self, delays: Sequence[int], most_skipped: int | None = None) -> "JoinedLogs":
        """With each control moved later by its delay.

        The rows whose controls came before a log are skipped: by default, within HISTORY_SHARE of
        it. Where they are not, they have its first controls.
        """
        if not any(delays) or not self.ends:
            return self
        rows = np.arange(len(self.controls))[:, None] - np.minimum.outer(self.row_in_log, delays)
        most = (HISTORY_SHARE * self.lengths).astype(int) if most_skipped is None else most_skipped
        controls = np.take_along_axis(self.controls, rows, axis=0)
        return self._replace(controls=controls, skipped=np.minimum(max(delays), most))


class FeatureMap(NamedTuple):
    """The map (2): a linear part, plus a Gaussian process of a few projections of the features."""

    linear: FloatArray  # (rows, F)
    weights: FloatArray  # (rows, m), whitened
    projection: FloatArray  # (r, F)
    centres: FloatArray  # (m, r)

    @classmethod
    def of_linear(cls, linear: FloatArray) -> "FeatureMap":
        rows, F = linear.shape
        return cls(linear, np.zeros((rows, 0)), np.zeros((0, F)), np.zeros((0, 0)))

    @property
    def parameters(self) -> FloatArray:
        return np.concatenate([np.hstack(self[:2]).ravel(), self.projection.ravel()])

    def with_parameters(self, parameters: FloatArray) -> "FeatureMap":
        (rows, F), count = self.linear.shape, self.linear.size + self.weights.size
        both = parameters[:count].reshape(rows, -1)
        return FeatureMap(both[:, :F], both[:, F:], parameters[count:].reshape(-1, F), self.centres)

    def kernel(self, points: FloatArray) -> FloatArray:
        """(points, m): the kernel between projected points and the centres."""
        squares = (points**2).sum(1)[:, None] + (self.centres**2).sum(1)
        return np.asarray(np.exp(points @ self.centres.T - squares / 2))

    @property
    def whitening(self) -> FloatArray:
        """(m, m): from kernel values to the basis functions, whose weights are independent."""
        kernel = self.kernel(self.centres)
        kernel += _core.identification.INDUCING_VARIANCE * np.eye(len(kernel))
        return np.asarray(np.linalg.inv(np.linalg.cholesky(kernel)))

    def basis(self, features: FloatArray) -> FloatArray:
        """(rows of features, m)."""
        return self.kernel(features @ self.projection.T) @ self.whitening.T


@dataclass(frozen=True)
class StateSpace:
    """The model (1) to (3). The core reads its attributes by name."""

    n_integrators: int
    n_angles: int
    delays: tuple[int, ...]
    direct: bool  # Whether the observation sees the delayed controls.
    transition: FeatureMap
    observation: FeatureMap
    process_cov: FloatArray
    noise_var: FloatArray
    disturbance_time: float
    typical_states: FloatArray
    initial_cov: FloatArray
    # The angles on which nothing depends, such as a free shaft's. Only fits read this.
    cyclic: frozenset[int] = frozenset()

    @property
    def order(self) -> int:
        return len(self.transition.linear)

    @property
    def varying(self) -> NDArray[np.bool_]:
        """(F - 1,): the features that the model uses. Of integrators, only angles can be such."""
        acting = [k < self.n_angles and k not in self.cyclic for k in range(self.n_integrators)]
        used = np.ones(self.transition.linear.shape[1] - 1, bool)
        used[: 2 * self.n_integrators] = 2 * acting
        return used

    @property
    def is_linear(self) -> bool:
        return self.transition.weights.size + self.observation.weights.size == 0

    @property
    def is_stable(self) -> bool:
        """Whether the model is linear, and forgets its state."""
        dynamics = self.transition.linear[:, : self.order]
        plain = self.is_linear and self.n_integrators == 0
        return plain and bool(np.abs(np.linalg.eigvals(dynamics)).max() < 1)

    @property
    def kind(self) -> tuple[bool, int] | None:
        """None if the model is nonlinear, or else its stability and its number of integrators."""
        return (self.is_stable, self.n_integrators) if self.is_linear else None

    @property
    def transition_centres(self) -> FloatArray:
        return self.transition.centres

    @property
    def observation_centres(self) -> FloatArray:
        return self.observation.centres

    @property
    def parameters(self) -> FloatArray:
        return np.concatenate([self.transition.parameters, self.observation.parameters])

    def with_parameters(self, parameters: FloatArray) -> "StateSpace":
        count = len(self.transition.parameters)
        return replace(
            self,
            transition=self.transition.with_parameters(parameters[:count]),
            observation=self.observation.with_parameters(parameters[count:]),
        )

    def standardised(self, states: FloatArray) -> "StateSpace":
        """The same model, in coordinates where these states have zero mean and unit variance.

        Integrators keep their outputs' units.
        """
        a, n = self.n_integrators, self.order
        mean, std = states.mean(axis=0), states.std(axis=0)
        mean[:a], std[:a] = 0, 1
        std = np.maximum(std, LEAST_STATE_STD)
        old_features = np.eye(self.transition.linear.shape[1])
        old_features[2 * a : a + n] *= std[a:, None]
        old_features[2 * a : a + n, -1] = mean[a:]
        transition, observation = (
            each._replace(
                linear=each.linear @ old_features, projection=each.projection @ old_features
            )
            for each in (self.transition, self.observation)
        )
        transition.linear[:, -1] -= mean
        transition = transition._replace(
            linear=transition.linear / std[:, None], weights=transition.weights / std[:, None]
        )
        return replace(
            self,
            transition=transition,
            observation=observation,
            process_cov=self.process_cov[:n, :n] / np.outer(std, std),
            typical_states=(self.typical_states - mean) / std,
            initial_cov=self.initial_cov / np.outer(std, std),
        )


def features_of(states: FloatArray, controls: FloatArray, n_integrators: int) -> FloatArray:
    """(T, F): the integrators' sines and cosines, the other states, the controls, and a one."""
    angles, others = states[:, :n_integrators], states[:, n_integrators:]
    return np.hstack([np.sin(angles), np.cos(angles), others, controls, np.ones((len(states), 1))])


def farthest_points(points: FloatArray, count: int) -> NDArray[np.int_]:
    """The rows of the most central point, and then of each that is farthest from those so far."""
    chosen = [int(((points - points.mean(axis=0)) ** 2).sum(axis=1).argmin())]
    distances = np.full(len(points), np.inf)
    for _ in range(count - 1):
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distances.argmax()))
    return np.array(chosen)
