"""Where a fit's work on its runs is done: on threads here, or on joblib's workers."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gaussprop._blas import serial_blas
from gaussprop._cluster import worker_count
from gaussprop._progress import run_tasks

Task = Callable[[Any, Any, Any], Any]
"""task(shared, run, own): what all runs share, a run, and something of that run's own."""

# On runs of fewer values than this, threads would spend their time waiting for the interpreter.
LEAST_THREADED_SIZE = 20_000
# Each thread takes this many runs before their results are handed on, which bounds the memory.
RUNS_PER_THREAD = 4


class Workers(Protocol):
    def map(self, task: Task, shared: Any, own: Sequence[Any]) -> Iterator[Any]:
        """The task's result for each run, in order."""


@dataclass
class Threads:
    """This process. A run is a tuple whose first entry holds its frames."""

    runs: Sequence[Any]
    count: int

    def map(self, task: Task, shared: Any, own: Sequence[Any]) -> Iterator[Any]:
        calls = [partial(task, shared, *pair) for pair in zip(self.runs, own, strict=True)]
        if self.count == 1 or max(run[0].size for run in self.runs) < LEAST_THREADED_SIZE:
            yield from (call() for call in calls)
            return
        for first in range(0, len(calls), size := RUNS_PER_THREAD * self.count):
            yield from on_threads(calls[first : first + size], self.count)


def on_threads(calls: Sequence[Callable[[], Any]], count: int) -> list[Any]:
    """The result of each call."""
    return run_tasks(lambda i, _: calls[i](), len(calls), count, None)


@dataclass
class Shard:
    """Runs that travel together. Dask would take a bare list apart."""

    runs: list[Any]


def _on_shard(task: Task, shard: Shard, shared: Any, own: Sequence[Any]) -> list[Any]:
    with serial_blas():
        return list(Threads(shard.runs, 1).map(task, shared, own))


def _on_all(task: Callable[..., Any], shards: Sequence[Shard], *arguments: Any) -> Any:
    return task([run for shard in shards for run in shard.runs], *arguments)


@dataclass
class Cluster:
    """joblib's workers, which hold the runs already. Each task uses one thread."""

    parallel: Any
    shards: list[Any]
    bounds: list[slice]

    def map(self, task: Task, shared: Any, own: Sequence[Any]) -> Iterator[Any]:
        parts = zip(self.shards, self.bounds, strict=True)
        calls: Any = [(_on_shard, (task, shard, shared, own[bound]), {}) for shard, bound in parts]
        return itertools.chain.from_iterable(self.parallel(calls))

    def each(self, task: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """task(all the runs, *item) for each item of `arguments`."""
        return list(self.parallel((_on_all, (task, self.shards, *item), {}) for item in arguments))


@contextmanager
def cluster(runs: Sequence[Any], n_jobs: int) -> Iterator[Cluster]:
    """The workers of joblib's active backend, with the runs sent to them once.

    A Dask cluster keeps the runs in its memory. Local processes map them from a temporary file.
    """
    import joblib

    count = worker_count(n_jobs)
    ends = np.cumsum([len(run[0]) for run in runs])
    middles = ends - np.diff(ends, prepend=0) / 2
    cuts = np.unique(np.searchsorted(middles, np.linspace(0, ends[-1], count + 1)))
    bounds = [slice(cuts[i], cuts[i + 1]) for i in range(len(cuts) - 1)]
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    with ExitStack() as stack:
        if client is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            # joblib passes views of a file by its name.
            joblib.dump(runs, Path(folder) / "runs")
            runs = joblib.load(Path(folder) / "runs", mmap_mode="r")
        shards = [Shard(list(runs[bound])) for bound in bounds]
        if client is not None:
            shards = client.scatter(shards, hash=False)
        parallel = joblib.Parallel(n_jobs, batch_size=1, max_nbytes=None)
        yield Cluster(stack.enter_context(parallel), shards, bounds)
