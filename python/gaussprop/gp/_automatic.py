"""A fit that chooses its own number of inducing inputs."""

from collections.abc import Callable

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._blas import serial_blas
from gaussprop._names import Table
from gaussprop._progress import Tick, run_tasks
from gaussprop.gp._compress import (
    UNRESOLVED,
    inducing_noise,
    on_points,
    padded_sets,
    smallest,
)
from gaussprop.gp._inducing import pivots
from gaussprop.gp._model import TOLERANCE, Approximation, GaussianProcess

# An exact fit of this many rows takes seconds for each output. Of more, it is fitted to a sample.
MOST_EXACT_ROWS = 2000
# For learning the hyperparameters, inducing inputs may leave a row this share of its noise.
UNRESOLVED_IN_FIT = 0.1
# The most inducing inputs for each output. A fit on more would take many minutes.
MOST_POINTS = 1000


def fit_automatically(
    fit: Callable[..., GaussianProcess],
    inputs: Table,
    targets: Table,
    extra: FloatArray | None,
    approximation: Approximation,
    seed: int,
    progress: bool,
) -> GaussianProcess:
    """`fit` is `fit_gp` with the user's other arguments."""
    x, y = np.asarray(inputs), np.asarray(targets)
    if len(x) <= MOST_EXACT_ROWS:
        exact = fit(inputs, targets, extra_noise_var=extra)
        return smallest(exact, TOLERANCE, progress, approximation)

    def pools(gp: GaussianProcess, own: FloatArray | None, unresolved: float) -> list[FloatArray]:
        """From all the rows, which have their `own` noise besides that of `gp`."""
        noise = (gp.noise_std**2 + (np.zeros(y.shape) if own is None else own)) / gp.signal_std**2

        def pool(e: int, tick: Tick) -> FloatArray:
            scaled = (x - x[0]) / gp.lengthscales[e]
            return x[pivots(scaled, noise[:, e], unresolved, MOST_POINTS, tick)]

        with serial_blas():
            label = "Choosing inducing inputs" if progress else None
            return run_tasks(pool, y.shape[1], _core.config()["threads"], label)

    rows = np.sort(np.random.default_rng(seed).choice(len(x), MOST_EXACT_ROWS, replace=False))
    sample = fit(
        Table(x[rows], inputs.columns),
        Table(y[rows], targets.columns),
        extra_noise_var=None if extra is None else extra[rows],
    )
    points = padded_sets(pools(sample, extra, UNRESOLVED_IN_FIT))
    whole = fit(inputs, targets, extra_noise_var=extra, inducing_inputs=points, start=sample)
    sets = pools(whole, whole.extra_noise_var, UNRESOLVED[0] * TOLERANCE**2)
    resolved = on_points(whole, sets, approximation, inducing_noise(whole, TOLERANCE))
    return smallest(resolved, TOLERANCE, progress, approximation)
