"""The switching model as a scikit-learn estimator, with hmmlearn's conventions."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gaussprop._arrays import FloatArray, real_array
from gaussprop._integers import integer
from gaussprop.switching._arguments import is_list_of_runs, matrix_of
from gaussprop.switching._fit import fit_switching
from gaussprop.switching._results import Posterior


def _split(array: ArrayLike | None, lengths: ArrayLike | None, name: str) -> Any:
    if array is None:
        return None
    if is_list_of_runs(array := matrix_of(array)):
        raise ValueError(f"{name} must stack the runs' frames in one matrix, got a list of runs")
    frames = real_array(array, name)
    if frames.ndim != 2:
        raise ValueError(f"{name} must have shape (n_samples, columns), got {frames.shape}")
    sizes = np.array([len(frames)] if lengths is None else lengths)
    whole = sizes.ndim == 1 and sizes.dtype.kind in "iu"
    if not (whole and np.all(sizes > 0) and sizes.sum() == len(frames)):
        raise ValueError(
            f"lengths must be positive integers that sum to the {len(frames)} rows of {name}, "
            f"got {lengths!r}"
        )
    return np.split(frames, np.cumsum(sizes)[:-1])


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


class SwitchingHMM(BaseEstimator):  # type: ignore[misc]
    """A Gaussian hidden Markov model whose states are seen through a response.

    `X` stacks the runs' frames, and `lengths` gives each run's number. The arguments are those of
    `fit_switching`, under hmmlearn's names. With the default response it is an ordinary HMM.

    Attributes:
        model_: The fitted `SwitchingModel`.
        means_, covars_, startprob_, transmat_: Its states, and its transitions without a stimulus.
    """

    def __init__(
        self,
        n_components: int = 1,
        response: ArrayLike = (1.0,),
        *,
        covariance_type: Literal["auto", "full", "diag", "tied"] = "auto",
        learn_response: bool | Literal["shared", "per_feature"] = False,
        noise_order: int | None = None,
        n_init: int = 9,
        n_iter: int = 1000,
        tol: float = 1e-3,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.response = response
        self.covariance_type = covariance_type
        self.learn_response = learn_response
        self.noise_order = noise_order
        self.n_init = n_init
        self.n_iter = n_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, stimulus: ArrayLike | None = None
    ) -> "SwitchingHMM":
        """Estimate the model."""
        self.model_ = model = fit_switching(
            _split(X, lengths, "X"),
            integer(self.n_components, "n_components", 1),
            self.response,
            stimulus=_split(stimulus, lengths, "stimulus"),
            seed=_seed(self.random_state),
            covariance=self.covariance_type,
            learn_response=self.learn_response,
            noise_order=self.noise_order,
            n_restarts=integer(self.n_init, "n_init", 1),
            max_iter=integer(self.n_iter, "n_iter", 1),
            tol=self.tol,
            n_jobs=self.n_jobs,
            progress=self.verbose,
        )
        self.means_, self.covars_, self.startprob_ = model.means, model.covs, model.initial
        self.transmat_ = softmax(model.transition_logits, axis=1)
        self.n_features_in_ = model.means.shape[1]
        return self

    def _runs(self, X: ArrayLike, lengths: Any, stimulus: Any) -> tuple[list[FloatArray], Any]:
        check_is_fitted(self)
        return _split(X, lengths, "X"), _split(stimulus, lengths, "stimulus")

    def _infer(self, X: ArrayLike, lengths: Any, stimulus: Any) -> list[Posterior]:
        runs, stimuli = self._runs(X, lengths, stimulus)
        posteriors: list[Posterior] = self.model_.infer(runs, stimuli)
        return posteriors

    def predict(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, stimulus: ArrayLike | None = None
    ) -> NDArray[np.intp]:
        """The most probable path of states, (n_samples,)."""
        return np.concatenate([run.path for run in self._infer(X, lengths, stimulus)])

    def predict_proba(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, stimulus: ArrayLike | None = None
    ) -> FloatArray:
        """Each state's probability at each frame, (n_samples, n_components)."""
        return np.concatenate([run.state_probs for run in self._infer(X, lengths, stimulus)])

    def score(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, stimulus: ArrayLike | None = None
    ) -> float:
        """The log likelihood of all of `X`."""
        runs, stimuli = self._runs(X, lengths, stimulus)
        return self.model_.score(runs, stimuli)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, stimulus: ArrayLike | None = None
    ) -> tuple[FloatArray, NDArray[np.intp]]:
        """Draw one run, and return its frames and states."""
        check_is_fitted(self)
        seed = _seed(self.random_state if random_state is None else random_state)
        run = self.model_.simulate(n_samples, stimulus, seed=seed)
        return run.y, run.states
