"""What a fit knows before it starts: the data's scales, the response and the priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._integers import integer
from gaussprop.switching._arguments import Run, observed, real_number
from gaussprop.switching._preparation import FLAT
from gaussprop.switching._series import as_matrices
from gaussprop.switching._transitions import StimulusRegression

COVARIANCES = ("auto", "full", "diag", "tied")
# A start needs no more frames than this.
MOST_FRAMES = 20_000
# Enough for the drifts of fMRI, at any usual time between frames.
NOISE_ORDER = 6
# With fewer frames than this for each entry, separate covariances tend to fit the runs' quirks.
AMPLE_FRAMES = 5
# The level of the test for a baseline. It is strict, as the test is repeated at every iteration.
BASELINE_SIGNIFICANCE = 1e-4
# Within these standard deviations, products of two variances stay in double precision.
LEAST_STD, MOST_STD = 1e-120, 1e120
# A run shows the response's rise if this share of it is still to come at an observed frame.
VISIBLE_RISE = 0.4
# Otherwise its remains must explain this share of a feature's variance, and this many frames' more.
CLEAR_SHARE, CLEAR_FRAMES = 0.05, 20
# A covariance's floor: this many frames at its first estimate, and a diagonal of at least this
# share of its variances and of the data's.
FLOOR_FRAMES, LEAST_FLOOR = 0.05, 1e-6


def baseline_threshold(n_features: int) -> float:
    """The chi-square statistic above which a baseline is taken to differ from zero."""
    from scipy.special import chdtri

    return float(chdtri(n_features, BASELINE_SIGNIFICANCE))


class Problem:
    """Checks the arguments of `fit_switching`. Every prior scales with each feature's units."""

    def __init__(
        self,
        runs: Sequence[Run],
        n_states: int,
        response: ArrayLike,
        covariance: str = "auto",
        learn_response: bool | str = False,
        shrinkage: float | None = None,
        noise_order: int | None = None,
        n_restarts: int = 1,
    ) -> None:
        self.runs, self.n_states = runs, integer(n_states, "n_states", 1)
        if covariance not in COVARIANCES:
            raise ValueError(f"covariance must be one of {list(COVARIANCES)}, got {covariance!r}")
        self.covariance = covariance
        self.shrinkage = None if shrinkage is None else real_number(shrinkage, "shrinkage")
        if self.shrinkage is not None and not 0 < self.shrinkage < np.inf:
            raise ValueError(f"shrinkage must be positive and finite, got {shrinkage}")
        response = real_array(response, "response")
        self._require_room(len(np.atleast_1d(response)), bool(learn_response), n_restarts)
        self._measure()
        entries = self.n_states * self.n_features * (self.n_features + 1) / 2
        if covariance == "auto" and self.n_frames >= AMPLE_FRAMES * entries:
            self.covariance = "full"
        self._read_response(response, learn_response)
        # With one lag nothing tells noise from activity, so "diag" must hold for their sum.
        self.diagonal_noise = self.learning == "per_feature" or (
            covariance == "diag" and len(response) == 1
        )
        self._choose_noise_order(noise_order)
        self.baseline_is_identified = self._baseline_is_identified()
        stimuli = [stimulus for _, stimulus in runs if stimulus is not None]
        self.regression = StimulusRegression(stimuli) if stimuli else None

    def _require_room(self, L: int, learning: bool, n_restarts: int) -> None:
        """For the restarts' parameters, statistics and labels, and what the starts compute with."""
        lengths, D = [len(y) for y, _ in self.runs], self.runs[0][0].shape[1]
        T, K = sum(lengths), min(self.n_states, _core.switching.MOST_STATES)
        statistics = (K + 1) * D * D + K * K + L * L * (1 + D * learning)
        restarts = n_restarts * ((len(lengths) + 5) * statistics + 6 * T)
        starts = min(T, 2 * MOST_FRAMES + max(lengths)) * (12 * D + 3 * K + 400)
        way_out = "use fewer features, states or restarts, or shorter runs"
        _core.require_memory(8.0 * (restarts + starts + 3 * D * (T + L * D)), "the fit", way_out)

    def _measure(self) -> None:
        frames = np.concatenate([y[observed(y)] for y, _ in self.runs])
        self.n_frames, self.n_features = frames.shape
        if self.n_frames < 2:
            raise ValueError(
                f"runs must have at least 2 frames that are not missing, got {self.n_frames}"
            )
        if self.n_states > min(self.n_frames, most := _core.switching.MOST_STATES):
            raise ValueError(
                f"n_states must be at most {most} and the {self.n_frames} observed frames, "
                f"got {self.n_states}"
            )
        self.mean = frames.mean(axis=0)
        flat = np.ptp(frames, axis=0) <= FLAT * np.abs(self.mean)
        if flat.any():
            raise ValueError(
                f"feature {flat.argmax()} of runs is constant: remove it, or use a preparation"
            )
        with np.errstate(all="ignore"):
            self.std = frames.std(axis=0)
        if not np.all((self.std > LEAST_STD) & (self.std < MOST_STD)):
            raise ValueError("runs are too large or small for their variances in double precision")

    def _read_response(self, given: FloatArray, learn: bool | str) -> None:
        D = self.n_features
        # The core's rules for a response.
        _core.switching.Model([np.zeros((1, D)), [np.eye(D)], given, np.eye(D), [[0]], *[None] * 5])
        names: dict[Any, str] = {False: "none", True: "per_feature"}
        if learn not in (False, True, "shared", "per_feature"):
            raise ValueError(
                f"learn_response must be False, 'shared' or 'per_feature', got {learn!r}"
            )
        self.learning = names.get(learn, str(learn))
        if given.ndim > {"none": 3, "per_feature": 2, "shared": 1}[self.learning]:
            raise ValueError(
                f"learn_response={learn!r} cannot start from a response of shape {given.shape}"
            )
        if self.learning == "per_feature":
            given = np.broadcast_to(given.reshape(len(given), -1), (len(given), D)).copy()
            if not given.any(axis=0).all():
                raise ValueError("learn_response needs a response that is not zero for any feature")
        self.response = given

        # The response is close to `kernel`, of unit norm, times the matrix that `unmix` inverts.
        matrices = as_matrices(given, D) * self.std / self.std[:, None]
        flat = matrices.reshape(len(given), -1)
        kernel = np.linalg.eigh(flat @ flat.T)[1][:, -1]
        self.kernel = kernel * np.sign(kernel[np.abs(kernel).argmax()])
        unmix = np.linalg.pinv(np.tensordot(self.kernel, matrices, 1))
        self.unmix = self.std[:, None] * unmix / self.std
        self.mix = np.linalg.pinv(self.unmix)
        # About 1 frame, or 2 s, for the canonical response at a TR of 2 s.
        self.smoothness = np.abs(self.kernel).sum() ** 2 / 4

    def _choose_noise_order(self, order: int | None) -> None:
        if order is None:
            order = NOISE_ORDER if len(self.response) > 1 else 0
        if integer(order, "noise_order", 0) > (most := _core.switching.MOST_NOISE_ORDER):
            raise ValueError(f"noise_order must be from 0 to {most}, got {order}")
        self.noise_order = min(int(order), max(len(y) for y, _ in self.runs) - 1)

    def _baseline_is_identified(self) -> bool:
        """Whether the response's rise, as runs begin, tells a baseline from a level of activity.

        If that is censored, its small remains would be fitted to whatever else happens early on,
        unless they are so strong as to leave no doubt.
        """
        rise = np.cumsum(self.kernel)
        rise = (rise - rise[-1]) / np.abs(rise).max()
        early = np.concatenate([y[: len(rise)] for y, _ in self.runs])
        left = np.concatenate([rise[: len(y)] for y, _ in self.runs])[observed(early)]
        if np.abs(left).max(initial=0) > VISIBLE_RISE:
            return True
        projection = left @ ((early[observed(early)] - self.mean) / self.std)
        return bool(
            np.max(projection**2) > (left @ left) * (CLEAR_SHARE * self.n_frames + CLEAR_FRAMES)
        )

    def floor(self, cov: FloatArray, *, of_activity: bool = False) -> Any:
        """A scatter matrix that keeps an estimate of `cov`'s size from collapsing.

        It is negligible unless there are few frames for each feature.
        """
        D = self.n_features
        scarcity = min(1.0, D / self.n_frames) ** 2
        units = self.unmix**2 @ self.std**2 if of_activity else self.std**2
        variances = np.diag(cov) + LEAST_FLOOR * units
        return FLOOR_FRAMES * cov + np.diag(D * max(scarcity, LEAST_FLOOR) * variances)
