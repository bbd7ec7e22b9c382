"""The fit of one output without its outliers.

1. Fit all the rows. If the leave-one-out residuals look normal, that is the answer.
2. Outliers can hide, by inflating the noise or shortening the length scales. So fit a sample by
   trimmed likelihood, with the concentration steps of Rousseeuw and Van Driessen (2006), and take
   the rows that stand out from that fit as suspects.
3. Keep a cluster of suspects that is a feature of the function, or does no harm.
4. Fit the rows that are left, and test every row against that fit, until the outliers settle.
"""

from dataclasses import dataclass

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick
from gaussprop.gp._limits import STD_PER_MAD
from gaussprop.gp._problem import Estimate, Fit, Problem
from gaussprop.gp._residuals import (
    MOST_OUTLIERS,
    Mask,
    clustered,
    extreme,
    look_abnormal,
    nearest,
    outlying,
)
from gaussprop.gp._search import RESTART_ROWS

# Fewer rows cannot tell an outlier from the function.
LEAST_ROWS = 20
# Trimmed fits see half of the rows, but at least this many, and at most RESTART_ROWS. Their sample
# also takes up to the second number of remote rows, which alone show the function out there.
LEAST_SAMPLE, REMOTE_ROWS = 150, 20
# They leave out this share of the rows. The first fit's worst rows start as the second share.
TRIMMED, WORST = 0.1, 0.02
# They only rank the rows, so they take few concentration steps, of few iterations each.
CONCENTRATION_STEPS, QUICK_ITERATIONS = 4, 8
# Scores with a scale below this show that outliers have spoiled the first fit. It is then no start
# for a quick optimisation, and trimmed fits take a fresh start and more iterations.
SPOILED_SCALE, FRESH_ITERATIONS = 0.6, 50
# Models that are too smooth to follow a cluster. The first kind multiplies the first fit's length
# scales and noise ratio. The second has these least length scales, in standard deviations, and
# ratios. Noise beyond the last ratio would hide the function itself.
SMOOTHER, SMOOTHEST = ((1.5, 2), (3, 5)), ((0.3, 0.2), (1, 0.5))
# The outliers have settled when this share of them changes, or after this many fits.
SETTLED, MOST_REFITS = 0.02, 5
# A cluster is resolved if it has this many rows, and they predict one another to this share of
# their largest distance from the trimmed fit. Rows at the rim of a jump are off by about half.
RESOLVED_ROWS, RESOLVED = 4, 0.3
# A cluster that departs by less than this share of the targets' spread is a detail of the function.
DETAIL = 0.05
# A cluster is at the edge if this share of its rows have an input in the outer tail of the rest.
AT_EDGE, OUTER_TAIL = 0.75, 0.02
# The number of nearest other rows that show the levels on both sides of a step.
AROUND_STEP = 8
# A cluster does harm if it moves the other rows' predictions by this many standard errors. Less
# leaves their error within 1.8 times what it was.
HARMFUL = 1.5
# A glitch in a log lasts at most this many rows. It starts and ends with a step that is this many
# times the upper quartile of the input's steps.
GLITCH_ROWS, GLITCH_STEP = 5, 6


def fit_robustly(
    problem: Problem, e: int, start: Estimate | None, tick: Tick
) -> tuple[Estimate, Mask]:
    """The hyperparameters of output `e`, and the rows that they leave out."""
    first = problem.fit(e, start, tick)
    points = problem.inputs / first.estimate.lengthscales
    if len(points) < LEAST_ROWS or not look_abnormal(first.scores, points):
        return first.estimate, np.zeros(len(problem.y), bool)
    fit, outliers = _OutlierSearch(problem, e, start, tick, first, points).run()
    return fit.estimate, outliers


@dataclass
class _OutlierSearch:
    problem: Problem
    e: int
    start: Estimate | None
    tick: Tick
    # The fit to all the rows, and their inputs in its length scales.
    first: Fit
    points: FloatArray

    def __post_init__(self) -> None:
        self.none = np.zeros(len(self.points), bool)
        self.obvious = extreme(self.first.scores)

    def run(self) -> tuple[Fit, Mask]:
        trimmed, suspects = self.find_suspects()
        if not suspects.any():
            return self.first, self.none
        cluster = clustered(suspects, self.points)
        if not cluster.any():
            return self.refit_without(suspects, ~self.none)
        isolated = suspects & ~cluster
        whole, isolated = self.refit_without(isolated & self.obvious, isolated)
        size = np.abs(trimmed.residuals[cluster]).max()
        resolved = np.abs(whole.residuals[cluster]).max() < RESOLVED * size
        resolved &= cluster.sum() >= RESOLVED_ROWS
        if (
            size < DETAIL * self.problem.targets[~suspects, self.e].std()
            or (resolved and not self.is_at_edge(cluster, ~suspects))
            or self.is_step(cluster, ~suspects, trimmed)
        ):
            return whole, isolated
        fit, outliers = self.refit_without(suspects, ~self.none)
        change = np.mean((whole.residuals - fit.residuals)[~outliers] ** 2)
        error = np.mean((fit.variances - self.noise_var(fit))[~outliers])
        return (fit, outliers) if change > HARMFUL**2 * error else (whole, isolated)

    def noise_var(self, fit: Fit) -> FloatArray:
        extra = self.problem.extra_noise_var
        own = np.zeros(len(self.none)) if extra is None else extra[:, self.e]
        return own + fit.estimate.noise_std**2

    def find_suspects(self) -> tuple[Fit, Mask]:
        """A fit that outliers cannot have spoiled, and the rows that stand out from it."""
        problem, scores, n = self.problem, self.first.scores, len(self.none)
        remote = _remote(problem.inputs)
        order = np.random.default_rng(problem.settings.seed).permutation(n)
        size = min(max(n // 2, LEAST_SAMPLE), RESTART_ROWS)
        sample = _largest(np.abs(scores), WORST * min(size / n, 1))
        sample[order[:size]] = sample[order[remote[order]][:REMOTE_ROWS]] = True
        quick = problem.settings._replace(
            n_inducing=0, inducing_inputs=None, restarts=0, max_iter=QUICK_ITERATIONS
        )
        small, eligible = problem.subset(sample, quick), ~remote[sample]
        worst = _largest(np.abs(scores[sample]) * eligible, WORST) | self.obvious[sample]

        def concentrate(guess: Estimate, sizes: FloatArray, fresh: bool) -> tuple[Fit, Mask]:
            settings = quick._replace(restarts=1, max_iter=FRESH_ITERATIONS) if fresh else quick
            trimmed = _largest(sizes, TRIMMED - WORST) | worst
            for step in range(CONCENTRATION_STEPS):
                fit = small.fit_rows(self.e, ~trimmed, guess, self.tick, settings)
                guess, found = fit.estimate, outlying(fit.scores, self.points[sample])
                if not np.any(found & ~trimmed) and (step > 0 or not fresh):
                    break
                trimmed = _largest(np.abs(fit.scores) * eligible, TRIMMED) | found
            return fit, found

        models = self.smooth_models(small.columns.units.spread)
        sizes = [_trimmed_residuals(small, self.e, model, eligible) for model in models]
        clearest = int(np.argmax(list(map(_contrast, sizes))))
        spoiled = STD_PER_MAD * np.median(np.abs(scores)) < SPOILED_SCALE
        fit, found = concentrate(models[clearest], sizes[clearest], spoiled)
        if not (found.any() or self.obvious.any()):
            return self.first, self.none
        # A model that half follows a cluster blames the rows on both sides of its rim.
        if clearest < len(models) - 1 and clustered(found, self.points[sample]).any():
            other = concentrate(models[-1], sizes[-1], True)
            fit, found = min((fit, found), other, key=lambda each: _trimmed_loss(each[0]))
        sample[sample] = ~found
        fit = problem.fit_rows(self.e, sample, fit.estimate, self.tick, quick)
        # A sample may be too coarse to show what all the rows do.
        obvious = self.obvious & outlying(scores, self.points)
        return fit, outlying(fit.scores, self.points) | obvious

    def smooth_models(self, spread: FloatArray) -> list[Estimate]:
        own = self.first.estimate
        scales = np.where(own.constant, spread, own.lengthscales)
        ratio, most = own.noise_std / own.signal_std, SMOOTHEST[-1][1]
        wide = spread * np.sqrt(len(spread))
        models = [(longer * scales, min(noisier * ratio, most)) for longer, noisier in SMOOTHER]
        models.append((np.maximum(scales, SMOOTHEST[0][0] * wide), SMOOTHEST[0][1]))
        models.append((SMOOTHEST[1][0] * wide, most))
        return [
            own._replace(lengthscales=scales, noise_std=ratio * own.signal_std)
            for scales, ratio in models
        ]

    def refit_without(self, outliers: Mask, eligible: Mask) -> tuple[Fit, Mask]:
        """Fit the other rows, and choose the outliers again among `eligible`, until they settle."""
        start, settings = self.start, self.problem.settings
        for _ in range(MOST_REFITS):
            if not outliers.any():
                return self.first, self.none
            fit = self.problem.fit_rows(self.e, ~outliers, start, self.tick, settings)
            start, settings, omitted = fit.estimate, settings._replace(restarts=0), outliers
            outliers = outlying(fit.scores, self.points) & eligible
            if np.count_nonzero(outliers != omitted) <= SETTLED * omitted.sum():
                break
        return fit, omitted

    def is_at_edge(self, cluster: Mask, others: Mask) -> bool:
        """Whether the cluster lies at the edge of the data, as contacts with a wall do."""
        inputs = self.problem.inputs
        low, high = np.quantile(inputs[others], [OUTER_TAIL, 1 - OUTER_TAIL], axis=0)
        outside = (inputs[cluster] < low) | (inputs[cluster] > high)
        return bool(outside.any(1).mean() >= AT_EDGE)

    def is_step(self, cluster: Mask, others: Mask, fit: Fit) -> bool:
        """Whether the cluster lines both sides of a step in the function, which `fit` rounds off.

        Its residuals then have both signs side by side, and its targets are like those nearby.
        """
        points, targets = self.points, self.problem.targets[:, self.e]
        rows, residuals = np.flatnonzero(cluster), fit.residuals[cluster]
        above = residuals > 0
        if above.all() or not above.any():
            return False
        opposite = np.empty_like(rows)
        for side in above, ~above:
            opposite[side] = rows[~side][nearest(points[rows[~side]], points[rows[side]], 1)[:, 0]]
        around = np.flatnonzero(others)[nearest(points[others], points[rows], AROUND_STEP)]
        gap, radius = (
            np.linalg.norm(points[to] - points[rows], axis=1) for to in (opposite, around[:, -1])
        )
        beyond = np.sign(residuals)[:, None] * (targets[rows, None] - targets[around])
        usual = beyond.min(1) < np.abs(residuals) / 2
        return bool(np.mean(usual & (gap < 2 * radius)) > 0.5)


def _largest(values: FloatArray, share: float) -> Mask:
    chosen = np.zeros(len(values), bool)
    chosen[np.argsort(-values, kind="stable")[: int(np.ceil(share * len(values)))]] = True
    return chosen


def _remote(inputs: FloatArray) -> Mask:
    """The rows that lie outside the bulk of some input by more than the bulk's own width."""
    low, high = np.quantile(inputs, [TRIMMED, 1 - TRIMMED], axis=0)
    return np.asarray(np.any((inputs < 2 * low - high) | (inputs > 2 * high - low), axis=1))


def _trimmed_residuals(problem: Problem, e: int, model: Estimate, eligible: Mask) -> FloatArray:
    """The sizes of the leave-one-out residuals of a given model that ignores its worst rows."""
    ignored = np.zeros(len(eligible), bool)
    for _ in range(CONCENTRATION_STEPS - 1):
        sizes = np.abs(problem.residuals(e, model, ignored)) * eligible
        ignored = _largest(sizes, TRIMMED)
    return sizes


def _contrast(sizes: FloatArray) -> float:
    """How far the largest residuals stand above the first that cannot be an outlier's, in logs."""
    logs = np.log(np.sort(sizes)[::-1] + np.finfo(float).tiny)
    return float(logs[: int(TRIMMED / 2 * len(logs))].mean() - logs[int(MOST_OUTLIERS * len(logs))])


def _trimmed_loss(fit: Fit) -> float:
    """Twice the log loss of the rows that a fit predicts best, but for a constant."""
    losses = fit.scores**2 + np.log(fit.variances)
    return float(losses[~_largest(losses, TRIMMED)].sum())


def spoiled_inputs(inputs: FloatArray, outliers: Mask) -> Mask:
    """The rows of a log in which a glitch that made the row before an outlier is itself an input.

    Their other targets may look fine, but they lie where the machine never was. Such a row starts a
    jump in some input, which jumps back within a few rows. `outliers` has a column per output.
    """
    steps, spoiled = np.diff(inputs, axis=0), np.zeros(len(inputs), bool)
    usual = np.quantile(np.abs(steps), 0.75, axis=0)
    jumps = np.sign(steps) * ((np.abs(steps) > GLITCH_STEP * usual) & (usual > 0))
    for row, d in np.argwhere((jumps != 0) & outliers[:-1].any(1, keepdims=True)):
        later = steps[row + 1 : row + 1 + GLITCH_ROWS, d] / steps[row, d]
        # A step back undoes over half of the jump. A glitch's own end starts no other glitch.
        for back in np.flatnonzero((later < -0.5) & ~spoiled[row])[:1]:
            spoiled[row + 1 : row + 2 + back] = True
    return spoiled
