"""Learning a Gaussian process from data."""

import warnings
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._blas import serial_blas
from gaussprop._cluster import run_on_workers, shares
from gaussprop._integers import integer
from gaussprop._progress import Tick, run_tasks
from gaussprop._warnings import ConvergenceWarning
from gaussprop.gp._limits import Bounds, Units, detail_of, limits_of, noise_ratio_range
from gaussprop.gp._model import Approximation, GaussianProcess, sparse_kind

# With fewer rows a step is mostly Python, and threads only contend for its lock.
THREADED_ROWS = 120


def fit_gp(
    inputs: ArrayLike,
    targets: ArrayLike,
    *,
    n_inducing: int | None = None,
    inducing_inputs: ArrayLike | None = None,
    approximation: Approximation = "variational",
    lengthscales: ArrayLike | None = None,
    signal_std: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    prior_mean: ArrayLike | None = None,
    bounds: Bounds | None = None,
    max_snr: float = 1e4,
    start: GaussianProcess | None = None,
    restarts: int | None = None,
    max_iter: int = 1000,
    seed: int = 0,
    progress: bool = True,
    n_jobs: int | None = None,
) -> GaussianProcess:
    """The Gaussian process whose hyperparameters maximise each output's marginal likelihood.

    The columns may have any units and offsets, and the targets may be free of noise.

    Args:
        inputs: (n, D), or (n,) for one input.
        targets: (n, E), or (n,) for one output.
        n_inducing: Fit a sparse model, and learn this many inducing inputs for each output. With
            no more rows than that, the model is exact.
        inducing_inputs: (m, D) or (E, m, D): fit a sparse model on these, which stay fixed.
        approximation: "variational" or "fitc", for a sparse model.
        lengthscales: (E, D). Giving this or any of the next three fixes it. They broadcast.
        signal_std: (E,).
        noise_std: (E,).
        prior_mean: (E,). It is the mean of the targets, unless it has bounds to be learned within.
        bounds: A pair (low, high) for any of those four names. Each end broadcasts, or is None for
            the default. Equal ends fix an entry.
        max_snr: The largest signal_std / noise_std to reach, unless fixed values or bounds ask for
            more. `propagate` loses digits as it grows.
        start: An earlier model, from whose hyperparameters and inducing inputs to start.
        restarts: How many more starting points to try. By default it is 2, or 1 after `start`, and
            up to 9 where they reach different optima.
        max_iter: The most iterations from one starting point. Running out gives a warning.
        seed: For the restarts and the samples of rows. The same seed gives the same model.
        progress: Whether a fit that takes over two seconds shows a bar.
        n_jobs: Share the outputs, each with its restarts, among this many of joblib's workers, or
            all if -1, in place of this process's threads. Each is sent the data once.
    """
    # SciPy's optimisers take longer to import than all the rest of the package.
    from gaussprop.gp._search import Candidate, Search

    inputs, targets = real_array(inputs, "inputs"), real_array(targets, "targets")
    n, D, E = _core.gp.check_data(inputs, targets)
    inputs, targets = inputs.reshape(n, D), targets.reshape(n, E)
    kind = sparse_kind(approximation)
    restarts = None if restarts is None else integer(restarts, "restarts", 0)
    max_iter, seed = integer(max_iter, "max_iter", 1), integer(seed, "seed", 0)
    snr = real_array(max_snr, "max_snr")
    if snr.ndim or not snr >= 1:
        raise ValueError(f"max_snr must be at least 1, and one number, got {max_snr}")
    _check_start(start, D, E)
    given, count = None, 0 if n_inducing is None else integer(n_inducing, "n_inducing", 1)
    if inducing_inputs is not None:
        if count:
            raise ValueError(
                "give n_inducing to learn inducing inputs, or inducing_inputs: not both"
            )
        given = _core.gp.checked_inducing_inputs(inducing_inputs, D, E)
        count = given.shape[-2]
    sparse = given is not None or 0 < count < n
    threads = _core.config()["threads"] if n >= THREADED_ROWS else 1
    workers = min(threads, E)
    if sparse:
        _core.gp.require_sparse_memory(count, E, 4 * workers)
    else:
        _core.gp.require_exact_memory(n, E, workers)

    x_units, y_units = Units.of(inputs, "inputs"), Units.of(targets, "targets")
    x, y = x_units.standardise(inputs), y_units.standardise(targets)
    fixed = {
        "lengthscales": lengthscales,
        "signal_std": signal_std,
        "noise_std": noise_std,
        "prior_mean": prior_mean,
    }
    detail = detail_of(x)
    limits = limits_of(x_units, detail, y_units, fixed, bounds)
    ratios = noise_ratio_range(limits, y_units, n, max_snr)

    def position(scales: FloatArray, ratio: FloatArray) -> FloatArray:
        return np.concatenate([np.log(scales / x_units.spread), np.log(ratio[..., None])], -1)

    low, high = position(limits.lengthscales, ratios)
    ranges = np.stack([limits.prior_mean - y_units.centre, limits.signal_std, limits.noise_std])
    ranges /= y_units.spread
    warm, first_inducing = None, given
    if start is not None:
        warm = position(start.lengthscales, start.noise_std / start.signal_std)
        earlier = start.inducing_inputs
        if given is None and earlier is not None and earlier.shape[-2] == count:
            first_inducing = earlier
    if first_inducing is not None:
        first_inducing = (first_inducing - x_units.centre) / x_units.spread
        first_inducing = np.broadcast_to(first_inducing, (E, count, D))

    def fit_output(e: int, tick: Tick) -> Candidate:
        rng, own = np.random.default_rng(seed), ranges[..., e].tolist()
        search = Search(x, y[:, e], detail, low[e], high[e], own, max_iter, rng, tick)
        own_warm = None if warm is None else warm[e]
        if not sparse:
            return search.exact(restarts, own_warm)
        inducing = None if first_inducing is None else first_inducing[e]
        return search.sparse(kind, count, restarts, own_warm, inducing, given is None)

    def fit_share(share: slice) -> list[Candidate]:
        with serial_blas():
            return [fit_output(e, lambda: 1) for e in range(E)[share]]

    if n_jobs is None:
        with serial_blas():
            found = run_tasks(fit_output, E, threads, "Fitting outputs" if progress else None)
    else:
        parts = run_on_workers([partial(fit_share, share) for share in shares(E, n_jobs)], n_jobs)
        found = [best for part in parts for best in part]
    for e, best in enumerate(found):
        if not np.isfinite(best.value):
            raise ValueError(
                f"the kernel matrix of output {e} is singular to working precision: noise_std is "
                "held too far below signal_std"
            )
    if unfinished := [e for e, best in enumerate(found) if not best.converged]:
        message = f"the fit of outputs {unfinished} had not converged after max_iter={max_iter}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    scales = np.exp(np.clip([best.position for best in found], low, high))
    signal = y_units.spread * [best.signal_std for best in found]
    mean = y_units.centre + y_units.spread * [best.prior_mean for best in found]
    if sparse and given is None:
        given = x_units.centre + x_units.spread * np.array([best.inducing for best in found])
    # Clipping undoes the rounding in the change of units, so that fixed values come back exactly.
    return GaussianProcess(
        inputs,
        targets,
        np.clip(x_units.spread * scales[:, :-1], *limits.lengthscales),
        np.clip(signal, *limits.signal_std),
        np.clip(signal * scales[:, -1], *limits.noise_std),
        prior_mean=np.clip(mean, *limits.prior_mean),
        inducing_inputs=given,
        approximation=approximation,
    )


def _check_start(start: GaussianProcess | None, D: int, E: int) -> None:
    if start is None:
        return
    if not isinstance(start, GaussianProcess):
        raise TypeError(f"start must be a GaussianProcess, got {type(start).__name__}")
    if start.lengthscales.shape != (E, D):
        raise ValueError(f"start must have the data's {D} inputs and {E} outputs, got {start!r}")
