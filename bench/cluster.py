"""What a task costs on a Dask cluster of local processes, and how many bytes travel for it."""

import pickle
import time

import joblib
import numpy as np
from dask.distributed import Client

import gaussprop
from gp_propagate import SIZES
from reference.loops_problems import gentle_problem
from timing import machine, seconds

STEPS = 40


def row(n: int, D: int, E: int) -> str:
    gp = gaussprop.GaussianProcess(*gentle_problem(n, D, E))
    saved = pickle.dumps(gp)
    start = np.zeros(E), 0.01 * np.eye(E), np.zeros((2, STEPS, D - E))
    with joblib.parallel_config("dask"):
        spread = seconds(lambda: gaussprop.rollout(gp, *start, n_jobs=2), budget=1)
    time.sleep(0.2)
    local = seconds(lambda: gaussprop.rollout(gp, *start))
    back = sum(part[0].nbytes for part in gaussprop.rollout(gp, *start))
    return (
        f"| {n}, {D}, {E} | {len(saved) / 1e3:.1f} kB | {1e3 * (spread - local):.0f} ms | "
        f"{1e3 * local:.3g} ms | {start[2][0].nbytes / 1e3:.1f} kB | {back / 1e3:.1f} kB |"
    )


if __name__ == "__main__":
    print(machine())
    print("| n, D, E | Model | Added by a task | A rollout | Its controls | Its result |")
    print("|---" * 6 + "|")
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for size in SIZES:
            print(row(*size), flush=True)
