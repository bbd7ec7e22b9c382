"""The models that fits start from: by subspace identification, at random, or from another fit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._logs import interpolated
from gaussprop.dynamics.identification._candidates import SAMPLE_ROWS, Candidate, starting_among
from gaussprop.dynamics.identification._state_space import (
    LEAST_STATE_STD,
    FeatureMap,
    JoinedLogs,
    StateSpace,
    farthest_points,
    features_of,
)

Rows = NDArray[np.int_]

# The ridge on regressions among lagged columns, as a share of their mean square.
RIDGE = 1e-8
# A starting model's noise, in units of the outputs' variance. Fits adapt it first.
FIRST_NOISE = 0.01
# The Laguerre filters of all the controls together. Their products are 36 terms of a regression.
LAGUERRE_FILTERS = 8
# A state's worth is judged by its effect on the outputs over this many steps.
RESPONSE_STEPS = 100
LARGEST_POLE, LAG_POLE = 0.999, 0.5
# The length scales that a new process draws from, in standard deviations of all that it sees, and
# the spread of their logs among its inputs. A process of one or two projections has the last.
LENGTHS, LENGTH_SPREAD, CONCENTRATED_LENGTH = (0.6, 1.0, 1.6), 0.3, 0.7
# The inducing points of a process by what it sees, or by its number of projections.
POINTS = {"all": 16, "controls": 8, "output": 10, 1: 12, 2: 20}


def regress(inputs: FloatArray, targets: FloatArray, ridge: float = RIDGE) -> FloatArray:
    gram = inputs.T @ inputs
    gram += ridge * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.asarray(np.linalg.solve(gram, inputs.T @ targets))


class Subspace:
    """States as the combinations of the past that best predict the future, in order of their use.

    This is N4SID (Van Overschee and De Moor, 1994), on `lags` samples that are `stride` rows apart.
    """

    def __init__(
        self, logs: JoinedLogs, delays: tuple[int, ...], lags: int, stride: int, a: int
    ) -> None:
        from scipy.ndimage import uniform_filter1d

        self.delays, self.n_integrators, self.n_angles = delays, a, logs.n_angles
        # One filter on both sides leaves a linear machine's equations as they are.
        y, u = (
            uniform_filter1d(each, stride, axis=0, mode="nearest")
            for each in (interpolated(logs.outputs), logs.delayed(delays).controls)
        )
        after = np.concatenate([np.arange(end - first)[::-1] for first, end in logs.spans])
        t = np.flatnonzero((logs.row_in_log >= lags * stride) & (after >= lags * stride))
        offsets = stride * np.arange(lags)

        def lagged(series: FloatArray, rows: Rows, offsets: Rows, a: int) -> FloatArray:
            values = series[rows[:, None] + offsets]
            values[..., :a] -= series[rows, None, :a]
            return np.asarray(values.reshape(len(rows), -1))

        def past(rows: Rows) -> FloatArray:
            return np.hstack([lagged(y, rows, -1 - offsets, a), lagged(u, rows, -1 - offsets, 0)])

        before, future = past(t), lagged(y, t, offsets, a)
        known = features_of(y[t, : logs.n_angles], lagged(u, t, offsets, 0), logs.n_angles)
        weights = regress(np.hstack([before, known]), future)[: before.shape[1]]
        predicted = before @ weights
        predicted -= predicted.mean(axis=0)
        weights = weights @ np.linalg.eigh(predicted.T @ predicted)[1][:, ::-1]
        now, then = before @ weights, past(t + 1) @ weights
        mean, std = now.mean(axis=0), now.std(axis=0) + np.finfo(float).eps
        self.states = np.hstack([y[t, :a], (now - mean) / std])
        self.next_states = np.hstack([y[t + 1, :a] - y[t, :a], (then - mean) / std])
        self.outputs, self.controls = y[t], u[t]

    def model(self, order: int, *, direct: bool, stable: bool) -> StateSpace:
        """The model of the leading states. Any beyond those that the lags give are at rest."""
        a, extra = self.n_integrators, [(0, 0), (0, max(order - self.states.shape[1], 0))]
        states, next_states = (np.pad(x, extra)[:, :order] for x in (self.states, self.next_states))
        features = features_of(states, self.controls, a)
        features[:, self.n_angles : a] = features[:, a + self.n_angles : 2 * a] = 0
        transition = regress(features, next_states).T
        dynamics = transition[a:, 2 * a : a + order]
        if stable:
            dynamics /= max(1, np.abs(np.linalg.eigvals(dynamics)).max(initial=0) / LARGEST_POLE)
        features[:, a + order : -1] *= direct
        observation = regress(features, self.outputs).T
        model = StateSpace(
            a,
            self.n_angles,
            self.delays,
            direct,
            FeatureMap.of_linear(transition),
            FeatureMap.of_linear(observation),
            process_cov=FIRST_NOISE * np.eye(order),
            noise_var=np.full(len(observation), FIRST_NOISE),
            disturbance_time=1.0,
            typical_states=np.zeros((1, order)),
            initial_cov=np.eye(order),
        )
        return starting_among(model, states)


def reduced(candidate: Candidate, order: int) -> StateSpace:
    """A linear fit without integrators, cut to the states that its outputs show most.

    This is balanced truncation (Moore, 1981), with Gramians over the log and a finite horizon.
    """
    model, states = restarted(candidate)
    n, f, g = model.order, model.transition.linear, model.observation.linear
    responses = [g[:, :n]]
    for _ in range(RESPONSE_STEPS):
        responses.append(responses[-1] @ f[:, :n])
    values, vectors = np.linalg.eigh(states.T @ states / len(states))
    root = vectors * np.sqrt(np.maximum(values, RIDGE))
    leading = np.linalg.svd(np.vstack(responses) @ root, full_matrices=False)
    rotation = leading[2][:order].T
    expand, keep = root @ rotation, np.linalg.solve(root.T, rotation).T
    f, g = (np.hstack([each[:, :n] @ expand, each[:, n:]]) for each in (keep @ f, g))
    model = replace(
        model,
        transition=FeatureMap.of_linear(f),
        observation=FeatureMap.of_linear(g),
        process_cov=keep @ model.process_cov @ keep.T,
    )
    return starting_among(model, states @ keep.T)


def hidden_signal(logs: JoinedLogs, pole: float) -> JoinedLogs:
    """The logs, with each output replaced by the linear response whose square explains it best.

    An even nonlinearity, such as a sensor of speed without its sign, hides the dynamics from every
    linear method. The responses are combinations of Laguerre filters with this pole.
    """
    from scipy.signal import lfilter

    filters = [lfilter([np.sqrt(1 - pole**2)], [1, -pole], logs.controls, axis=0)]
    for _ in range(max(LAGUERRE_FILTERS // logs.controls.shape[1], 2) - 1):
        filters.append(lfilter([-pole, 1], [1, -pole], filters[-1], axis=0))
    bank = np.hstack(filters)
    values, vectors = np.linalg.eigh(bank.T @ bank / len(bank))
    bank = bank @ vectors / np.sqrt(values + 1e-3 * values[-1])
    i, j = np.triu_indices(bank.shape[1])
    terms = np.c_[bank[:, i] * bank[:, j], bank, np.ones(len(bank))]
    signals = []
    for weights in regress(terms, interpolated(logs.outputs), 1e-2).T:
        form = np.zeros_like(vectors)
        form[i, j] = weights[: len(i)]
        curvatures, directions = np.linalg.eigh(form + form.T)
        signals.append(bank @ directions[:, np.abs(curvatures).argmax()])
    return logs._replace(outputs=np.transpose(signals))


def with_lags(model: StateSpace) -> StateSpace:
    """The model with one more state at rest for each output that is no integrator.

    Each decays by LAG_POLE in a step, and adds to its output. The transition gets a process like
    the observation's if it has none, so that a nonlinearity can move in front of the new lag.
    """
    a, n = model.n_integrators, model.order
    count, at = len(model.noise_var) - a, n + a

    def wider(matrix: FloatArray) -> FloatArray:
        return np.insert(matrix, [at] * count, 0, axis=1)

    transition, observation = (
        each._replace(linear=wider(each.linear), projection=wider(each.projection))
        for each in (model.transition, model.observation)
    )
    if not transition.weights.size:
        weights = np.zeros((n, len(observation.centres)))
        transition = observation._replace(linear=transition.linear, weights=weights)
    own = np.eye(count, transition.linear.shape[1], at)
    transition = transition._replace(
        linear=np.vstack([transition.linear, LAG_POLE * own]),
        weights=np.pad(transition.weights, [(0, count), (0, 0)]),
    )
    observation.linear[a:] += own
    new = np.diag(np.arange(n + count) >= n)
    return replace(
        model,
        transition=transition,
        observation=observation,
        process_cov=np.pad(model.process_cov[:n, :n], (0, count)),
        typical_states=np.pad(model.typical_states, [(0, 0), (0, count)]),
        initial_cov=np.pad(model.initial_cov, (0, count)) + new,
    )


def restarted(candidate: Candidate) -> tuple[StateSpace, FloatArray]:
    """A fit's model and states, in standardised coordinates."""
    model, states = candidate.model.standardised(candidate.states), candidate.states.copy()
    others = states[:, model.n_integrators :]
    others -= others.mean(axis=0)
    others /= np.maximum(others.std(axis=0), LEAST_STATE_STD)
    return model, states


def sample_features(model: StateSpace, states: FloatArray, logs: JoinedLogs) -> FloatArray:
    rows = slice(None, None, 1 + len(states) // SAMPLE_ROWS)
    return features_of(states[rows], logs.delayed(model.delays).controls[rows], model.n_integrators)


def with_processes(
    model: StateSpace,
    states: FloatArray,
    logs: JoinedLogs,
    transition: str,
    observation: str,
    rng: np.random.Generator,
) -> StateSpace:
    """A linear model with Gaussian processes of zero weight, in either map that is not "".

    They see "all" the features, the "controls" alone, or the linear part's "output" alone.
    """
    features, length = sample_features(model, states, logs), rng.choice(LENGTHS)
    axes = np.diag(np.exp(LENGTH_SPREAD * rng.standard_normal(len(model.varying))))
    of_state = np.arange(len(axes)) < model.order + model.n_integrators
    f, g = model.transition, model.observation
    seen = axes[model.varying if transition == "all" else ~of_state]
    if transition and len(seen):
        points = POINTS[transition] * (1 if transition == "all" else min(len(seen), 2))
        f = _with_process(f, features, seen, length, points)
    outputs, seen = (
        g.linear[model.n_integrators :, :-1],
        axes[model.varying & (of_state | model.direct)],
    )
    if observation and len(outputs) and len(seen):
        points = POINTS["output"] * min(len(outputs), 2)
        g = _with_process(g, features, seen if observation == "all" else outputs, length, points)
    return replace(model, transition=f, observation=g)


def concentrated(model: StateSpace, states: FloatArray, logs: JoinedLogs, rank: int) -> StateSpace:
    """The model with finer processes, of `rank` projections in the transition, one per output."""
    features = sample_features(model, states, logs)

    def finer(own: FeatureMap, count: int) -> FeatureMap:
        if not own.weights.size:
            return own
        points = POINTS[min(count, 2)]
        # One that has these projections already gets twice the points.
        factor = 2 if len(own.projection) == count and len(own.centres) >= points else 1
        directions = _active_directions(own, features, count) * model.varying
        length = CONCENTRATED_LENGTH / factor ** (1 / count)
        return _with_process(own, features, directions, length, factor * points)

    outputs = len(model.noise_var) - model.n_integrators
    f, g = finer(model.transition, rank), finer(model.observation, outputs)
    return replace(model, transition=f, observation=g)


def _with_process(
    own: FeatureMap, features: FloatArray, directions: FloatArray, length: float, points: int
) -> FeatureMap:
    """The map with a new process along `directions` (r, F - 1), as near the old as it can be.

    `length` is its length scale, in standard deviations of all the projections together.
    """
    projection = np.c_[directions, -directions @ features[:, :-1].mean(axis=0)]
    projection /= length * np.sqrt((features @ projection.T).var(axis=0).sum()) + 1e-12
    projected = features @ projection.T
    centres = projected[farthest_points(projected, points)]
    new = FeatureMap(own.linear, np.zeros((len(own.linear), points)), projection, centres)
    if own.weights.size == 0:
        return new
    F, both = features.shape[1], np.hstack([features, new.basis(features)])
    gram = both.T @ both + 1e-4 * len(both) * np.eye(F + points)
    found = np.linalg.solve(gram, both.T @ own.basis(features) @ own.weights.T).T
    return new._replace(linear=own.linear + found[:, :F], weights=found[:, F:])


def _active_directions(own: FeatureMap, features: FloatArray, count: int) -> FloatArray:
    """The directions (count, F - 1) along which the map's slope varies most (Constantine, 2015)."""
    projected = features @ own.projection.T
    slopes = own.kernel(projected)[:, None] * (own.centres.T - projected[..., None])
    slopes = (slopes @ (own.weights @ own.whitening).T).transpose(0, 2, 1) @ own.projection[:, :-1]
    slopes -= slopes.mean(axis=0)
    centred = features[:, :-1] - features[:, :-1].mean(axis=0)
    values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    root = vectors * np.sqrt(np.maximum(values, 1e-6))
    whitened = slopes.reshape(-1, len(root)) @ root
    leading = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, :count]
    return np.asarray(np.linalg.solve(root.T, leading).T)
