"""Keeping OpenBLAS's threads out of the way of SciPy's optimiser."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_limit = contextlib.ExitStack()
_users = 0


@functools.cache
def _pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own OpenBLAS)
    from threadpoolctl import ThreadpoolController

    # Limiting an OpenBLAS that is built on OpenMP would limit the core too.
    return ThreadpoolController().select(threading_layer="pthreads")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold OpenBLAS to one thread until the last of any overlapping uses ends.

    L-BFGS-B's tiny triangular solves wake its threads, which then spin on the cores that the
    likelihood needs, and double the time of a fit.
    """
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(_pools().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
