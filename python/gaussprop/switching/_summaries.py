"""Summaries of states over time, and the correspondence of two models' states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop._names import order_of
from gaussprop.switching._arguments import real_number
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._results import Parameters, Posterior
from gaussprop.switching._series import sustained_covs, sustained_means


class StateSummary(NamedTuple):
    """Expectations under the posterior, in the units of `tr`."""

    occupancy: FloatArray
    """(K,): the share of frames in each state."""
    lifetimes: FloatArray
    """(K,): the time in each state over its number of visits. Zero if it has none."""
    switching_rate: float
    """Changes of state in a unit of time."""
    transitions: FloatArray
    """(K, K): the number of steps from the row's state to the column's."""


class StateMatch(NamedTuple):
    """Pairs of states, as many as the smaller model has."""

    first: NDArray[np.intp]
    """States of the first model, in order."""
    second: NDArray[np.intp]
    """Their partners in the second."""
    distances: FloatArray
    """The Bhattacharyya distance of each pair."""


def summarise_states(posteriors: Posterior | Sequence[Posterior], tr: float = 1.0) -> StateSummary:
    """Occupancy, lifetimes and switching rate, over one run's posterior or those of several.

    They come from the pair probabilities, as the most probable path leaves out brief visits.
    """
    runs = [posteriors] if isinstance(posteriors, Posterior) else list(posteriors)
    if not 0 < real_number(tr, "tr") < np.inf:
        raise ValueError(f"tr must be positive and finite, got {tr}")
    pairs = [r.pair_probs for r in runs if isinstance(r, Posterior) and r.pair_probs is not None]
    if len(pairs) < len(runs) or len({pair.shape[1] for pair in pairs}) != 1:
        raise ValueError('posteriors must come from one model\'s infer, with method="auto"')
    transitions = np.sum([pair.sum(axis=0) for pair in pairs], axis=0)
    frames = np.sum([run.state_probs.sum(axis=0) for run in runs], axis=0)
    arrivals = transitions.sum(axis=0, where=~np.eye(len(frames), dtype=bool))
    visits = arrivals + np.sum([run.state_probs[0] for run in runs], axis=0)
    lifetimes = tr * np.divide(frames, visits, out=np.zeros_like(frames), where=visits > 0)
    rate = arrivals.sum() / (tr * max(sum(map(len, pairs)), 1))
    return StateSummary(frames / frames.sum(), lifetimes, float(rate), transitions)


def state_distances(first: Parameters, second: Parameters, order: Any = slice(None)) -> FloatArray:
    """The Bhattacharyya distance between the frames of each state of one and each of the other.

    `order` gives the second's feature for each of the first's.
    """
    means, covs = sustained_means(first), sustained_covs(first)
    other_means = sustained_means(second)[:, order]
    other_covs = sustained_covs(second)[:, order][:, :, order]
    sizes, other_sizes = np.linalg.slogdet(covs)[1], np.linalg.slogdet(other_covs)[1]
    distances = np.empty((len(means), len(other_means)))
    for k, (mean, cov) in enumerate(zip(means, covs, strict=True)):
        average, gaps = (cov + other_covs) / 2, (mean - other_means)[:, :, None]
        apart = np.sum(gaps * np.linalg.solve(average, gaps), axis=(1, 2)) / 8
        distances[k] = apart + np.linalg.slogdet(average)[1] / 2 - (sizes[k] + other_sizes) / 4
    return distances


def _order(first: Sequence[str], second: Sequence[str]) -> Any:
    return order_of(tuple(second), first, "second") if first and second else slice(None)


def _mixing(model: SwitchingModel) -> FloatArray | None:
    """The components of the model's preparation, unless that leaves each feature as it is."""
    step = model.preparation
    if step is None or np.array_equal(step.components.diagonal(), step.scales):
        return None
    return step.components


def _feature_order(first: SwitchingModel, second: SwitchingModel) -> Any:
    """The second model's feature for each of the first's."""
    names, other_names = first._activity_names(), second._activity_names()
    if names and other_names:
        return _order(names, other_names)
    own, other = _mixing(first), _mixing(second)
    same = first.means.shape[1] == second.means.shape[1]
    if same and own is not None and other is not None:
        other = other[:, _order(first.feature_names, second.feature_names)]
        same = own.shape == other.shape and np.allclose(own, other)
    if not same:
        raise ValueError("first and second must have the same features: share one preparation")
    return slice(None)


def match_states(first: SwitchingModel, second: SwitchingModel) -> StateMatch:
    """Pair the states of two models of the same features, with the least total distance.

    States are compared by the frames that they give, so the models' responses may differ.
    Features that have names are matched by them.
    """
    from scipy.optimize import linear_sum_assignment

    if not (isinstance(first, SwitchingModel) and isinstance(second, SwitchingModel)):
        raise TypeError(f"first and second must be switching models, got {first!r} and {second!r}")
    distances = state_distances(
        first._parameters, second._parameters, _feature_order(first, second)
    )
    rows, columns = linear_sum_assignment(distances)
    return StateMatch(rows, columns, np.maximum(distances[rows, columns], 0))
