"""Work spread over the workers of joblib's active backend, such as a Dask cluster."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

from gaussprop._integers import integer

Result = TypeVar("Result")


def worker_count(n_jobs: int) -> int:
    """How many workers `n_jobs` means, where -1 is all that the backend has."""
    import joblib

    if integer(n_jobs, "n_jobs") == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for all, got 0")
    available: int = joblib.effective_n_jobs(n_jobs)
    return min(available, n_jobs) if n_jobs > 0 else available


def shares(count: int, n_jobs: int) -> list[slice]:
    """An even share of `count` items for each worker that has any."""
    workers = max(min(worker_count(n_jobs), count), 1)
    return [slice(*ends) for ends in pairwise(count * k // workers for k in range(workers + 1))]


def run_on_workers(tasks: list[Callable[[], Result]], n_jobs: int) -> list[Result]:
    """Each task's result. A task uses one thread, as its worker stands for one core."""
    import joblib

    parallel = joblib.Parallel(n_jobs, batch_size=1, max_nbytes=None)
    return list(parallel((_on_one_thread, (task,), {}) for task in tasks))


def _on_one_thread(task: Callable[[], Result]) -> Result:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "openmp"):
        return task()
