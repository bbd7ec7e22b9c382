"""One identified model as a transition and an observation that the rest of the library takes.

Their state is the model's own, then any disturbances, and then for each control the values that
are still on their way through its delay, newest first.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop._names import Names, padded
from gaussprop.dynamics._model import Dynamics
from gaussprop.dynamics.identification._candidates import (
    FIXED,
    SAMPLE_ROWS,
    Candidate,
    parameter_groups,
)
from gaussprop.dynamics.identification._state_space import (
    FeatureMap,
    JoinedLogs,
    StateSpace,
    features_of,
)
from gaussprop.gp import GaussianProcess
from gaussprop.pieces import AngleFeatures, Chain, Linear, Piece, PieceLike, Sum

# A piece's process has noise of this share of its signal, which keeps its kernel matrix well
# conditioned. Its targets allow for that, so its mean is the model's own.
NOISE_SHARE = 1e-3


class Units(NamedTuple):
    """How the user's columns become scaled ones, with the angles first."""

    output_order: NDArray[np.int_]
    output_mean: FloatArray
    output_std: FloatArray
    control_mean: FloatArray
    control_std: FloatArray

    def outputs(self, values: FloatArray) -> FloatArray:
        return ((values - self.output_mean) / self.output_std)[..., self.output_order]

    def controls(self, values: FloatArray) -> FloatArray:
        return (values - self.control_mean) / self.control_std


def has_feedthrough(model: StateSpace) -> bool:
    """Whether a row's output depends on that row's controls."""
    return model.direct and 0 in model.delays


def stored_controls(model: StateSpace) -> list[int]:
    """How many of each control's values the state holds.

    An observation sees the state alone, so with feedthrough the state holds the present ones too.
    """
    return [delay + has_feedthrough(model) for delay in model.delays]


def pieces_of(
    candidate: Candidate,
    logs: JoinedLogs,
    units: Units,
    names: tuple[Names, Names],
    dt: float | None,
) -> tuple[Dynamics, Piece]:
    """The transition and the observation. `names` are those of the outputs and of the controls."""
    model, lengths = candidate.model, stored_controls(candidate.model)
    n, a, k, N = model.order, model.n_angles, model.n_integrators, len(model.process_cov)
    P, U, E = len(model.noise_var), len(lengths), N + sum(lengths)
    # Each row is an affine function of the AngleFeatures of state and controls, and then a one.
    basis = np.eye(E + U + a + 1)
    state = np.vstack([np.zeros((a, len(basis))), basis[: E - a]])
    controls = basis[E - a : E - a + U] - np.outer(units.control_mean, basis[-1])
    controls /= units.control_std[:, None]
    starts = N + np.cumsum([0, *lengths])
    lines = [np.vstack([controls[c], state[starts[c] : starts[c + 1]]]) for c in range(U)]
    features = np.zeros((n + k + U + 1, len(basis)))
    features[:a], features[k : k + a] = basis[E - a + U : -1 : 2], basis[E - a + U + 1 : -1 : 2]
    features[2 * k :] = np.vstack([state[k:n], *(line[-1] for line in lines), basis[-1]])

    variances = np.zeros(len(model.parameters))
    variances[parameter_groups(model) != FIXED] = 1 / (candidate.posterior_factor**2).sum(axis=1)
    uncertainty = model.with_parameters(variances)
    rows = slice(None, None, 1 + len(logs.outputs) // SAMPLE_ROWS)
    sample = features_of(candidate.states[rows], logs.delayed(model.delays).controls[rows], k)

    pole = np.exp(-1 / model.disturbance_time)
    change = np.vstack(
        [model.transition.linear @ features, pole * state[n:N], *(line[:-1] for line in lines)]
    )
    change[k:] -= state[k:]
    learned = _process(model.transition, uncertainty.transition, sample, features, np.eye(E, n))
    state_names = [f"x{i + 1}" for i in range(n)] + [f"disturbance{i + 1}" for i in range(N - n)]
    for c, name in enumerate(padded(names[1], U)):
        lags = range(1 - has_feedthrough(model), model.delays[c] + 1)
        state_names += [f"{name or f'u{c + 1}'}[t-{lag}]" for lag in lags]
    cov = np.pad(model.process_cov, (0, E - N))
    noise_std = np.sqrt(np.diag(cov))
    correlation = np.divide(cov, np.outer(noise_std, noise_std), out=np.eye(E), where=cov != 0)
    transition = Dynamics(
        Sum(_affine(change), *learned) if learned else _affine(change),
        angles=range(a),
        dt=dt,
        noise_std=noise_std,
        noise_correlation=correlation,
    )

    to_user = np.eye(P)[:, units.output_order] * units.output_std[:, None]
    # The observation has no controls among its inputs, and no weights on them.
    features = np.delete(features, slice(E - a, E - a + U), axis=1)
    on_features = _affine(to_user @ model.observation.linear @ features)
    learned = _process(model.observation, uncertainty.observation, sample, features, to_user)
    own = np.eye(P, E) * (np.arange(P) < k)[:, None] + (n < N) * np.eye(P, E, n)
    parts = [Linear(to_user @ own, units.output_mean, to_user @ np.sqrt(model.noise_var))]
    if k < P:
        rest = Sum(on_features, *learned)
        observation: Piece = Sum(*parts, Chain(AngleFeatures(E, range(a)), rest) if a else rest)
    else:
        observation = parts[0]
    if not any(names):
        return transition, observation
    # A column of the user's keeps its name, and a state that would share it goes without.
    states = [name if name not in names[1] else "" for name in state_names]
    return (
        transition.with_names([*states, *padded(names[1], U)], states),
        observation.with_names(states, names[0]),
    )


def _affine(matrix: FloatArray) -> Linear:
    return Linear(matrix[:, :-1], matrix[:, -1])


def _process(
    own: FeatureMap,
    variances: FeatureMap,
    sample: FloatArray,
    features: FloatArray,
    placement: FloatArray,
) -> list[PieceLike]:
    """The map's Gaussian process, if it has one, between its projection and `placement`.

    Over the `sample` of features, its mean variance is what the weights' `variances` give.
    """
    rows = variances.weights.any(axis=1)
    if not rows.any():
        return []
    kernel = own.kernel(own.centres) + NOISE_SHARE**2 * np.eye(len(own.centres))
    targets = kernel @ (own.weights[rows] @ own.whitening).T
    unit = GaussianProcess(own.centres, targets[:, 0], 1, 1, NOISE_SHARE)
    left = unit.predict(sample @ own.projection.T).variance.mean()
    signal = np.sqrt(variances.weights[rows] @ (own.basis(sample) ** 2).mean(axis=0) / left)
    process = GaussianProcess(own.centres, targets, 1, signal, NOISE_SHARE * signal)
    return [Chain(_affine(own.projection @ features), process, Linear(placement[:, rows]))]
