"""Fitting a switching model."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._integers import integer
from gaussprop._progress import QUIET_SECONDS
from gaussprop._warnings import ConvergenceWarning
from gaussprop.switching._arguments import Run, read_runs, real_number
from gaussprop.switching._em import Restart, expect, fix_scale
from gaussprop.switching._levels import levelling
from gaussprop.switching._model import SCORING, SwitchingModel
from gaussprop.switching._preparation import Preparation, checked_preparation
from gaussprop.switching._problem import Problem
from gaussprop.switching._results import FitRecord, Parameters
from gaussprop.switching._start import KINDS, Starts
from gaussprop.switching._workers import Threads, Workers, cluster

# Iterations between scores while restarts compete. The winner's rounds then grow, so that a slow
# climb still shows above the scores' noise.
ROUND, GROWTH = 16, 1.5
ROUGH_SWEEPS = 30


class Schedule(NamedTuple):
    """How long EM runs."""

    n_restarts: int
    max_iter: int
    tol: float
    seed: int

    @classmethod
    def checked(
        cls, n_restarts: int = 9, max_iter: int = 1000, tol: float = 1e-3, seed: int = 0
    ) -> "Schedule":
        if not real_number(tol, "tol") >= 0:
            raise ValueError(f"tol must be zero or more, got {tol}")
        counts = integer(n_restarts, "n_restarts", 1), integer(max_iter, "max_iter", 1)
        return cls(*counts, float(tol), integer(seed, "seed", 0))


def rough_scores(
    parameters: Parameters, runs: Sequence[Run], _: Sequence[None], threads: int
) -> list[float]:
    settings = _core.switching.Settings(SCORING[0], ROUGH_SWEEPS, 0.0, 0, threads)
    return _core.switching.Model(parameters).score(runs, settings, 1)


def _average(history: Sequence[Parameters]) -> Parameters:
    """Averaging removes the noise of the draws. What did not change stays exact."""
    return Parameters(
        *(
            values[0] if all(value is values[0] for value in values) else np.mean(values, axis=0)
            for values in zip(*history, strict=True)
        )
    )


def _restarts(problem: Problem, schedule: Schedule) -> list[Restart]:
    # EM cannot move a response by a whole frame, as the states would have to move with it.
    step = max(1, round(problem.smoothness))
    delays = [0]
    if problem.learning != "none":
        peak = np.abs(problem.kernel).argmax()
        delays += [delay for delay in (step, -step) if 0 <= peak + delay < len(problem.kernel)]
    starts = [Starts(problem, delay) for delay in delays]
    restarts = []
    for i in range(schedule.n_restarts):
        rng = np.random.default_rng([schedule.seed, i])
        number, which = divmod(i, len(starts))
        covariance = problem.covariance
        if covariance == "auto":
            covariance = "full" if KINDS[number % len(KINDS)] == "covariance" else "tied"
        restarts.append(Restart(problem, starts[which].start(number, rng), covariance, rng))
    return restarts


def run_em(
    problem: Problem, schedule: Schedule, workers: Workers, tick: Callable[[], Any] = lambda: None
) -> tuple[Parameters, FitRecord]:
    """After each round the worse restarts are dropped, and the last one runs until it converges."""
    live = _restarts(problem, schedule)
    scores: dict[Restart, list[float]] = {restart: [] for restart in live}
    marks, length, converged = [0], float(ROUND), False
    may_untie = problem.covariance == "auto" and problem.n_states > 1
    while not converged and marks[-1] < schedule.max_iter:
        if may_untie and len(live) == 1 and len(marks) > 1 and live[0].covariance == "tied":
            live.append(live[0].untied())
            scores[live[1]], may_untie = scores[live[0]].copy(), False
        count = min(int(length), schedule.max_iter - marks[-1])
        history = []
        for done in range(count):
            results = workers.map(expect, [restart.job() for restart in live])
            for restart, result in zip(live, results, strict=True):
                restart.maximise(result)
            if done >= count // 2:
                history.append([restart.parameters for restart in live])
            tick()
        marks.append(marks[-1] + count)
        averages = dict(zip(live, map(_average, zip(*history, strict=True)), strict=True))
        jobs = [(averages[restart], [None] * len(problem.runs)) for restart in live]
        for restart, of_runs in zip(live, workers.map(rough_scores, jobs), strict=True):
            scores[restart].append(sum(of_runs))
        if len(live) == 1 and len(marks) > 2:
            before, now = scores[live[0]][-2:]
            converged = count >= ROUND and now - before < schedule.tol * problem.n_frames
        live = sorted(live, key=lambda restart: restart.handicap - scores[restart][-1])
        live = live[: -(-len(live) // 3)]
        length *= GROWTH if len(live) == 1 else 1
    firsts = np.array([own[0] for own in scores.values()][: schedule.n_restarts])
    record = FitRecord(converged, np.array(marks[1:]), np.array(scores[live[0]]), firsts, None)
    return fix_scale(problem, averages[live[0]]), record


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
        preparation: From `fit_preparation`, if `runs` are raw. The model keeps it. Runs whose
            baselines lie far apart get one that keeps their features and units.
        n_restarts: How many starts compete.
        max_iter: The most iterations. Reaching it gives a `ConvergenceWarning`.
        tol: EM stops once a round of iterations adds less log likelihood than this for each frame.
        n_jobs: How many of joblib's workers share the runs, or -1 for all. By default the work
            stays on this process's threads. The result is the same.
        progress: Whether a long fit shows a bar.
    """
    schedule = Schedule.checked(n_restarts, max_iter, tol, seed)
    pairs, preparation = prepared_runs(runs, stimulus, preparation, n_states)
    problem = Problem(pairs, n_states, response, covariance, learn_response, shrinkage)
    threads = Threads(pairs, _core.config()["threads"])
    with (
        nullcontext(threads) if n_jobs is None else cluster(pairs, n_jobs) as workers,
        progress_bar("fit_switching", progress) as bar,
    ):
        parameters, record = run_em(problem, schedule, workers, bar.update)
    if not record.converged:
        message = f"the fit did not converge in {max_iter} iterations: raise max_iter or tol"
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
