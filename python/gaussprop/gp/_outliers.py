"""A fit without the outliers. For each output:

1. Fit all the rows. If the leave-one-out residuals look normal, that is the answer.
2. Outliers can hide, by inflating the noise or shortening the length scales. So fit a sample by
   trimmed likelihood, with the concentration steps of Rousseeuw and Van Driessen (2006), and take
   the rows that stand out from that fit as suspects.
3. Keep a cluster of suspects that is a feature of the function, or does no harm.
4. Fit the rows that are left, and test every row against that fit, until the outliers settle.
5. If the outliers of other outputs point to more bad rows, start again without those.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop._progress import Tick
from gaussprop.gp._limits import STD_PER_MAD
from gaussprop.gp._problem import Estimate, Fit, Problem
from gaussprop.gp._residuals import (
    GROSS_SCORE,
    MOST_OUTLIERS,
    MOST_ROWS,
    Mask,
    clustered,
    extreme,
    glitched_inputs,
    is_negligible,
    look_abnormal,
    nearest,
    outlying,
    share_a_cause,
)
from gaussprop.gp._search import RESTART_ROWS

# Fewer rows cannot tell an outlier from the function.
LEAST_ROWS = 20
# Trimmed fits see half of the rows, but at least this many, and at most RESTART_ROWS. Their sample
# also takes up to the second number of remote rows, which alone show the function out there.
LEAST_SAMPLE, REMOTE_ROWS = 150, 20
# They leave out this share of the rows. At first they also leave out the first fit's worst rows.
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
# Normal residuals have a `_contrast` of 0.4. Below this in every smooth model, nothing is hidden.
LEAST_CONTRAST = 0.6
# Trimmed fits are compared as if they had at least this noise, over the targets' spread. Below it,
# their variances depend more on the floor under the noise than on the data.
FINEST_NOISE = 3e-3
# The outliers have settled when this share of them changes, or after this many fits.
SETTLED, MOST_REFITS = 0.02, 5
# Step 5 is repeated, since the rows that it removes may have hidden more.
MOST_RESTARTS = 2
# A cluster is resolved if it has this many rows, and they predict one another to this share of
# their largest offset. The rim of a jump is off by about half, so only a peak that tapers to
# nothing, with a quarter of its rows below half its height, is allowed the last share.
RESOLVED_ROWS, RESOLVED, TAPERED = 4, 0.15, 0.6
# A cluster that departs by less than this share of the targets' spread is a detail of the function.
DETAIL = 0.05
# A row is at the edge of the data if no more than this share of the others lie further out.
OUTER_TAIL = 0.1
# Each side of a step has at least this share of the cluster's squared residuals.
SIDE_SHARE = 0.15
# The number of nearest rows that make up a row's surroundings.
AROUND = 10
# A cluster does harm if it moves the other rows' predictions by this many standard errors. Less
# leaves their error within 1.8 times what it was.
HARMFUL = 1.5


def fit_robustly(
    problem: Problem,
    starts: Sequence[Estimate | None],
    run_all: Callable[[Sequence[Callable[[Tick], tuple[Fit, Mask]]]], list[tuple[Fit, Mask]]],
) -> tuple[list[Estimate], Mask]:
    """Each output's hyperparameters, and the (n, E) outliers that they leave out."""
    found = run_all([partial(_fit_output, problem, e, start) for e, start in enumerate(starts)])
    for _ in range(MOST_RESTARTS):
        outliers = np.transpose([own for _, own in found])
        if not outliers.any():
            break
        glitches = glitched_inputs(problem.inputs, outliers)
        found = run_all(
            [
                partial(_reconsider, problem, e, starts[e], fit, outliers, glitches)
                for e, (fit, _) in enumerate(found)
            ]
        )
        if all(np.array_equal(own, outliers[:, e]) for e, (_, own) in enumerate(found)):
            break
    return [fit.estimate for fit, _ in found], np.transpose([own for _, own in found])


def _reconsider(
    problem: Problem,
    e: int,
    start: Estimate | None,
    fit: Fit,
    outliers: Mask,
    glitches: Mask,
    tick: Tick,
) -> tuple[Fit, Mask]:
    """`fit`, or a new one without the glitches and the rows that other outputs show to be bad."""
    own, omitted = outliers[:, e], outliers[:, e] | glitches
    elsewhere = np.delete(outliers, e, axis=1).sum(1) > 0
    if np.any(elsewhere & ~omitted):
        scores, points = fit.scores, problem.inputs / fit.estimate.lengthscales
        # The fit may have bent to follow a cluster, so that must be judged by a fit without it.
        rest, warm = ~(omitted | elsewhere), problem.settings._replace(restarts=0)
        hidden = not share_a_cause(scores[elsewhere]) and clustered(elsewhere, points).any()
        if hidden and rest.mean() >= 1 - 2 * MOST_OUTLIERS:
            scores = problem.fit_rows(e, rest, fit.estimate, tick, warm).scores
        omitted |= elsewhere & share_a_cause(scores[elsewhere])
    if np.array_equal(omitted, own) or omitted.mean() > 2 * MOST_OUTLIERS:
        return fit, own
    kept = ~omitted
    again, omitted[kept] = _fit_output(problem.subset(kept, problem.settings), e, start, tick)
    # The omitted rows keep the residuals that condemned them.
    residuals, variances = fit.residuals.copy(), fit.variances.copy()
    residuals[kept], variances[kept] = again.residuals, again.variances
    return Fit(again.estimate, residuals, variances), omitted


def _fit_output(problem: Problem, e: int, start: Estimate | None, tick: Tick) -> tuple[Fit, Mask]:
    first = problem.fit(e, start, tick)
    points = problem.inputs / first.estimate.lengthscales
    abnormal = len(points) >= LEAST_ROWS and (
        look_abnormal(first.scores, points) or _hides_outliers(problem, first)
    )
    if not abnormal:
        return first, np.zeros(len(points), bool)
    return _OutlierSearch(problem, e, start, tick, first, points).run()


def _hides_outliers(problem: Problem, fit: Fit) -> bool:
    """FITC can give outliers a variance to match, by keeping its inducing points away from them."""
    if not (problem.settings.n_inducing and problem.settings.sparse_kind.name == "fitc"):
        return False
    return bool(extreme(fit.residuals / np.sqrt(np.median(fit.variances))).any())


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
        if is_negligible(trimmed.scores, suspects) and is_negligible(self.first.scores, suspects):
            return self.first, self.none
        cluster = clustered(suspects, self.points)
        if not cluster.any():
            return self.refit_without(suspects, ~self.none)
        sizes = np.abs(trimmed.residuals)
        # The fringe of a cluster is patchy.
        rest = np.flatnonzero(~cluster)
        fringe = rest[nearest(self.points[rest], self.points[cluster], AROUND)]
        cluster[fringe] = (suspects & (sizes < 2 * sizes[cluster].max()))[fringe]
        isolated = suspects & ~cluster
        whole, isolated = self.refit_without(isolated & self.obvious, isolated)
        if self.is_feature(cluster, ~suspects, trimmed, whole):
            return whole, isolated
        fit, outliers = self.refit_without(suspects, ~self.none, trimmed.residuals * cluster)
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

        def concentrate(guess: Estimate, trimmed: Mask, fresh: bool) -> tuple[Fit, Mask]:
            settings = quick._replace(restarts=1, max_iter=FRESH_ITERATIONS) if fresh else quick
            trimmed = trimmed | worst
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
        # Otherwise there may be outliers in the rows outside the sample, whatever it shows.
        sound = not spoiled and is_negligible(scores, self.obvious)
        if sound and _contrast(sizes[clearest]) < LEAST_CONTRAST:
            return self.first, self.none
        fit, found = concentrate(models[clearest], _largest(sizes[clearest], TRIMMED), spoiled)
        least = (FINEST_NOISE * float(small.targets[~found, self.e].std())) ** 2
        # A model that half follows a cluster blames only the rows on both sides of its rim.
        for region in self.suspect_regions(sample, found):
            other = concentrate(models[-1], region & eligible, True)
            fit, found = min((fit, found), other, key=lambda each: _trimmed_loss(each[0], least))
        if sound and not found.any():
            return self.first, self.none
        sample[sample] = ~found
        fit = problem.fit_rows(self.e, sample, fit.estimate, self.tick, quick)
        # A sample may be too coarse to show what all the rows do.
        obvious = self.obvious & outlying(scores, self.points)
        obvious &= fit.residuals * self.first.residuals > self.first.residuals**2 / 2
        return fit, outlying(fit.scores, self.points) | obvious

    def suspect_regions(self, sample: Mask, found: Mask) -> Iterator[Mask]:
        """The sample's rows in each region where large residuals gather.

        That may be the far end of one input, as with a wall, and around the clusters in `found`.
        """
        worst = _largest(np.abs(self.first.scores), max(WORST, RESOLVED_ROWS / len(sample)))
        ends = np.hstack([self.problem.inputs, -self.problem.inputs])
        shares = np.mean(ends[worst] > np.quantile(ends, 1 - TRIMMED, axis=0), axis=0)
        if shares.max() >= MOST_ROWS:
            yield _largest(ends[sample, shares.argmax()], TRIMMED)
        points = self.points[sample]
        if found.any() and len(rim := points[clustered(found, points)]):
            distance = np.linalg.norm(points - rim[nearest(rim, points, 1)[:, 0]], axis=1)
            # As many rows lie just outside a rim as inside it.
            yield _largest(-distance, 2 * TRIMMED)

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

    def refit_without(
        self, outliers: Mask, eligible: Mask, offsets: FloatArray | float = 0.0
    ) -> tuple[Fit, Mask]:
        """Fit the other rows, and choose the outliers again among `eligible`, until they settle.

        A cluster leaves a gap in which the fit is unsure, and one row that came back would draw in
        the rest. So a row with an offset stays out while its residual is over half of that.
        """
        start, settings = self.start, self.problem.settings
        for _ in range(MOST_REFITS):
            if not outliers.any():
                return self.first, self.none
            fit = self.problem.fit_rows(self.e, ~outliers, start, self.tick, settings)
            start, settings, omitted = fit.estimate, settings._replace(restarts=0), outliers
            outliers = outlying(fit.scores, self.points) & eligible
            outliers |= omitted & (fit.residuals * offsets > np.square(offsets) / 2)
            if np.count_nonzero(outliers != omitted) <= SETTLED * omitted.sum():
                break
        # So many rows are part of the function, however badly it fits them.
        return (fit, omitted) if omitted.mean() <= MOST_OUTLIERS else (self.first, self.none)

    def is_feature(self, cluster: Mask, others: Mask, trimmed: Fit, whole: Fit) -> bool:
        """Whether the cluster is part of the function. `whole` includes it, and `trimmed` not."""
        sizes = np.abs(trimmed.residuals[cluster])
        if sizes.max() < DETAIL * self.problem.targets[others, self.e].std():
            return True
        fades = (
            sizes.min() < DETAIL * sizes.max()
            or np.abs(trimmed.scores[cluster]).min() < GROSS_SCORE
        )
        tapers = fades and np.quantile(sizes, 0.25) < sizes.max() / 2
        unexplained = np.abs(whole.residuals[cluster]).max() / sizes.max()
        resolved = len(sizes) >= RESOLVED_ROWS and unexplained < (TAPERED if tapers else RESOLVED)
        return not self.is_at_edge(cluster, others, trimmed) and (
            resolved or self.is_step(cluster, others, trimmed)
        )

    def is_at_edge(self, cluster: Mask, others: Mask, fit: Fit) -> bool:
        """Whether the cluster lies at the edge of the data, as contacts with a wall do.

        A wall need not lie along an input, and opposite walls give residuals of opposite signs.
        """
        x, outside = self.problem.columns.x, 0
        x = x - x[others].mean(0)
        for side in cluster & (fit.residuals > 0), cluster & (fit.residuals <= 0):
            if side.any():
                # This is the direction of Fisher's linear discriminant.
                along = x @ np.linalg.lstsq(x.T @ x, x[side].mean(0), rcond=None)[0]
                outside += int(np.sum(along[side] > np.quantile(along[others], 1 - OUTER_TAIL)))
        return bool(outside >= MOST_ROWS * cluster.sum())

    def is_step(self, cluster: Mask, others: Mask, fit: Fit) -> bool:
        """Whether the cluster lines a step in the function, which `fit` rounds off.

        Its targets are then like some of those around it. Where the function varies that much
        anyway, it must also have residuals of both signs side by side.
        """
        points, targets = self.points, self.problem.targets[:, self.e]
        rows, rest, residuals = (
            np.flatnonzero(cluster),
            np.flatnonzero(others),
            fit.residuals[cluster],
        )
        # The surroundings must reach across the gap that the cluster leaves.
        count = AROUND + min(len(rows), AROUND)
        around = rest[nearest(points[rest], points[rows], count)]
        beyond = np.sign(residuals)[:, None] * (targets[rows, None] - targets[around])
        usual = beyond.min(1) < np.abs(residuals) / 2
        some = rest[:: 1 + len(rest) // LEAST_SAMPLE]
        variation = np.ptp(targets[rest[nearest(points[rest], points[some], count)]], axis=1)
        if usual.mean() >= MOST_ROWS and np.median(variation) < np.abs(residuals).max() / 2:
            return True
        above = residuals > 0
        if not SIDE_SHARE < np.average(above, weights=residuals**2) < 1 - SIDE_SHARE:
            return False
        opposite = np.empty_like(rows)
        for side in above, ~above:
            opposite[side] = rows[~side][nearest(points[rows[~side]], points[rows[side]], 1)[:, 0]]
        gap, radius = np.linalg.norm(points[[opposite, around[:, -1]]] - points[rows], axis=-1)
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


def _trimmed_loss(fit: Fit, least_variance: float) -> float:
    """Twice the log loss of the rows that a fit predicts best, but for a constant."""
    variances = fit.variances + least_variance
    losses = fit.residuals**2 / variances + np.log(variances)
    return float(losses[~_largest(losses, TRIMMED)].sum())
