"""What a fit knows before it starts: its checked arguments, and what was done to its runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._integers import integer
from gaussprop.switching._arguments import Run, observed, present, real_number
from gaussprop.switching._baseline import first_frames, follow_rise
from gaussprop.switching._cleaning import is_raw
from gaussprop.switching._deconvolution import Recording
from gaussprop.switching._hmm import Indices
from gaussprop.switching._nuisance import Nuisance, find_band, long_runs, polynomial_ratios
from gaussprop.switching._preparation import FLAT
from gaussprop.switching._results import Parameters
from gaussprop.switching._series import Kernel, expected_frames, is_slow
from gaussprop.switching._spectra import N_BINS
from gaussprop.switching._transitions import StimulusRegression

COVARIANCES = ("auto", "full", "diag", "tied")
LEARNING: dict[Any, str] = {
    "auto": "delay",
    False: "given",
    True: "per_feature",
    "shared": "shared",
    "per_feature": "per_feature",
}
# Enough for the drifts of fMRI, at any usual time between frames.
NOISE_ORDER = 6
# Within these standard deviations, products of two variances stay in double precision.
LEAST_STD, MOST_STD = 1e-120, 1e120
# The first guess of the noise's share of each feature's variance, and the least that it may be.
NOISE_SHARE, LEAST_NOISE_SHARE = 0.2, 1e-6
# Regions correlate by more than this, as a root mean square.
LEAST_CORRELATION = 0.08
# A mixture of features is empty if what is left out takes all but this share of its variance.
# The noise then has at least this share of the variance that remains in each feature.
EMPTY_SHARE, EMPTY_FLOOR = 1e-3, 0.1
# Chance alone empties a mixture, unless a run has this many frames for each feature and regressor.
SPARE_FRAMES = 1.5


def require_room(lengths: Sequence[int], D: int, n_states: int, n_restarts: int) -> None:
    """Refuses a fit that the free memory cannot hold."""
    T, K = sum(lengths), min(n_states, _core.switching.MOST_STATES)
    statistics = 24 * N_BINS * (D + K) ** 2 + (12 + n_restarts) * K * D * D
    frames = T * (5 * D + (4 + n_restarts) * K) + max(lengths) * (24 * D + 100 * K)
    way_out = "use fewer features, states or restarts, or shorter runs"
    _core.require_memory(8.0 * (statistics + frames), "the fit", way_out)


def one_state(runs: Sequence[FloatArray], response: FloatArray) -> Parameters:
    """A first guess at a model of one state. Refuses runs that cannot be fitted."""
    D = runs[0].shape[1]
    frames = np.concatenate([y[observed(y)] for y in runs])
    if len(frames) < 2:
        raise ValueError(
            f"runs must have at least 2 frames that are not missing, got {len(frames)}"
        )
    if (never := np.isnan(frames).all(axis=0)).any():
        raise ValueError(f"feature {never.argmax()} is missing from every run: remove it")
    mean = np.nanmean(frames, axis=0)
    if (flat := np.nanmax(frames, 0) - np.nanmin(frames, 0) <= FLAT * np.abs(mean)).any():
        raise ValueError(
            f"feature {flat.argmax()} of runs is constant: remove it, or use a preparation"
        )
    with np.errstate(all="ignore"):
        std = np.nanstd(frames, axis=0)
    if not np.all((std > LEAST_STD) & (std < MOST_STD)):
        raise ValueError("runs are too large or small for their variances in double precision")

    unmix = std[:, None] * np.linalg.pinv(Kernel(response, D).mix * std / std[:, None]) / std
    guess = Parameters(
        np.zeros((1, D)), np.zeros((1, D, D)), response, np.diag(std**2), np.zeros((1, 1)),
        None, np.ones(1), mean, None, None,
    )  # fmt: skip
    # The rise of a high activity can be most of the variance, and shifts the mean.
    for _ in range(4):
        sums = sum(first_frames(y, len(response)) for y in centred(runs, guess))
        if (risen := follow_rise(guess, np.asarray(sums), if_clear=True)) is guess:
            break
        gaps = np.concatenate(centred(runs, risen))
        guess = risen._replace(baseline=risen.baseline + np.nanmean(gaps, axis=0))
        std = np.nanstd(gaps, axis=0)
    covs = (1 - NOISE_SHARE) * unmix * std**2 @ unmix.T
    return guess._replace(covs=covs[None], noise_cov=np.diag(NOISE_SHARE * std**2))


def centred(runs: Sequence[FloatArray], model: Parameters) -> list[FloatArray]:
    """The runs less what a model of one state expects."""
    return [y - expected_frames(model, np.ones((len(y), 1))) for y in runs]


def _are_correlated(runs: Sequence[FloatArray]) -> bool:
    """Whether the features share signals, as regions do and principal components do not."""
    frames = np.concatenate(runs)
    frames = np.nan_to_num(frames - np.nanmean(frames, axis=0))
    frames /= np.linalg.norm(frames, axis=0)
    D = frames.shape[1]
    return bool(D > 1 and np.sum((frames.T @ frames) ** 2) - D > D * (D - 1) * LEAST_CORRELATION**2)


def _has_empty_direction(run: Recording) -> bool:
    """Whether the confounds hold a mixture of the features, as the mean of the parcels is."""
    seen = observed(run.y)
    frames, basis = run.y[seen][:, present(run.y)], run.basis[seen]
    if len(frames) < SPARE_FRAMES * (frames.shape[1] + basis.shape[1]) or not basis.size:
        return False
    axes = np.linalg.qr(frames - frames.mean(axis=0))[0]
    return bool(1 - np.linalg.norm(basis.T @ axes, 2) ** 2 < EMPTY_SHARE)


class Problem:
    """The runs of a fit, and its checked options. Every prior scales with each feature's units.

    `with_spikes` are the runs before their spikes were left out, or empty if they had none.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        n_states: int,
        response: FloatArray,
        *,
        with_spikes: Sequence[FloatArray],
        labels: Sequence[Indices],
        confounds: Sequence[FloatArray],
        fixed: dict[str, Any],
        means_are_states: bool,
        features_are_regions: bool,
        covariance: str,
        learn_response: bool | str,
        shrinkage: float | None,
        noise_order: int | None,
    ) -> None:
        frames = [y for y, _ in runs]
        self.n_states, self.fixed, self.n_features = n_states, fixed, frames[0].shape[1]
        self.n_frames = sum(int(observed(y).sum()) for y in frames)
        if n_states > min(self.n_frames, most := _core.switching.MOST_STATES):
            raise ValueError(
                f"n_states must be at most {most} and the {self.n_frames} observed frames, "
                f"got {n_states}"
            )
        if covariance not in COVARIANCES:
            raise ValueError(f"covariance must be one of {list(COVARIANCES)}, got {covariance!r}")
        self.covariance, self.has_labels = covariance, any(map(len, labels))
        self.shrinkage = None if shrinkage is None else real_number(shrinkage, "shrinkage")
        if self.shrinkage is not None and not 0 < self.shrinkage < np.inf:
            raise ValueError(f"shrinkage must be positive and finite, got {shrinkage}")
        self.kernel = Kernel(response, self.n_features)
        self._read_response(response, learn_response)
        guess = one_state(frames, self.response)
        # A mixture of regions has no one delay.
        self.finds_delays = self.learning == "per_feature" or (
            self.learning == "delay" and features_are_regions and _are_correlated(frames)
        )
        self._choose_noise_order(noise_order, max(map(len, frames)))
        # Without a slow response this is a plain hidden Markov model of the runs as given.
        as_given = means_are_states or not is_slow(self.response)
        found = Nuisance() if as_given else self._find_nuisance(frames, with_spikes, guess)
        self.nuisance = found._replace(confounds=any(matrix.size for matrix in confounds))
        self.runs = [
            Recording(y, stimulus, self.nuisance.basis(observed(y), matrix), own)
            for (y, stimulus), matrix, own in zip(runs, confounds, labels, strict=True)
        ]
        if sum(run.basis.shape[1] for run in self.runs) > self.n_frames - 2:
            raise ValueError("the confounds and drifts explain every frame: use fewer confounds")

        # Only a spectrum tells noise from activity, so with one lag the activity takes it all.
        self.has_noise = bool(np.count_nonzero(self.kernel.energy) > 1 or self.noise_order)
        is_diagonal = self.learning == "per_feature" or (covariance, len(response)) == ("diag", 1)
        self.noise_form = "diag" if is_diagonal else "full"
        scarcity = min(1.0, self.n_features / self.n_frames) ** 2
        self.noise_floor = guess.noise_cov * max(scarcity / 10, LEAST_NOISE_SHARE)
        if self.nuisance.confounds and any(map(_has_empty_direction, self.runs)):
            # Each run's scaling turns that direction, so states would tell runs apart by it.
            left = [
                y - run.basis @ (run.basis.T @ np.nan_to_num(y))
                for y, run in zip(centred(frames, guess), self.runs, strict=True)
            ]
            floor = EMPTY_FLOOR * np.diag(np.nanvar(np.concatenate(left), axis=0))
            self.noise_floor = np.maximum(self.noise_floor, floor)
        if self.nuisance.is_low_passed:
            # The frequencies that show the noise are gone, so at most its size is fitted.
            self.noise_form, self.noise_floor = "scaled", guess.noise_cov / 2
        if not self.has_noise:
            guess = guess._replace(noise_cov=self.noise_floor)
        stimuli = [stimulus for _, stimulus in runs if stimulus is not None]
        self.regression = StimulusRegression(stimuli) if stimuli else None
        if self.regression is not None:
            weights = np.zeros((len(self.regression.mean), 1, 1))
            guess = guess._replace(
                stimulus_weights=weights, typical_stimuli=self.regression.typical
            )
        self.guess = guess

    def _read_response(self, given: FloatArray, learn: bool | str) -> None:
        if not isinstance(learn, bool | np.bool_ | str) or learn not in LEARNING:
            raise ValueError(
                f"learn_response must be 'auto', False, 'shared' or 'per_feature', got {learn!r}"
            )
        self.learning = LEARNING[learn]
        if given.ndim > {"per_feature": 2, "shared": 1}.get(self.learning, 3):
            raise ValueError(
                f"learn_response={learn!r} cannot start from a response of shape {given.shape}"
            )
        may_delay = given.ndim == 1 and is_slow(given)
        if "response" in self.fixed or (self.learning == "delay" and not may_delay):
            self.learning = "given"
        if self.learning == "per_feature":
            given = given.reshape(len(given), -1) * np.ones(self.n_features)
            if not given.any(axis=0).all():
                raise ValueError("learn_response needs a response that is not zero for any feature")
        self.response = given

    def _choose_noise_order(self, order: int | None, longest: int) -> None:
        if order is None:
            order = NOISE_ORDER if len(self.response) > 1 else 0
        if integer(order, "noise_order", 0) > (most := _core.switching.MOST_NOISE_ORDER):
            raise ValueError(f"noise_order must be from 0 to {most}, got {order}")
        self.noise_order = min(int(order), longest - 1)

    def _find_nuisance(
        self, runs: Sequence[FloatArray], with_spikes: Sequence[FloatArray], guess: Parameters
    ) -> Nuisance:
        """What was done to the runs shows with their spikes, if it was done with them in."""
        long = long_runs(runs)
        # One raw run cannot show that the next has another baseline and drift, but it will.
        is_lone = len(long) == 1 and is_raw(long[0][observed(long[0])])
        runs = centred(runs, guess)
        means, slopes = (ratio != 1 for ratio in polynomial_ratios(runs))
        band = find_band(runs, self.kernel.power)
        if with_spikes:
            mean = np.nanmean(np.concatenate(with_spikes), axis=0)
            whole = [y - mean for y in with_spikes]
            no_means, no_slopes = (ratio < 1 for ratio in polynomial_ratios(whole))
            means, slopes = means or no_means, slopes or no_slopes
            low = max(band[0], find_band(whole, self.kernel.power)[0])
            band = (low, band[1]) if 2 * low < band[1] else band
        return Nuisance(band, 1 if slopes or is_lone else 0 if means or band[0] else -1)
