"""Fitting a switching model."""

import warnings
from contextlib import nullcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._integers import integer
from gaussprop._progress import QUIET_SECONDS
from gaussprop._warnings import ConvergenceWarning
from gaussprop.switching._arguments import Run, read_runs
from gaussprop.switching._levels import levelling
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._preparation import Preparation, checked_preparation
from gaussprop.switching._problem import Problem
from gaussprop.switching._search import Schedule, Search
from gaussprop.switching._workers import Threads, cluster

# Times the root of the number of values, this is well above the rough scores' error.
SCORING_NOISE = 0.5


def prepared_runs(
    runs: Any, stimulus: Any, preparation: Preparation | None, n_states: int
) -> tuple[list[Run], Preparation | None]:
    """The runs' features, and the preparation that gave them."""
    if (step := checked_preparation(preparation)) is None:
        pairs = read_runs(runs, stimulus)
        if (step := levelling([y for y, _ in pairs], integer(n_states, "n_states", 1))) is None:
            return pairs, None
    return read_runs(step.transform(runs), stimulus), step


def progress_bar(label: str, shown: bool, total: int | None = None) -> Any:
    """A bar that appears once the work has proved long."""
    from tqdm import tqdm

    return tqdm(desc=label, total=total, leave=False, delay=QUIET_SECONDS, disable=not shown)


def fit_switching(
    runs: Any,
    n_states: int,
    response: ArrayLike,
    *,
    stimulus: Any = None,
    seed: int = 0,
    covariance: Literal["auto", "full", "diag", "tied"] = "auto",
    learn_response: bool | Literal["shared", "per_feature"] = False,
    shrinkage: float | None = None,
    noise_order: int | None = None,
    preparation: Preparation | None = None,
    n_restarts: int = 9,
    max_iter: int = 1000,
    tol: float = 1e-3,
    n_jobs: int | None = None,
    progress: bool = True,
) -> SwitchingModel:
    """Fit a switching model by EM. The model's `fit_record` says how that went.

    Args:
        runs: (T, D), or a list of such runs, of any lengths, in any units and with any offset.
            A missing frame is NaN throughout.
        n_states: K.
        response: (L,), (L, D) or (L, D, D), such as `hrf(tr)`.
        stimulus: (T, S) for each run, to drive the transitions. NaN is unknown, and is estimated.
        seed: Fixes the starts and the draws.
        covariance: Each state's is "full" or "diag", or all are one "tied" matrix. "auto" is
            "full", unless frames are few and the likelihood does not pay for its parameters.
        learn_response: Estimate one "shared" response, or one "per_feature" (or True), under a
            smooth prior about `response`, whose norm it keeps. The latter takes the noise to be
            independent between features.
        shrinkage: The prior precision of the weights of a standardised stimulus. By default the
            data choose it.
        noise_order: The order of the autoregression that the noise gets, if the data show it to be
            correlated in time. Zero keeps it independent. By default 6, or zero for a response
            of one lag.
        preparation: From `fit_preparation`, if `runs` are raw. The model keeps it. Runs whose
            baselines lie far apart get one that keeps their features and units.
        n_restarts: How many starts compete.
        max_iter: The most iterations of one restart. Reaching it gives a `ConvergenceWarning`.
        tol: EM stops once a round of iterations adds less log likelihood than this for each frame.
        n_jobs: How many of joblib's workers share the runs, or -1 for all. By default the work
            stays on this process's threads. The result is the same.
        progress: Whether a long fit shows a bar.
    """
    schedule = Schedule.checked(n_restarts, max_iter, tol, seed)
    pairs, preparation = prepared_runs(runs, stimulus, preparation, n_states)
    problem = Problem(
        pairs,
        n_states,
        response,
        covariance,
        learn_response,
        shrinkage,
        noise_order,
        schedule.n_restarts,
    )
    threads = Threads(pairs, _core.config()["threads"])
    with (
        nullcontext(threads) if n_jobs is None else cluster(pairs, n_jobs) as workers,
        progress_bar("fit_switching", progress) as bar,
    ):
        parameters, record = Search(problem, schedule, workers, bar.update).run()
    if not record.converged:
        message = f"the fit did not converge in {max_iter} iterations: raise max_iter or tol"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    fall = record.log_likelihoods.max() - record.log_likelihoods[-1]
    if fall > SCORING_NOISE * np.sqrt(problem.n_frames * problem.n_features):
        message = f"the log likelihood fell by {fall:.3g} during the fit: try another seed"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    if any(s is not None and np.isnan(s).any() for _, s in pairs):
        bare = SwitchingModel(**parameters._asdict())
        estimates = [
            bare.estimate_stimulus(bare.infer(y, s, tol=0.05), s) if np.isnan(s).any() else s.copy()
            for y, s in pairs
            if s is not None
        ]
        record = record._replace(stimulus=estimates)
    model = SwitchingModel(**parameters._asdict(), preparation=preparation)
    model.fit_record = record
    return model
