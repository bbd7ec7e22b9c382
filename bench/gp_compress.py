"""Measure what `compress(0.1)` costs and gains, and its error at inputs that it never saw.

    python bench/gp_compress.py [DATA]    # DATA holds the double-pendulum logs, from DFKI RIC

The peer is the exact model. The baseline for size is pivoted Cholesky, cut by the same rule.
"""

import argparse
import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import gaussprop
from gaussprop.gp import _compress
from results import report
from timing import machine, seconds

TOLERANCE = 0.1
# The input's covariance, as a share of the data's.
SHARES = np.geomspace(1e-4, 1, 5)
# The pendulum's logs have a row every 5 ms.
ROWS_PER_STEP = 5


def simulated(x: np.ndarray) -> np.ndarray:
    """Outputs of one, two and three of the inputs."""
    return np.column_stack(
        [np.tanh(2 * x[:, 0]), x[:, 1] * np.cos(2 * x[:, 2]), np.sin(x[:, 1:].sum(1))]
    )


def cases(data: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """A name, inputs and targets to fit, and new inputs."""
    rng = np.random.default_rng(7)
    inputs, new = rng.standard_normal((2, 1000, 4))
    yield "(1000, 4, 3)", inputs, simulated(inputs) + 0.05 * rng.standard_normal((1000, 3)), new
    if data:
        example = runpy.run_path(str(Path(__file__).parents[1] / "examples/double_pendulum.py"))
        folder, read = example["logs_folder"](data), example["read_pairs"]
        training, test = (read(folder, runs, ROWS_PER_STEP) for runs in ([1, 2, 3], [4]))
        yield "double pendulum, 25 ms", *training, test[0]


def measure(case: str, gp: gaussprop.GaussianProcess, new: np.ndarray) -> None:
    start = time.perf_counter()
    smaller = gp.compress(TOLERANCE, progress=False)
    took = time.perf_counter() - start
    with mock.patch.object(_compress, "MOST_RANKED", 0):
        pivoted = gp.compress(TOLERANCE, progress=False)
    found, exact = smaller.predict(new), gp.predict(new)
    error = np.sqrt(np.mean((found.mean - exact.mean) ** 2 / exact.variance, axis=0)).max()
    least = np.sqrt(found.variance / exact.variance).min()
    report(
        "compress",
        case,
        took,
        note=f"{len(gp.inputs)} points to {smaller.points_per_output}, pivots alone "
        f"{pivoted.points_per_output}; error {error:.3f}, least ratio of deviations {least:.2f}",
    )
    gaussians = [(x, share * np.cov(gp.inputs.T)) for x, share in zip(new, SHARES, strict=False)]
    own, peer = (seconds(model.propagate, gaussians) for model in (smaller, gp))
    report("propagate, compressed", case, own, {"the exact model": peer})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?")
    print(machine())
    for name, inputs, targets, new in cases(parser.parse_args().data):
        measure(name, gaussprop.fit_gp(inputs, targets, restarts=0, progress=False), new)
