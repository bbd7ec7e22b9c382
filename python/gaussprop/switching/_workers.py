"""Where a fit's work on its runs is done: on threads here, or on joblib's workers."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gaussprop._cluster import worker_count
from gaussprop._progress import run_tasks
from gaussprop.switching._arguments import Run

Job = tuple[Any, Sequence[Any]]
"""What all runs share, such as a model's parameters, and something for each run."""
Task = Callable[[Any, Sequence[Run], Sequence[Any], int], list[Any]]
"""task(shared, runs, own, threads) gives a result for each run."""


class Workers(Protocol):
    def map(self, task: Task, jobs: Sequence[Job]) -> list[list[Any]]:
        """For each job, the task's result for each run."""


@dataclass
class Threads:
    """This process. Several jobs share out the threads, and one job has them all."""

    runs: Sequence[Run]
    count: int

    def map(self, task: Task, jobs: Sequence[Job]) -> list[list[Any]]:
        if len(jobs) == 1 or self.count == 1:
            return [task(shared, self.runs, own, self.count) for shared, own in jobs]
        at_once = min(self.count, len(jobs))

        def run(i: int, _: Any) -> list[Any]:
            return task(jobs[i][0], self.runs, jobs[i][1], self.count // at_once)

        return run_tasks(run, len(jobs), at_once, None)


@dataclass
class Shard:
    """Runs that travel together. Dask would take a bare list apart."""

    runs: list[Run]


def _on_shard(task: Task, shard: Shard, jobs: Sequence[Job]) -> list[list[Any]]:
    return Threads(shard.runs, 1).map(task, jobs)


def _on_all(task: Callable[..., Any], shards: Sequence[Shard], *arguments: Any) -> Any:
    return task([run for shard in shards for run in shard.runs], *arguments, 1)


@dataclass
class Cluster:
    """joblib's workers, which hold the runs already. Each task uses one thread."""

    parallel: Any
    count: int
    shards: list[Any]
    bounds: list[slice]

    def map(self, task: Task, jobs: Sequence[Job]) -> list[list[Any]]:
        # Where there are more workers than runs, the jobs are shared out too.
        batches = np.array_split(range(len(jobs)), min(len(jobs), self.count // len(self.shards)))
        pieces = [(part, batch) for part in range(len(self.shards)) for batch in batches]
        calls: list[Any] = []
        for part, batch in pieces:
            own = [(jobs[j][0], jobs[j][1][self.bounds[part]]) for j in batch]
            calls.append((_on_shard, (task, self.shards[part], own), {}))
        results: list[list[Any]] = [[] for _ in jobs]
        for (_, batch), done in zip(pieces, self.parallel(calls), strict=True):
            for j, of_runs in zip(batch, done, strict=True):
                results[j] += of_runs
        return results

    def each(self, task: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """task(all the runs, *item, threads) for each item of `arguments`."""
        return list(self.parallel((_on_all, (task, self.shards, *item), {}) for item in arguments))


@contextmanager
def cluster(runs: Sequence[Run], n_jobs: int) -> Iterator[Cluster]:
    """The workers of joblib's active backend, with the runs sent to them once.

    A Dask cluster keeps the runs in its memory. Local processes map them from a temporary file.
    """
    import joblib

    count = worker_count(n_jobs)
    ends = np.cumsum([len(y) for y, _ in runs])
    middles = ends - np.diff(ends, prepend=0) / 2
    cuts = np.unique(np.searchsorted(middles, np.linspace(0, ends[-1], count + 1)))
    bounds = [slice(cuts[i], cuts[i + 1]) for i in range(len(cuts) - 1)]
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    with ExitStack() as stack:
        if client is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            runs = _mapped(runs, Path(folder))
        shards = [Shard(list(runs[bound])) for bound in bounds]
        if client is not None:
            shards = client.scatter(shards, hash=False)
        parallel = joblib.Parallel(n_jobs, batch_size=1, max_nbytes=None)
        yield Cluster(stack.enter_context(parallel), count, shards, bounds)


def _mapped(runs: Sequence[Run], folder: Path) -> list[Run]:
    """The runs as views of files, which joblib passes by name."""
    ends = np.cumsum([len(y) for y, _ in runs])[:-1]

    def views(name: str, arrays: Sequence[Any]) -> list[Any]:
        if arrays[0] is None:
            return list(arrays)
        np.save(folder / name, np.concatenate(arrays))
        return np.split(np.load(folder / name, mmap_mode="r"), ends)

    frames, stimuli = zip(*runs, strict=True)
    return list(zip(views("y.npy", frames), views("stimulus.npy", stimuli), strict=True))
