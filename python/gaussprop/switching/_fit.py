"""Fitting a switching model."""

import warnings
from contextlib import nullcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._integers import integer
from gaussprop._names import by_name
from gaussprop._progress import QUIET_SECONDS
from gaussprop._warnings import ConvergenceWarning
from gaussprop.switching._arguments import Runs, read_response, read_runs
from gaussprop.switching._baselines import baseline_removal
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._preparation import Preparation, checked_preparation
from gaussprop.switching._problem import Problem
from gaussprop.switching._search import Schedule, Search
from gaussprop.switching._workers import Threads, cluster

# An unknown stimulus's estimate is an average over frames' pairs, and needs less of the sampler.
STIMULUS_TOL = 0.05


def prepared_runs(
    runs: Any, stimulus: Any, response: Any, preparation: Preparation | None, n_states: int
) -> tuple[Runs, FloatArray, Preparation | None]:
    """The runs' features with the raw names, the response to each, and the preparation used."""
    step = checked_preparation(preparation)
    data = read_runs(runs, stimulus, "runs", () if step is None else step.voxel_names)
    raw, names = [y for y, _ in data.runs], data.feature_names
    if step := step or baseline_removal(raw, integer(n_states, "n_states", 1)):
        pairs = [(y, s) for y, (_, s) in zip(step.transform(raw), data.runs, strict=True)]
        data, names = data._replace(runs=pairs), step._feature_names(names)
    response = by_name(response, names, "response", names)
    return data, read_response(response, data.runs[0][0].shape[1]), step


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
            A missing frame is NaN throughout. Named columns are matched between runs, and the
            model keeps their names.
        n_states: K.
        response: (L,), (L, D) or (L, D, D), such as `hrf(tr)`.
        stimulus: (T, S) for each run, to drive the transitions. NaN is unknown, and is estimated.
            The model keeps the names of a `Stimulus`'s conditions, or of a data frame's columns.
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
    (pairs, feature_names, conditions), response, preparation = prepared_runs(
        runs, stimulus, response, preparation, n_states
    )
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
        parameters, record, failure = Search(problem, schedule, workers, bar.update).run()
    if failure:
        warnings.warn(f"the fit did not converge: {failure}", ConvergenceWarning, stacklevel=2)

    if any(s is not None and np.isnan(s).any() for _, s in pairs):
        bare = SwitchingModel(**parameters._asdict())
        estimates = [
            bare.estimate_stimulus(bare.infer(y, s, tol=STIMULUS_TOL), s)
            if np.isnan(s).any()
            else s.copy()
            for y, s in pairs
            if s is not None
        ]
        record = record._replace(stimulus=estimates)
    model = SwitchingModel(
        **parameters._asdict(),
        preparation=preparation,
        feature_names=feature_names,
        conditions=conditions,
    )
    model.fit_record = record
    return model
