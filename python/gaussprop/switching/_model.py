"""The switching model."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._integers import integer
from gaussprop._names import Names, by_name, column_names, symmetric_by_name
from gaussprop._storage import Storable, restore
from gaussprop._warnings import ConvergenceWarning
from gaussprop.switching._arguments import (
    counted_names,
    is_list_of_runs,
    last_length,
    one_posterior,
    pair_runs,
    read_response,
    stimulus_by_name,
)
from gaussprop.switching._inference import SCORING, Inference, Settings
from gaussprop.switching._nuisance import Nuisance, checked_nuisance
from gaussprop.switching._preparation import Preparation, checked_preparation
from gaussprop.switching._results import FitRecord, Parameters, Posterior, Simulation
from gaussprop.switching._series import sustained_means
from gaussprop.switching._stream import Stream
from gaussprop.switching._transitions import estimate_stimulus

Method = Literal["auto", "mean_field", "deconvolution"]

RESPONSE_ORIGINS: dict[Any, str] = {
    "given": ", as given",
    "delay": ", with its delay estimated",
    "shared": ", with its shape estimated",
    "per_feature": ", with its shape estimated",
}


class SwitchingModel(Storable, kind="switching_model"):
    """K hidden states that set the activity of D features, seen through a response of L lags.

    ::

        p(x_t=j | x_{t-1}=i) = softmax_j(transition_logits_ij + stimulus_t @ stimulus_weights_ij)
        z_t | x_t = k  ~  N(means_k, covs_k), and z is zero before a run's first frame
        y_t = baseline + sum_l response_l z_{t-l} + e_t,  e_t ~ N(0, noise_cov)

    A model copies its arguments and never changes, so threads may share it.

    Args:
        means: (K, D).
        covs: (K, D, D), each positive semi-definite.
        response: (L,) for all features, (L, D) for each, or (L, D, D) where `response[l] @ z` mixes
            them.
        noise_cov: (D, D), positive definite.
        transition_logits: (K, K), from the row's state to the column's. `-inf` forbids one.
        stimulus_weights: (S, K, K), or None if no stimulus drives the transitions.
        initial: (K,), the probabilities of a run's first state. Uniform by default.
        baseline: (D,), added to every frame. Zero by default.
        typical_stimuli: (M, S). An unknown stimulus, NaN, is any of these rows.
        noise_autocorrelation: (p,), the correlation of e at lags 1 to p, which makes it
            autoregressive of that order. By default it is independent from frame to frame.
        preparation: Turns raw runs into the D features. A model that has one takes raw runs.
        nuisance: What to leave out of every run, as a fit finds it. A model that has one also
            leaves out spikes.
        feature_names: The names by which a run's columns are matched: those of the raw run, if
            there is a preparation. By default the columns of `means`, if that is a data frame.
        conditions: The S names by which a stimulus's columns are matched.
    """

    fit_record: FitRecord | None = None
    """How `fit_switching` reached this model. It is not saved in the model's file."""

    def __init__(
        self,
        means: ArrayLike,
        covs: ArrayLike,
        response: ArrayLike,
        noise_cov: ArrayLike,
        transition_logits: ArrayLike,
        stimulus_weights: ArrayLike | None = None,
        initial: ArrayLike | None = None,
        *,
        baseline: ArrayLike | None = None,
        typical_stimuli: ArrayLike | None = None,
        noise_autocorrelation: ArrayLike | None = None,
        preparation: Preparation | None = None,
        nuisance: Nuisance | None = None,
        feature_names: Sequence[str] | None = None,
        conditions: Sequence[str] | None = None,
    ) -> None:
        names = column_names(means, "means")
        if checked_preparation(preparation) is None and feature_names is None:
            feature_names = names or None
        elif preparation is None:
            names = counted_names(feature_names, last_length(means, "means"), "feature_names")
        if names:
            means, baseline = by_name(means, names, "means"), by_name(baseline, names, "baseline")
            covs = symmetric_by_name(covs, names, "covs")
            response = by_name(response, names, "response", names)
            noise_cov = symmetric_by_name(noise_cov, names, "noise_cov")
        if typical_stimuli is not None:
            if conditions is None:
                conditions = column_names(typical_stimuli, "typical_stimuli")
            typical_stimuli = by_name(typical_stimuli, tuple(conditions), "typical_stimuli")
        required = means, covs, read_response(response), noise_cov, transition_logits
        optional = stimulus_weights, initial, baseline, typical_stimuli, noise_autocorrelation
        self._adopt(
            _core.switching.Model(required + optional), preparation, feature_names, conditions
        )
        self._nuisance = checked_nuisance(nuisance)

    def _adopt(
        self,
        core: "_core.switching.Model",
        preparation: Preparation | None,
        feature_names: Sequence[str] | None,
        conditions: Sequence[str] | None,
    ) -> None:
        self._core, self._preparation = core, checked_preparation(preparation)
        self._parameters = Parameters(*core.parameters())
        if preparation is not None and preparation.n_features != len(self.baseline):
            raise ValueError(
                f"preparation gives {preparation.n_features} features, "
                f"but means has {len(self.baseline)}"
            )
        width = len(self.baseline if preparation is None else preparation.scales)
        voxel_names = () if preparation is None else preparation.voxel_names
        self._feature_names = counted_names(feature_names, width, "feature_names") or voxel_names
        if voxel_names and voxel_names != self._feature_names:
            raise ValueError("feature_names must be the preparation's voxel_names, or be left out")
        stimuli = 0 if self.stimulus_weights is None else len(self.stimulus_weights)
        self._conditions = counted_names(conditions, stimuli, "conditions")

    @property
    def feature_names(self) -> Names:
        """The names of a run's columns, raw if there is a preparation. Empty if they have none."""
        return self._feature_names

    @property
    def conditions(self) -> Names:
        """The names of a stimulus's S columns. Empty if they have none."""
        return self._conditions

    @property
    def means(self) -> FloatArray:
        """(K, D): each state's mean activity."""
        return self._parameters.means

    @property
    def frame_means(self) -> FloatArray:
        """(K, D): the mean of a frame after a long stay in each state, with the baseline."""
        return sustained_means(self._parameters)

    @property
    def covs(self) -> FloatArray:
        """(K, D, D): the covariance of each state's activity."""
        return self._parameters.covs

    @property
    def response(self) -> FloatArray:
        """(L,), (L, D) or (L, D, D), as it was given."""
        return self._parameters.response

    @property
    def noise_cov(self) -> FloatArray:
        """(D, D): the covariance of the noise in the observations."""
        return self._parameters.noise_cov

    @property
    def noise_autocorrelation(self) -> FloatArray | None:
        """(p,): the noise's correlation at lags 1 to p, or None if it has none."""
        return self._parameters.noise_autocorrelation

    @property
    def transition_logits(self) -> FloatArray:
        """(K, K): the logits without a stimulus, from the row's state to the column's."""
        return self._parameters.transition_logits

    @property
    def stimulus_weights(self) -> FloatArray | None:
        """(S, K, K): what each stimulus adds to the logits, or None."""
        return self._parameters.stimulus_weights

    @property
    def initial(self) -> FloatArray:
        """(K,): the probabilities of a run's first state."""
        return self._parameters.initial

    @property
    def baseline(self) -> FloatArray:
        """(D,): what each frame holds besides the response and noise."""
        return self._parameters.baseline

    @property
    def typical_stimuli(self) -> FloatArray | None:
        """(M, S): the equally likely values of an unknown stimulus, or None."""
        return self._parameters.typical_stimuli

    @property
    def preparation(self) -> Preparation | None:
        """What turns raw runs into features, or None."""
        return self._preparation

    @property
    def nuisance(self) -> Nuisance | None:
        """What is left out of every run, or None if runs are taken as they are."""
        return self._nuisance

    @overload
    def infer(
        self,
        y: Sequence[NDArray[Any]],
        stimulus: Sequence[ArrayLike] | None = None,
        *,
        confounds: Any = None,
        method: Method = ...,
        max_iter: int = ...,
        tol: float | None = ...,
        seed: int = ...,
    ) -> list[Posterior]: ...

    @overload
    def infer(
        self,
        y: ArrayLike,
        stimulus: ArrayLike | None = None,
        *,
        confounds: Any = None,
        method: Method = ...,
        max_iter: int = ...,
        tol: float | None = ...,
        seed: int = ...,
    ) -> Posterior: ...

    def infer(
        self,
        y: Any,
        stimulus: Any = None,
        *,
        confounds: Any = None,
        method: Method = "auto",
        max_iter: int = _core.switching.MAX_ITER,
        tol: float | None = None,
        seed: int = 0,
    ) -> Posterior | list[Posterior]:
        """The posterior of the states and activity, for one run or for each in a list.

        Args:
            y: (T, D), or a list of such runs, of any lengths. A missing frame is NaN throughout,
                and so is a feature that a run lacks.
                Named columns are matched with `feature_names`, and a stimulus's with `conditions`.
            stimulus: (T, S), or a list with one for each run, exactly when the model has
                `stimulus_weights`. Row t drives the transition into frame t. NaN is unknown.
            confounds: As for `fit_switching`. A model that was fitted with them needs them.
            method: "auto" samples the exact posterior, or computes it for a hidden Markov model.
                If frequencies, drifts or confounds are left out, it is "deconvolution" instead,
                unless visits are brief. So it is for a fitted model with a slow response, if its
                noise is correlated in time or its states hardly differ in their means.
                "mean_field" is coordinate ascent on the product over frames of q(x_t) q(z_t | x_t).
                It is far quicker, but overconfident, and ignores the noise's autocorrelation.
                "deconvolution" is the fit's own quick approximation, for states that last.
            max_iter: The most sweeps over a run. Reaching it gives a `ConvergenceWarning`.
            tol: For "auto", the standard error of the probabilities, as a root mean square over
                frames: by default 0.01. For "mean_field", the most that a sweep may move a
                probability, or the activity in units of its prior spread: by default 1e-6. For
                "deconvolution", the root mean square of a sweep's moves: by default 0.002.
            seed: Fixes the sampler's draws.
        """
        settings = Settings.checked(method, max_iter, tol, seed)
        several = is_list_of_runs(y)
        posteriors = self._inference(y, stimulus, confounds).posteriors(settings)
        if unfinished := [i for i, posterior in enumerate(posteriors) if not posterior.converged]:
            where = f" on runs {unfinished}" if several else ""
            message = (
                f"inference did not converge{where} in {max_iter} sweeps: raise max_iter or tol"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return posteriors if several else posteriors[0]

    def score(
        self,
        y: Any,
        stimulus: Any = None,
        *,
        confounds: Any = None,
        method: Literal["auto", "deconvolution"] = "auto",
        seed: int = 0,
    ) -> float:
        """The log likelihood of a run's features, or the sum over a list of runs.

        On runs that no model was fitted to, it compares models that have the same `nuisance`.
        With "auto" it is exact for a hidden Markov model, and otherwise an estimate, whose spread
        over seeds shows its error. "deconvolution" is a quick approximation with no draws. It is
        also what "auto" uses for runs that have frequencies, drifts or confounds left out.
        """
        if method == "mean_field":  # type: ignore[comparison-overlap]
            raise ValueError("method must be 'auto' or 'deconvolution' to score, got 'mean_field'")
        settings = Settings.checked(method, *SCORING, seed)
        return self._inference(y, stimulus, confounds).score(settings)

    def clean(self, y: Any, stimulus: Any = None, *, confounds: Any = None) -> Any:
        """A run's features (T, D) as the model reads them, or a list for a list of runs.

        The run's own baseline and drift, and what its confounds explain, are replaced by what its
        states lead one to expect. Spikes are NaN.
        """
        runs = self._inference(y, stimulus, confounds).cleaned()
        return runs if is_list_of_runs(y) else runs[0]

    def estimate_stimulus(self, posterior: Posterior, stimulus: ArrayLike) -> FloatArray:
        """One run's `stimulus`, with each NaN replaced by its expectation given `posterior`.

        The result's columns are in the model's order.
        """
        posterior = one_posterior(posterior)
        if self.typical_stimuli is None or posterior.pair_probs is None:
            raise ValueError(
                'this needs a model with typical_stimuli, and a posterior from method="auto"'
            )
        given = real_array(stimulus_by_name(stimulus, self.conditions), "stimulus")
        shape = len(posterior.state_probs), self.typical_stimuli.shape[1]
        if given.shape != shape:
            raise ValueError(f"stimulus must have shape {shape}, as for infer, got {given.shape}")
        return estimate_stimulus(self._parameters, posterior.pair_probs, given)

    def stream(self, *, lag: int | None = None, seed: int = 0) -> Stream:
        """Start a run that arrives frame by frame. The default `lag` is the response's peak."""
        delay = None if lag is None else integer(lag, "lag")
        core = _core.switching.Stream(self._core, delay, integer(seed, "seed", 0))
        return Stream(core, self.preparation, self.feature_names, self.conditions)

    def _inference(self, y: Any, stimulus: Any, confounds: Any) -> Inference:
        pairs = pair_runs(y, stimulus, self.feature_names, self.conditions)
        names = [f"y[{i}]" for i in range(len(pairs))] if is_list_of_runs(y) else ["y"]
        return Inference(self._core, self.preparation, self.nuisance, pairs, names, confounds)

    def simulate(
        self, n_frames: int, stimulus: ArrayLike | None = None, *, seed: int = 0
    ) -> Simulation:
        """Draw one run of features, never raw. `stimulus` is (n_frames, S), as for `infer`."""
        return Simulation(
            *self._core.simulate(
                integer(n_frames, "n_frames"),
                stimulus_by_name(stimulus, self.conditions),
                integer(seed, "seed", 0),
            )
        )

    def _activity_names(self) -> Names:
        """The names of the D features, which a preparation may have selected or mixed."""
        names, step = self.feature_names, self.preparation
        return names if step is None else step._feature_names(names)

    def _to_record(self) -> "_core.Record":
        record = self._core.to_record()
        record.set_texts("feature_names", list(self.feature_names))
        record.set_texts("conditions", list(self.conditions))
        if self.preparation is not None:
            record.set_part("preparation", self.preparation._to_record())
        if self.nuisance is not None:
            record.set_part("nuisance", _core.Record("switching_nuisance", self.nuisance._asdict()))
        return record

    def _restore(self, record: "_core.Record") -> None:
        prepared = "preparation:switching_preparation/components" in record
        preparation = restore(record.part("preparation")) if prepared else None
        names = record.texts("feature_names"), record.texts("conditions")
        self._adopt(_core.switching.Model.from_record(record), preparation, *names)
        self._nuisance = None
        if "nuisance:switching_nuisance/band" in record:
            part = record.part("nuisance")
            self._nuisance = checked_nuisance(Nuisance._make(part[n] for n in Nuisance._fields))

    def __repr__(self) -> str:
        states, features = self.means.shape
        stimuli = 0 if self.stimulus_weights is None else len(self.stimulus_weights)
        return f"SwitchingModel({states=}, {features=}, lags={len(self.response)}, {stimuli=})"

    def __str__(self) -> str:
        """The sizes, and what a fit chose."""
        K, record, covs = len(self.means), self.fit_record, self.covs
        tied = K > 1 and bool(np.all(covs == covs[0]))
        diagonal = np.array_equal(covs, covs * np.eye(covs.shape[1])) and covs.shape[1] > 1
        response = ["one for all features", "one for each feature", "mixes the features"]
        lines = {
            "covariances": "tied: states differ only in their means"
            if tied
            else f"{'diagonal' if diagonal else 'full'}, one for each state",
            "response": response[self.response.ndim - 1]
            + RESPONSE_ORIGINS.get(record and record.response, ""),
            "noise": "independent in time"
            if self.noise_autocorrelation is None
            else f"correlated in time, {self.noise_autocorrelation[0]:.2f} at lag 1",
            "preparation": self.preparation,
            "left out": self.nuisance,
            "spikes": record and record.spikes and f"{sum(map(len, record.spikes))} frames",
            "fit": record
            and f"{'converged' if record.converged else 'not converged'} after "
            f"{record.iterations[-1]} iterations, log likelihood {record.log_likelihoods[-1]:.1f}",
        }
        return "\n".join([repr(self), *(f"  {k:12} {v}" for k, v in lines.items() if v)])
