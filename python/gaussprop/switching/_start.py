"""Starting points for EM: a deconvolution, clusters of it, and least squares on those."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray
from gaussprop.switching._arguments import observed
from gaussprop.switching._problem import MOST_FRAMES, Problem, baseline_threshold
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import convolve, shifted
from gaussprop.switching._transitions import prior_counts

Labels = NDArray[np.intp]

# The deconvolution expects the activity to keep this correlation over the response's smoothness.
PERSISTENCE = 0.7
# Where nothing tells, a mean of more standard deviations than this is taken for a baseline.
FAR_FROM_ZERO = 3
# What successive starts cluster: the deconvolved activity as it is, whitened by its changes from
# frame to frame, the same after its slow drift is removed, or its local covariances.
INITIALISATIONS = (
    "whitened",
    "plain",
    "detrended",
    "covariance",
    "detrended",
    "plain",
    "detrended",
    "covariance",
)


# What a state's frames are clustered by, to split it.
SPLIT_METHODS = "visits", "frames", "covariance"

# The rest only shape a start, which EM then corrects. The data are standardised throughout.
# These keep a division finite: the first is a variance or a count, and the second a weight.
TINY_VARIANCE, TINY_WEIGHT = 1e-12, 1e-9
# Whitening adds this share of the mean eigenvalue, so as not to inflate an empty direction.
WHITENING_RIDGE = 1e-4
# k-means: runs, candidates for each new centre, Lloyd's iterations, and updates of its metric.
K_MEANS_RUNS, K_MEANS_CANDIDATES, K_MEANS_ITERATIONS, METRIC_ITERATIONS = 3, 4, 15, 10
# In frames' worth of data: the least that identifies a baseline, and a mean activity.
LEAST_BASELINE_INFORMATION, LEAST_ACTIVITY_INFORMATION = 1e-6, 0.2
# The deconvolution's ratio of noise to signal, and its padding in responses, against wrapping.
NOISE_TO_SIGNAL, FFT_PADDING = 0.25, 4
# The share of the activity that breaks ties among frames of one stimulus.
TIE_BREAKER = 0.05
# Half widths of moving averages, in units of the response's smoothness: a drift outlasts states,
# a covariance needs many frames, and a mean few.
DRIFT_WIDTH, COVARIANCE_WIDTH, MEAN_WIDTH = 12, 5, 2
# Local covariances use this many principal components, as their cost grows with its square.
COVARIANCE_COMPONENTS = 12
# The activity's share of the variance is kept in this range, since EM is slow to leave 0 or 1.
LEAST_ACTIVITY_SHARE, MOST_ACTIVITY_SHARE = 0.2, 0.9
# A response whose autocorrelation at lag 1 is below this does not tell activity from noise.
LEAST_AUTOCORRELATION = 0.1
# A state's first covariance has this many frames for each feature at the shared one.
SHARED_FRAMES = 10


def _whitening(cov: FloatArray) -> Any:
    """W such that x @ W has unit covariance, for standardised x."""
    values, axes = np.linalg.eigh(cov)
    return (
        axes
        / np.sqrt(np.maximum(values, 0) + WHITENING_RIDGE * values.mean() + TINY_VARIANCE)
        @ axes.T
    )


def _distances(points: FloatArray, centres: FloatArray) -> Any:
    """The squared distances, but for each point's own squared norm."""
    return np.sum(centres**2, axis=1) - 2 * points @ centres.T


def _group_means(points: FloatArray, groups: Labels) -> Any:
    """For each point, the mean of its group."""
    sums = np.zeros((groups.max() + 1, points.shape[1]))
    np.add.at(sums, groups, points)
    return sums[groups] / np.bincount(groups)[groups, None]


def k_means(points: FloatArray, K: int, rng: np.random.Generator) -> FloatArray:
    """The centres that Lloyd's method reaches from greedy k-means++."""
    norms = np.sum(points**2, axis=1)
    centres: FloatArray = points[rng.integers(len(points))][None]
    for _ in range(K - 1):
        nearest = np.maximum(norms + _distances(points, centres).min(axis=1), TINY_VARIANCE)
        tries = points[rng.choice(len(points), K_MEANS_CANDIDATES, p=nearest / nearest.sum())]
        costs = np.minimum(nearest[:, None], norms[:, None] + _distances(points, tries)).sum(axis=0)
        centres = np.vstack([centres, tries[costs.argmin()]])
    for _ in range(K_MEANS_ITERATIONS):
        members = np.eye(K)[_distances(points, centres).argmin(axis=1)]
        centres = (members.T @ points + TINY_WEIGHT * centres) / (
            members.sum(axis=0)[:, None] + TINY_WEIGHT
        )
    return centres


class Initialiser:
    """Works on standardised features, and under the problem's one kernel, `delay` frames later."""

    def __init__(self, problem: Problem, delay: int) -> None:
        self.problem, self.delay = problem, delay
        self.kernel = shifted(problem.kernel, delay)
        usable = [i for i, (y, _) in enumerate(problem.runs) if observed(y).any()]
        self.chosen = usable[:: -(-problem.n_frames // MOST_FRAMES)]
        runs = [problem.runs[i] for i in self.chosen]
        self.stimuli = [stimulus for _, stimulus in runs if stimulus is not None]
        self.cuts = np.cumsum([len(y) for y, _ in runs])[:-1]
        self.y = (np.concatenate([y for y, _ in runs]) - problem.mean) / problem.std
        self.seen = observed(self.y)
        self._remove_baseline()
        self.y[~self.seen] = 0
        self.activity = self._by_run(self._deconvolve, self.y)
        peak = int(np.abs(self.kernel).argmax())
        visible = self._by_run(lambda seen: shifted(seen, -peak), self.seen)
        self.visible = visible if visible.any() else self.seen

    def _by_run(self, function: Any, array: Any) -> Any:
        return np.concatenate([function(run) for run in np.split(array, self.cuts)])

    def _respond(self, activity: FloatArray) -> Any:
        return self._by_run(lambda run: convolve(self.kernel, run), activity)

    def _remove_baseline(self) -> None:
        """Splits the mean into a baseline and a mean activity, which rises as a run begins."""
        step = self._respond(np.ones((len(self.y), 1)))
        y, seen_step = self.y[self.seen], step[self.seen]
        zero = -self.problem.mean / self.problem.std
        design = np.column_stack([np.ones(len(y)), seen_step])
        gram = design.T @ design
        # How many frames' worth of information there is on the baseline.
        information = gram[0, 0] - gram[0, 1] ** 2 / max(gram[1, 1], TINY_VARIANCE)
        if (
            self.problem.baseline_is_identified
            and information > LEAST_BASELINE_INFORMATION
            and gram[1, 1] > LEAST_ACTIVITY_INFORMATION
        ):
            baseline, mean_activity = np.linalg.solve(gram, design.T @ y)
            spread = np.mean((y - design @ [baseline, mean_activity]) ** 2, axis=0) + TINY_VARIANCE
            has_baseline = information * np.sum(
                (baseline - zero) ** 2 / spread
            ) > baseline_threshold(len(zero))
        else:
            baseline, mean_activity = y.mean(axis=0), np.zeros_like(zero)
            slow = np.count_nonzero(self.kernel) > 1 or self.kernel[0] == 0
            has_baseline = gram[1, 1] <= LEAST_ACTIVITY_INFORMATION or (
                slow and np.abs(zero).max() > FAR_FROM_ZERO
            )
        if not has_baseline:
            baseline, mean_activity = zero, seen_step[:, 0] @ (y - zero) / gram[1, 1]
        self.baseline, self.mean_activity = baseline - zero, mean_activity
        self.y -= baseline + step * mean_activity
        self.scale = np.sqrt(np.mean(self.y[self.seen] ** 2, axis=0)) + TINY_WEIGHT
        self.y /= self.scale

    def _deconvolve(self, y: FloatArray) -> Any:
        """Wiener's filter."""
        n = len(y) + FFT_PADDING * len(self.kernel)
        H = np.fft.rfft(self.kernel, n)
        rho = PERSISTENCE ** (1 / max(self.problem.smoothness, 1))
        prior = 1 / np.abs(1 - rho * np.exp(2j * np.pi * np.fft.rfftfreq(n))) ** 2
        power = prior * np.abs(H) ** 2
        gain = prior * H.conj() / (power + NOISE_TO_SIGNAL * power.mean())
        return np.fft.irfft(gain[:, None] * np.fft.rfft(y, n, axis=0), n, axis=0)[: len(y)]

    def _cluster(self, points: FloatArray, rng: np.random.Generator, adapt: bool) -> Labels:
        """With `adapt`, the metric then follows the spread within the clusters."""
        K, used = self.problem.n_states, points[self.visible]
        tries = [k_means(used, K, rng) for _ in range(K_MEANS_RUNS)]
        centres = min(tries, key=lambda centres: _distances(used, centres).min(axis=1).sum())
        metric = np.eye(points.shape[1])
        for _ in range(METRIC_ITERATIONS * adapt):
            members = np.eye(K)[_distances(used @ metric, centres @ metric).argmin(axis=1)]
            centres = members.T @ used / np.maximum(members.sum(axis=0), 1)[:, None]
            gaps = used - members @ centres
            metric = _whitening(gaps.T @ gaps / len(gaps))
        labels: Labels = _distances(points @ metric, centres @ metric).argmin(axis=1)
        return labels

    def labels(self, number: int, rng: np.random.Generator) -> Labels:
        """Successive numbers look for states in different ways."""
        z = self.activity
        if number == 1 and self.stimuli:
            stimulus = np.concatenate(self.stimuli)
            regression = self.problem.regression
            assert regression is not None
            standard = np.nan_to_num((stimulus - regression.mean) / regression.scale)
            driven = standard @ np.linalg.lstsq(standard, z, rcond=None)[0]
            return self._cluster(driven + TIE_BREAKER * z, rng, adapt=False)
        method = INITIALISATIONS[number % len(INITIALISATIONS)]
        if method == "covariance":
            return self._cluster(self._local_covariances, rng, adapt=False)
        if method == "plain":
            return self._cluster(z, rng, adapt=False)
        if method == "detrended":
            z = z - self._smooth(z, DRIFT_WIDTH)
        # States persist, so the changes from frame to frame show the spread within them.
        changes = np.diff(z, axis=0, prepend=0)
        z = z @ _whitening(changes.T @ changes / len(z))
        return self._cluster(z, rng, adapt=method == "whitened")

    def split(self, labels: Labels, state: int, method: str, rng: np.random.Generator) -> Any:
        """Which frames to take from `state`, by one of the ways in SPLIT_METHODS."""
        inside = labels == state
        if np.sum(inside & self.visible) < 2:
            return np.zeros_like(inside)
        if method == "covariance":
            points = self._local_covariances
        else:
            z = self.activity - _group_means(self.activity, labels)
            z = z - self._smooth(z, DRIFT_WIDTH)
            points = z @ _whitening(z.T @ z / len(z))
        if method == "visits":
            starts = np.diff(labels, prepend=-1) != 0
            starts[self.cuts] = True
            points = _group_means(points, np.cumsum(starts))
        elif method == "frames":
            points = self._smooth(points, MEAN_WIDTH)
        centres = k_means(points[inside & self.visible], 2, rng)
        return inside & (_distances(points, centres).argmin(axis=1) == 1)

    def _smooth(self, values: FloatArray, half_width: float) -> Any:
        """A moving average, over `half_width` times the response's smoothness each way."""
        half = round(half_width * max(self.problem.smoothness, 1))
        window = np.hanning(2 * half + 3)[1:-1] / (half + 1)
        return self._by_run(
            lambda run: convolve(window, np.pad(run, ((0, half), (0, 0))))[half:], values
        )

    @cached_property
    def _local_covariances(self) -> Any:
        """Each frame's recent second moments, for states that differ in covariance alone."""
        z = self.activity
        values, axes = np.linalg.eigh(z.T @ z / len(z))
        z = z @ (axes / np.sqrt(np.abs(values) + TINY_WEIGHT))[:, -COVARIANCE_COMPONENTS:]
        z = z / np.sum(z**2 + 1, axis=1, keepdims=True) ** 0.25
        rows, columns = np.triu_indices(z.shape[1])
        return self._smooth(z[:, rows] * z[:, columns], COVARIANCE_WIDTH)

    def _activity_share(self, residual: FloatArray) -> Any:
        """The part of the residual's covariance that its autocorrelation ascribes to activity."""
        total = residual.T @ residual / self.seen.sum()
        expected = self.kernel[1:] @ self.kernel[:-1]
        if abs(expected) < LEAST_AUTOCORRELATION:
            return MOST_ACTIVITY_SHARE * total
        whiten = _whitening(total)
        lagged = whiten @ residual[1:].T @ residual[:-1] @ whiten
        pairs = max(np.sum(self.seen[1:] & self.seen[:-1]), 1)
        shares, axes = np.linalg.eigh((lagged + lagged.T) / (2 * expected * pairs))
        root = total @ whiten @ axes
        return root * np.clip(shares, LEAST_ACTIVITY_SHARE, MOST_ACTIVITY_SHARE) @ root.T

    def start(self, labels: Labels) -> Parameters:
        """The parameters that these labels of the chosen runs' frames suggest."""
        problem, K = self.problem, self.problem.n_states
        members = np.eye(K)[labels]
        design = self._respond(members) * self.seen[:, None]
        means = np.linalg.solve(design.T @ design + np.eye(K), design.T @ self.y)
        residual = self.y - design @ means
        total = residual.T @ residual / self.seen.sum()
        units = self.scale * problem.std
        floor = problem.floor(total * np.outer(units, units)) / self.seen.sum()
        shared = self._activity_share(residual)
        noise = (total - shared) * np.outer(units, units) + floor
        covs = self._by_state(shared, labels) * np.outer(units, units) + floor

        counts = prior_counts(K) + members[:-1].T @ members[1:]
        regression = problem.regression
        return Parameters(
            (means * units + self.mean_activity * problem.std) @ problem.unmix.T,
            problem.unmix @ covs @ problem.unmix.T,
            shifted(problem.response, self.delay),
            np.diag(np.diag(noise)) if problem.diagonal_noise else noise,
            np.log(counts),
            None if regression is None else np.zeros((len(regression.mean), K, K)),
            np.full(K, 1 / K),
            self.baseline * problem.std,
            None if regression is None else regression.typical,
            None,
        )

    def _by_state(self, shared: FloatArray, labels: Labels) -> Any:
        """`shared`, reshaped for each state as its deconvolved frames differ from the rest."""
        K, D = self.problem.n_states, len(shared)
        sizes = np.bincount(labels, minlength=K)
        gaps = self.activity - _group_means(self.activity, labels)
        gaps = gaps @ _whitening(gaps.T @ gaps / len(gaps))
        values, axes = np.linalg.eigh(shared)
        root = axes * np.sqrt(np.maximum(values, 0)) @ axes.T
        own = np.array([gaps[labels == k].T @ gaps[labels == k] for k in range(K)])
        return (
            root
            @ ((own + SHARED_FRAMES * D * np.eye(D)) / (sizes + SHARED_FRAMES * D)[:, None, None])
            @ root
        )
