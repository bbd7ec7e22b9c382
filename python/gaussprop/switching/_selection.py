"""The choice of the number of states, by held-out runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._integers import integer
from gaussprop._progress import progress_bar
from gaussprop.switching._arguments import Run, observed, read_runs
from gaussprop.switching._fit import fit_switching
from gaussprop.switching._workers import cluster


class StateChoice(NamedTuple):
    """How well each number of states predicts runs that it was not fitted to."""

    n_states: int
    """The fewest whose score is within one standard error of the best."""
    candidates: list[int]
    scores: FloatArray
    """For each candidate, the held-out log likelihood for each observed frame."""
    errors: FloatArray
    """The standard error, over runs, of each score's difference from the best."""


def _held_out(
    runs: Sequence[Run], held: range, count: int, options: dict[str, Any], threads: int
) -> list[float]:
    """The scores of the runs in `held` under a fit to the rest."""
    y, stimuli = zip(*(run for i, run in enumerate(runs) if i not in held), strict=True)
    stimulus = None if stimuli[0] is None else list(stimuli)
    model = fit_switching(list(y), count, stimulus=stimulus, progress=False, **options)
    return [model.score(*runs[i], method="deconvolution") for i in held]


def choose_n_states(
    runs: Any,
    candidates: Sequence[int],
    response: ArrayLike,
    *,
    stimulus: Any = None,
    n_folds: int = 4,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: Any,
) -> StateChoice:
    """Cross-validate each number of states in `candidates`, over at most `n_folds` sets of runs.

    The other arguments are those of `fit_switching`, including its `n_restarts`, `max_iter`, `tol`
    and `seed`. With `n_jobs`, each fit is one task.
    """
    if np.ndim(candidates) != 1 or len(candidates) == 0:
        raise ValueError(f"candidates must be a list of numbers of states, got {candidates!r}")
    counts = sorted({integer(count, "candidates", 1) for count in candidates})
    data = read_runs(runs, stimulus)
    pairs = [run for run in data.runs if observed(run[0]).any()]
    if len(pairs) < 2:
        raise ValueError(f"runs must be at least 2, so that one can be held out, got {len(pairs)}")
    n_folds = min(integer(n_folds, "n_folds", 2), len(pairs))
    folds = [range(first, len(pairs), n_folds) for first in range(n_folds)]
    tasks = [(held, count, {"response": response, **options}) for count in counts for held in folds]

    results = []
    if n_jobs is None:
        with progress_bar("choose_n_states", progress, len(tasks)) as bar:
            for task in tasks:
                results.append(_held_out(pairs, *task, _core.config()["threads"]))
                bar.update()
    else:
        with cluster(pairs, n_jobs) as workers:
            results = workers.each(_held_out, tasks)

    frames = np.array([observed(pairs[i][0]).sum() for held in folds for i in held])
    by_run = np.concatenate(results).reshape(len(counts), -1)
    scores = by_run.sum(axis=1) / frames.sum()
    gaps = scores.max() - scores
    misfit = by_run[scores.argmax()] - by_run - np.outer(gaps, frames)
    errors = misfit.std(axis=1, ddof=1) * np.sqrt(len(frames)) / frames.sum()
    return StateChoice(counts[int(np.argmax(gaps <= errors))], counts, scores, errors)
