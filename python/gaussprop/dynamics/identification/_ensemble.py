"""Several models that forecast together, with weights and bands set by their held-out errors.

Numbers in brackets are equations of docs/identification-mathematics.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop.dynamics.identification._candidates import DIVERGED, LEAST_ERROR, Backtest, Windows
from gaussprop.dynamics.identification._state_space import StateSpace

# The power of a member's error in (12).
ERROR_POWER = 4
# There its own variance counts this many times far ahead, and half as much after so many steps. The
# logs hold many short windows but few long ones, whose errors may be luck.
VARIANCE_WEIGHT, HALFWAY_STEPS = 4, 100
# No linear model is the truth, so only this share of the log evidence between two of them counts.
TEMPERING = 0.1
# Luck does not explain an error this many times the best. Such a member gets no boost from its
# kind, or it would take over from far better ones as soon as they began to extrapolate.
OUTCLASSED = 10
# A forecast is out of range beyond this many standard deviations, both of the logs and its own.
OUT_OF_RANGE = 5
# The bands are scaled so that this share of held-out errors are within so many deviations.
COVERAGE, DEVIATIONS = 0.95, 1.96
# In (14), the independent errors that it takes to widen a band, and to narrow one.
TO_WIDEN, TO_NARROW = 3, 50


class Member(NamedTuple):
    """A model, a square root of its parameters' covariance, and its error at each horizon.

    `prior` is the factor on its weight in (12).
    """

    model: StateSpace
    deviations: FloatArray
    errors: FloatArray
    prior: float = 1.0


def with_priors(
    members: Sequence[Member], backtests: Sequence[Backtest], windows: Windows
) -> list[Member]:
    """The members with priors that add up to one for each kind of model, however many it has.

    Linear models share theirs by Schwarz's criterion on their errors of one step.
    """
    models = [member.model for member in members]
    rows = np.count_nonzero(windows.levels == 0)
    evidence = np.zeros(len(models))
    for k, (model, tested) in enumerate(zip(models, backtests, strict=True)):
        if model.is_linear:
            P, U = len(model.noise_var), len(model.delays)
            # Those of the innovations form, less the freedom to choose the state's coordinates.
            parameters = model.order * (2 * P + U) + model.direct * P * U
            evidence[k] = -rows * P * np.log(windows.scores(tested.errors)[0])
            evidence[k] -= parameters * np.log(rows) / 2
    kinds, found = [model.kind for model in models], np.empty(len(models))
    for kind in set(kinds):
        own = [each == kind for each in kinds]
        weights = np.exp(TEMPERING * (evidence[own] - evidence[own].max()))
        found[own] = np.maximum(weights / weights.sum(), np.finfo(float).eps)
    errors = np.array([member.errors[-1] for member in members])
    found[errors > OUTCLASSED * errors.min()] /= len(members)
    return [each._replace(prior=own) for each, own in zip(members, found.tolist(), strict=True)]


def at_steps(values: FloatArray, horizons: Sequence[int], steps: NDArray[np.int_]) -> FloatArray:
    """A positive value for each horizon, interpolated. Each is for the middle of its windows."""
    middles = np.log((np.array(horizons) + 1) / 2)
    return np.asarray(np.exp(np.interp(np.log(steps), middles, np.log(values))))


def runs_away(means: FloatArray, covs: FloatArray) -> NDArray[np.bool_]:
    """(..., H): whether a forecast has by then surely moved further than the logs ever did.

    Logs of an unstable machine stay in range because of their feedback, and a stable model can
    forecast them well from the controller's moves. It knows nothing of controls that let go.
    """
    with np.errstate(all="ignore"):
        stds = np.sqrt(np.einsum("...ii->...i", covs))
        far = np.abs(means - means[..., :1, :]) > OUT_OF_RANGE * np.maximum(stds, 1)
    return np.asarray(np.logical_or.accumulate(far.any(axis=-1), axis=-1))


class Mixture:
    """The weighted mean and covariance (13) of members' forecasts, added one member at a time."""

    def __init__(
        self, shape: tuple[int, ...], horizons: Sequence[int], steps: NDArray[np.int_]
    ) -> None:
        """The means have this shape, (..., R, P), and their rows are `steps` (R,) ahead."""
        self.horizons, self.steps, self.weight = horizons, steps, np.zeros(shape[:-1])
        self.means, self.covs = np.zeros(shape), np.zeros((*shape, shape[-1]))

    def add(self, member: Member, means: FloatArray, covs: FloatArray) -> None:
        usual_error = at_steps(member.errors, self.horizons, self.steps)
        factor = VARIANCE_WEIGHT * self.steps / (self.steps + HALFWAY_STEPS)
        with np.errstate(all="ignore"):
            variances = np.einsum("...ii->...i", covs)
            sound = ((np.abs(means) < DIVERGED) & (variances > 0) & (variances < DIVERGED)).all(-1)
            square = usual_error**2 + factor * np.exp(np.log(variances).mean(axis=-1))
            weight = np.where(sound, member.prior * square ** (-ERROR_POWER / 2), 0)
            self.weight += weight
            share = np.where(weight > 0, weight / self.weight, 0)[..., None]
        gap = np.where(sound[..., None], means - self.means, 0)
        self.means += share * gap
        share = share[..., None]
        self.covs = (1 - share) * (self.covs + share * gap[..., None] * gap[..., None, :])
        self.covs += share * np.where(sound[..., None, None], covs, 0)


def band_scales(
    members: Sequence[Member],
    backtests: Sequence[Backtest],
    windows: Windows,
    seen: NDArray[np.bool_],
) -> FloatArray:
    """(horizons, P): the factors (14) on the mixture's standard deviations.

    `seen` marks the outputs that are not missing.
    """
    P = seen.shape[1]
    mixture = Mixture(seen.shape, windows.horizons, windows.steps)
    for member, (_, errors, variances) in zip(members, backtests, strict=True):
        mixture.add(member, errors, variances.clip(0, DIVERGED)[..., None] * np.eye(P))
    scales = np.ones((len(windows.horizons), P))
    for level, output in np.ndindex(scales.shape):
        rows = (windows.levels == level) & seen[:, output] & (mixture.weight > 0)
        if rows.any():
            scores = mixture.means[rows, output] / np.sqrt(mixture.covs[rows, output, output])
            scales[level, output] = _scale(scores, len(np.unique(windows.rows[rows])))
    return scales


def _scale(scores: FloatArray, distinct: int) -> float:
    """From errors over their standard deviations, which fall on so many distinct rows."""
    power = scores @ scores + np.finfo(float).tiny
    correlations = np.fft.irfft(np.abs(np.fft.rfft(scores, 2 * len(scores))) ** 2) / power
    time = 2 * correlations[: max(int((correlations < 0).argmax()), 1)].sum() - 1
    count = max(distinct / time, 1)
    found = max(np.quantile(np.abs(scores), COVERAGE) / DEVIATIONS, LEAST_ERROR)
    return float(
        found ** (count / (count + (TO_NARROW if found < 1 else TO_WIDEN)))
        * (1 + 1 / np.sqrt(count))
    )
