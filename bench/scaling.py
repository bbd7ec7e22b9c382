"""Time and peak memory at a usual size and at ten times it: python bench/scaling.py (Linux)."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize  # noqa: F401  (its memory is no part of a fit's)

import gaussprop

rng = np.random.default_rng(0)
Job = Callable[[], Any]


def data(n: int, D: int = 6, E: int = 4) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=(n, D))
    signal = np.sin(x @ rng.normal(size=(D, E)) / np.sqrt(D))
    return x, 0.1 * signal + 0.01 * rng.normal(size=(n, E))


def model(n: int, D: int = 6, E: int = 4) -> gaussprop.GaussianProcess:
    lengthscales = rng.uniform(1, 1.5, (E, D)) * np.sqrt(D)
    return gaussprop.GaussianProcess(*data(n, D, E), lengthscales, 0.1, 0.01)


def propagate(n: int, D: int = 6, E: int = 4, batch: int = 1) -> Job:
    gp, means = model(n, D, E), rng.normal(size=(batch, D))
    return lambda: gp.propagate(means, 0.1 * np.eye(D))


def fit(n: int, n_inducing: int | None = None) -> Job:
    table = data(n)
    return lambda: gaussprop.fit_gp(*table, n_inducing=n_inducing, progress=False)


def loop(steps: int, smooth: bool) -> Job:
    gp, start = model(300), (np.zeros(4), 0.01 * np.eye(4))
    controls, seen = 0.3 * rng.normal(size=(steps, 2)), rng.normal(size=(steps, 4))
    sensor = gaussprop.Linear(np.eye(4), noise_std=0.3)
    if smooth:
        return lambda: gaussprop.smooth_states(gp, sensor, *start, seen, controls)
    return lambda: gaussprop.rollout(gp, *start, controls)


def infer(T: int = 704, D: int = 20, K: int = 8, L: int = 17) -> Job:
    response, covs = gaussprop.hrf(32 / (L - 1)), rng.uniform(0.2, 0.3, (K, D, 1)) * np.eye(D)
    chain = gaussprop.SwitchingModel(
        rng.normal(size=(K, D)),
        covs,
        response / np.linalg.norm(response),
        np.eye(D) / 4,
        np.log(9 * K) * np.eye(K),
    )
    y = chain.simulate(T).y
    return lambda: chain.infer(y)


JOBS: dict[str, tuple[int, Callable[[int], Job]]] = {
    "Build, points": (500, lambda n: lambda: model(n)),
    "`propagate`, points": (500, propagate),
    "`propagate`, inputs": (6, lambda D: propagate(500, D=D)),
    "`propagate`, outputs": (4, lambda E: propagate(500, E=E)),
    "`propagate`, batch": (1000, lambda batch: propagate(300, batch=batch)),
    "`fit_gp`, points": (300, fit),
    "`fit_gp` with 100 inducing, points": (10_000, lambda n: fit(n, 100)),
    "`rollout`, steps": (100, lambda steps: loop(steps, False)),
    "`smooth_states`, steps": (1000, lambda steps: loop(steps, True)),
    "`infer`, frames": (704, infer),
    "`infer`, features": (20, lambda D: infer(D=D)),
    "`infer`, states": (8, lambda K: infer(K=K)),
    "`infer`, lags": (17, lambda L: infer(L=L)),
}


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024e-6


def measure(name: str, size: int) -> str:
    before, job, times = megabytes("VmRSS"), JOBS[name][1](size), []
    while sum(times) < 0.3:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return f"{size:,} | {statistics.median(times):.2g} s | {megabytes('VmHWM') - before:.0f} MB"


if __name__ == "__main__":
    for name, (usual, _) in JOBS.items():
        cells = [name]
        for size in usual, 10 * usual:
            # A process of its own, so that the peak is this job's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                cells.append(pool.submit(measure, name, size).result())
        print("|", " | ".join(cells), "|", flush=True)
