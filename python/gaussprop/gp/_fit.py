"""Learning a Gaussian process from data."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._arrays import FloatArray, real_array
from gaussprop._blas import serial_blas
from gaussprop._cluster import run_on_workers, shares
from gaussprop._integers import integer
from gaussprop._names import Names, Table, by_name, column_names, order_of, padded
from gaussprop._progress import Result, Tick, run_tasks
from gaussprop._warnings import ConvergenceWarning
from gaussprop.gp._limits import Bounds, Fixed, broadcast, in_order
from gaussprop.gp._model import Approximation, GaussianProcess, sparse_kind

if TYPE_CHECKING:
    from gaussprop.gp._problem import Estimate

# With fewer rows a step is mostly Python, and threads only contend for its lock.
THREADED_ROWS = 120


def fit_gp(
    inputs: ArrayLike,
    targets: ArrayLike,
    *,
    n_inducing: int | Literal["auto"] | None = None,
    inducing_inputs: ArrayLike | None = None,
    approximation: Approximation = "variational",
    lengthscales: ArrayLike | None = None,
    signal_std: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    prior_mean: ArrayLike | None = None,
    bounds: Bounds | None = None,
    extra_noise_var: ArrayLike | None = None,
    robust: bool = True,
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
        inputs: (n, D), or (n,) for one input. The model keeps the names of a table's columns,
            here and in `targets`. All other labelled arguments, and `start`, are matched by name.
        targets: (n, E), or (n,) for one output.
        n_inducing: Fit a sparse model, and learn this many inducing inputs for each output. With
            no more rows than that, the model is exact. With "auto", each output gets as many as
            `compress(0.1)` would leave it.
        inducing_inputs: (m, D) or (E, m, D): fit a sparse model on these, which stay fixed.
        approximation: "variational" or "fitc", for a sparse model.
        lengthscales: (E, D). Giving this or any of the next three fixes it. They broadcast.
        signal_std: (E,).
        noise_std: (E,).
        prior_mean: (E,). It is the mean of the targets, unless it has bounds to be learned within.
        bounds: A pair (low, high) for any of those four names. Each end broadcasts, or is None for
            the default. Equal ends fix an entry.
        extra_noise_var: (n, E), or (n,) for all outputs: the known variance of each target's own
            noise. `noise_std` is then the noise that all targets have besides.
        robust: Whether to look for outliers, and fit the other rows alone. The model's `outliers`
            says which they were.
        max_snr: The largest signal_std / noise_std to reach, unless fixed values or bounds ask for
            more. `propagate` loses digits as it grows.
        start: An earlier model, from whose hyperparameters and inducing inputs to start.
        restarts: How many more starting points to try. By default it is 2, or 1 after `start`, and
            up to 9 where they reach different optima.
        max_iter: The most iterations from one starting point. Running out, or any other failure
            of the optimiser, gives a `ConvergenceWarning`.
        seed: For the restarts and the samples of rows. The same seed gives the same model.
        progress: Whether a fit that takes over two seconds shows a bar.
        n_jobs: Share the outputs, each with its restarts, among this many of joblib's workers, or
            all if -1, in place of this process's threads. Each is sent the data once.
    """
    # SciPy's optimisers take longer to import than all the rest of the package.
    from gaussprop.gp._automatic import fit_automatically
    from gaussprop.gp._outliers import fit_robustly
    from gaussprop.gp._problem import Problem, Settings

    columns, outputs = column_names(inputs, "inputs"), column_names(targets, "targets")
    inputs, targets = real_array(inputs, "inputs"), real_array(targets, "targets")
    n, D, E = _core.gp.check_data(inputs, targets)
    inputs, targets = inputs.reshape(n, D), targets.reshape(n, E)
    kind = sparse_kind(approximation)
    restarts = None if restarts is None else integer(restarts, "restarts", 0)
    max_iter, seed = integer(max_iter, "max_iter", 1), integer(seed, "seed", 0)
    snr = real_array(max_snr, "max_snr")
    if snr.ndim or not snr >= 1:
        raise ValueError(f"max_snr must be at least 1, and one number, got {max_snr}")
    starts: Sequence[Estimate | None] = [None] * E
    if start is not None:
        starts = _starts(start, columns, outputs, D, E)
        columns, outputs = columns or start.input_names, outputs or start.output_names
    fixed: Fixed = {
        "lengthscales": lengthscales,
        "signal_std": signal_std,
        "noise_std": noise_std,
        "prior_mean": prior_mean,
    }
    fixed, bounds = in_order(fixed, bounds, columns, outputs)
    extra = None if extra_noise_var is None else _noise_table(extra_noise_var, outputs, n, E)
    if n_inducing is not None and inducing_inputs is not None:
        raise ValueError("give n_inducing to learn inducing inputs, or inducing_inputs: not both")
    if isinstance(n_inducing, str):
        if n_inducing != "auto":
            raise ValueError(f"n_inducing must be an integer or 'auto', got {n_inducing!r}")
        values: dict[str, Any] = dict(fixed)
        fit = partial(
            fit_gp,
            **values,
            approximation=approximation,
            bounds=bounds,
            robust=robust,
            max_snr=max_snr,
            start=start,
            restarts=restarts,
            max_iter=max_iter,
            seed=seed,
            progress=progress,
            n_jobs=n_jobs,
        )
        tables = Table(inputs, columns), Table(targets, outputs)
        return fit_automatically(fit, *tables, extra, approximation, seed, progress)

    given, count = None, 0 if n_inducing is None else integer(n_inducing, "n_inducing", 1)
    if inducing_inputs is not None:
        given = _core.gp.checked_inducing_inputs(
            by_name(inducing_inputs, columns, "inducing_inputs"), D, E
        )
        count = given.shape[-2]
    sparse = given is not None or 0 < count < n
    threads = _core.config()["threads"] if n >= THREADED_ROWS else 1
    workers = min(threads, E)
    if sparse:
        _core.gp.require_sparse_memory(count, E, 4 * workers)
    else:
        _core.gp.require_exact_memory(n, E, workers)

    settings = Settings(
        fixed, bounds, max_snr, kind, count if sparse else 0, given, restarts, max_iter, seed
    )
    problem = Problem(inputs, targets, extra, settings)

    label = "Fitting outputs" if progress else None
    run_all = partial(_run_all, threads=threads, n_jobs=n_jobs, label=label)
    if robust:
        estimates, outliers = fit_robustly(problem, starts, run_all)
    else:
        fits = run_all([partial(problem.fit, e, starts[e]) for e in range(E)])
        estimates, outliers = [fit.estimate for fit in fits], np.zeros((n, E), bool)
    if failed := [e for e, estimate in enumerate(estimates) if not estimate.converged]:
        message = (
            f"the fit of outputs {failed} has not converged: the optimiser reached "
            f"max_iter={max_iter}, or its line search failed"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def stacked(name: str) -> FloatArray:
        return np.array([getattr(estimate, name) for estimate in estimates])

    if outliers.any():
        # Even the wildest target then pulls on the mean by less than rounding does.
        size = np.maximum(np.abs(targets - stacked("prior_mean")), stacked("signal_std"))
        ignored = _core.gp.OUTLIER_NOISE * np.square(2 * size)
        extra = np.where(outliers, ignored, 0.0 if extra is None else extra)
    return GaussianProcess(
        Table(inputs, columns),
        Table(targets, outputs),
        stacked("lengthscales"),
        stacked("signal_std"),
        stacked("noise_std"),
        prior_mean=stacked("prior_mean"),
        extra_noise_var=extra,
        inducing_inputs=stacked("inducing_inputs") if sparse and given is None else given,
        approximation=approximation,
    )


def _run_all(
    tasks: Sequence[Callable[[Tick], Result]], threads: int, n_jobs: int | None, label: str | None
) -> list[Result]:
    """The tasks' results, from this process's threads or from joblib's workers."""

    def run_share(share: slice) -> list[Result]:
        with serial_blas():
            return [task(lambda: 1) for task in tasks[share]]

    if n_jobs is None:
        with serial_blas():
            return run_tasks(lambda index, tick: tasks[index](tick), len(tasks), threads, label)
    jobs: list[Callable[[], list[Result]]] = [
        partial(run_share, share) for share in shares(len(tasks), n_jobs)
    ]
    return [result for part in run_on_workers(jobs, n_jobs) for result in part]


def _noise_table(extra_noise_var: ArrayLike, outputs: Names, n: int, E: int) -> FloatArray:
    given = real_array(extra_noise_var, "extra_noise_var")
    by_row = given.shape == (n,) and n != E
    ordered = given[:, None] if by_row else by_name(extra_noise_var, outputs, "extra_noise_var")
    extra = broadcast(ordered, "extra_noise_var", (n, E))
    for row, e in np.argwhere(~((extra >= 0) & (extra < np.inf))):
        raise ValueError(
            f"extra_noise_var must be finite and not negative, but row {row} has {extra[row, e]:g}"
        )
    return extra


def _starts(
    start: GaussianProcess, columns: Names, outputs: Names, D: int, E: int
) -> "list[Estimate]":
    """The hyperparameters of `start`, in the order of the data's inputs and outputs."""
    from gaussprop.gp._problem import Estimate

    if not isinstance(start, GaussianProcess):
        raise TypeError(f"start must be a GaussianProcess, got {type(start).__name__}")
    if start.lengthscales.shape != (E, D):
        raise ValueError(f"start must have the data's {D} inputs and {E} outputs, got {start!r}")
    by_input = order_of(padded(start.input_names, D), padded(columns, D), "start")
    by_output = order_of(padded(start.output_names, E), padded(outputs, E), "start")
    return Estimate.all_of(start, by_input, by_output)
