"""Keeping OpenBLAS's threads out of the way of SciPy's optimiser."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()


@functools.cache
def _pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own OpenBLAS)
    from threadpoolctl import ThreadpoolController

    # Limiting an OpenBLAS that is built on OpenMP would limit the core too.
    return ThreadpoolController().select(threading_layer="pthreads")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold OpenBLAS to one thread, unless another thread is already doing so.

    L-BFGS-B's tiny triangular solves wake its threads, which then spin on the cores that the
    likelihood needs, and double the time of a fit.
    """
    with contextlib.ExitStack() as held:
        # The limit is the whole process's, so overlapping ones would restore each other's values.
        if _lock.acquire(blocking=False):
            held.callback(_lock.release)
            held.enter_context(_pools().limit(limits=1))
        yield
