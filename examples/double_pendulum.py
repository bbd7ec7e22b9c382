"""Predict a real double pendulum 50 ms ahead from uncertain states.

    python examples/double_pendulum.py DATA

DATA holds run1.csv to run4.csv, with the columns time, two angles, two velocities and two torques
at 200 Hz. The logs are from the Underactuated Robotics Lab of DFKI RIC
(dfki-ric-underactuated-lab/double_pendulum, BSD-3-Clause). Runs 1 to 3 train, and run 4 tests.
"""

import argparse
from pathlib import Path

import numpy as np

import gaussprop

NAMES = ("angle 1", "angle 2", "velocity 1", "velocity 2")
ROWS_PER_STEP = 10


def read_run(folder: Path, run: int, rows: int = ROWS_PER_STEP) -> tuple[np.ndarray, np.ndarray]:
    """The state every `rows` rows, and the mean torques between one state and the next."""
    log = np.loadtxt(folder / f"run{run}.csv", delimiter=",", skiprows=1)
    steps = (len(log) - 1) // rows
    torques = log[: steps * rows, 5:].reshape(steps, rows, 2).mean(1)
    return log[::rows, 1:5], torques


def read_pairs(
    folder: Path, runs: list[int], rows: int = ROWS_PER_STEP
) -> tuple[np.ndarray, np.ndarray]:
    """Each state and torque, and the change of state that followed."""
    logs = [read_run(folder, run, rows) for run in runs]
    inputs = np.vstack([np.hstack([states[:-1], torques]) for states, torques in logs])
    return inputs, np.vstack([np.diff(states, axis=0) for states, _ in logs])


def split(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Inputs and targets to train on (every second pair), then those to test on."""
    inputs, targets = read_pairs(folder, [1, 2, 3])
    return inputs[::2], targets[::2], *read_pairs(folder, [4])


def logs_folder(path: str) -> Path:
    """The folder with the runs, given it or the one above it."""
    for folder in Path(path), Path(path) / "double_pendulum":
        if (folder / "run1.csv").is_file():
            return folder
    raise argparse.ArgumentTypeError(f"found no run1.csv in {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=logs_folder, help="the folder with run1.csv to run4.csv")
    inputs, targets, test_inputs, test_targets = split(parser.parse_args().data)
    gp = gaussprop.fit_gp(inputs, targets)

    print(f"Trained on {len(inputs)} steps, tested on {len(test_inputs)}. Data: DFKI RIC.")
    rng = np.random.default_rng(0)
    for share in 0.0, 0.05, 0.2:
        # The torques are known, but each state is seen through noise.
        std = share * inputs.std(0) * [1, 1, 1, 1, 0, 0]
        seen = test_inputs + std * rng.standard_normal(test_inputs.shape)
        moments = gp.propagate(seen, np.diag(std**2))
        point = gp.predict(seen)

        error = np.sqrt(np.mean((test_targets - moments.mean) ** 2, axis=0))
        covered = coverage(test_targets, moments.mean, np.einsum("tee->te", moments.cov))
        naive = coverage(test_targets, point.mean, point.variance)
        print(f"\nState known to {share:.0%} of its spread")
        print("change of   spread  RMS error  95% coverage  if taken as exact")
        for row in zip(NAMES, test_targets.std(0), error, covered, naive, strict=True):
            print("{:<10} {:7.3f} {:10.3f} {:13.1%} {:18.1%}".format(*row))


def coverage(truth: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """For each column, the share of rows inside their 95% intervals."""
    return np.mean(np.abs(truth - mean) <= 1.96 * np.sqrt(variance), axis=0)


if __name__ == "__main__":
    main()
