"""The switching model."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, overload

from numpy.typing import ArrayLike, NDArray

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._storage import Storable
from gaussprop._warnings import ConvergenceWarning
from gaussprop.switching._arguments import is_list_of_runs, pair_runs, real_number, whole_number
from gaussprop.switching._results import Posterior, Simulation

Method = Literal["auto", "mean_field"]


class SwitchingModel(Storable, kind="switching_model"):
    """K hidden states that set the activity of D features, seen through a response of L lags.

    ::

        p(x_t=j | x_{t-1}=i) = softmax_j(transition_logits_ij + stimulus_t @ stimulus_weights_ij)
        z_t | x_t = k  ~  N(means_k, covs_k), and z is zero before a run's first frame
        y_t = sum_l response_l z_{t-l} + N(0, noise_cov)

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
    """

    def __init__(
        self,
        means: ArrayLike,
        covs: ArrayLike,
        response: ArrayLike,
        noise_cov: ArrayLike,
        transition_logits: ArrayLike,
        stimulus_weights: ArrayLike | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        self._core = _core.switching.Model(
            means, covs, response, noise_cov, transition_logits, stimulus_weights, initial
        )
        self._parameters = self._core.parameters()

    @property
    def means(self) -> FloatArray:
        """(K, D): each state's mean activity."""
        return self._parameters[0]

    @property
    def covs(self) -> FloatArray:
        """(K, D, D): the covariance of each state's activity."""
        return self._parameters[1]

    @property
    def response(self) -> FloatArray:
        """(L,), (L, D) or (L, D, D), as it was given."""
        return self._parameters[2]

    @property
    def noise_cov(self) -> FloatArray:
        """(D, D): the covariance of the noise in the observations."""
        return self._parameters[3]

    @property
    def transition_logits(self) -> FloatArray:
        """(K, K): the logits without a stimulus, from the row's state to the column's."""
        return self._parameters[4]

    @property
    def stimulus_weights(self) -> FloatArray | None:
        """(S, K, K): what each stimulus adds to the logits, or None."""
        return self._parameters[5]

    @property
    def initial(self) -> FloatArray:
        """(K,): the probabilities of a run's first state."""
        return self._parameters[6]

    @overload
    def infer(
        self,
        y: Sequence[NDArray[Any]],
        stimulus: Sequence[ArrayLike] | None = None,
        *,
        method: Method = ...,
        max_iter: int = ...,
        tol: float = ...,
    ) -> list[Posterior]: ...

    @overload
    def infer(
        self,
        y: ArrayLike,
        stimulus: ArrayLike | None = None,
        *,
        method: Method = ...,
        max_iter: int = ...,
        tol: float = ...,
    ) -> Posterior: ...

    def infer(
        self,
        y: Any,
        stimulus: Any = None,
        *,
        method: Method = "auto",
        max_iter: int = _core.switching.MAX_ITER,
        tol: float = _core.switching.TOL,
    ) -> Posterior | list[Posterior]:
        """The posterior of the states and activity, for one run or for each in a list.

        Args:
            y: (T, D), or a list of such runs, of any lengths.
            stimulus: (T, S), or a list with one for each run, exactly when the model has
                `stimulus_weights`. Row t drives the transition into frame t.
            method: "mean_field" is coordinate ascent on the product over frames of
                q(x_t) q(z_t | x_t). Its probabilities are overconfident. "auto" is mean field.
            max_iter: The most sweeps over a run. Reaching it gives a `ConvergenceWarning`.
            tol: A run has converged when a sweep moves every probability, and the activity in
                units of its prior standard deviation, by less than this.
        """
        methods = _core.switching.Method.__members__
        if not isinstance(method, str) or method not in methods:
            raise ValueError(f"method must be one of {list(methods)}, got {method!r}")
        settings = _core.switching.Settings(
            methods[method], whole_number(max_iter, "max_iter"), real_number(tol, "tol")
        )
        several = is_list_of_runs(y)
        if several:
            results = self._core.infer_runs(pair_runs(y, stimulus), settings)
        else:
            results = [self._core.infer(y, stimulus, settings)]
        posteriors = [Posterior(*result) for result in results]
        if unfinished := [i for i, posterior in enumerate(posteriors) if not posterior.converged]:
            where = f" on runs {unfinished}" if several else ""
            message = (
                f"inference did not converge{where} in {max_iter} sweeps: raise max_iter or tol"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return posteriors if several else posteriors[0]

    def simulate(
        self, n_frames: int, stimulus: ArrayLike | None = None, *, seed: int = 0
    ) -> Simulation:
        """Draw one run. `stimulus` is (n_frames, S), as for `infer`."""
        return Simulation(
            *self._core.simulate(
                whole_number(n_frames, "n_frames"), stimulus, whole_number(seed, "seed")
            )
        )

    def _to_record(self) -> "_core.Record":
        return self._core.to_record()

    def _restore(self, record: "_core.Record") -> None:
        self._core = _core.switching.Model.from_record(record)
        self._parameters = self._core.parameters()

    def __repr__(self) -> str:
        states, features = self.means.shape
        stimuli = 0 if self.stimulus_weights is None else len(self.stimulus_weights)
        return f"SwitchingModel({states=}, {features=}, lags={len(self.response)}, {stimuli=})"
