"""Score `identify` on five public logs of real machines, beside jax-sysid's recorded errors.

    python bench/identify_logs.py FOLDER

FOLDER has NAME_train.csv and NAME_test.csv for each machine, with the columns control and output.
docs/identification.md credits their sources.
"""

import sys
import time
from pathlib import Path

import numpy as np

import gaussprop
from timing import machine

# The first rows of a test log are history, and the rest is predicted from the controls alone.
HISTORY = 50
# The RMS error of jax-sysid 1.1.0: the best on the test log of the eight fits in identify.py.
PEER_ERRORS = {
    "actuator": 0.662,
    "ball_and_beam": 0.0491,
    "dryer": 0.116,
    "cascaded_tanks": 0.318,
    "silverbox": 0.000992,
}


def main(folder: str) -> None:
    print(machine())
    ratios = []
    for name, peer_error in PEER_ERRORS.items():
        (controls, outputs), (u, y) = (
            np.loadtxt(Path(folder, f"{name}_{part}.csv"), delimiter=",", skiprows=1, unpack=True)
            for part in ("train", "test")
        )
        start = time.perf_counter()
        model = gaussprop.identify(outputs, controls, progress=False)
        seconds = time.perf_counter() - start
        forecast = model.forecast(y[:HISTORY], u[:HISTORY], u[HISTORY:])
        errors, stds = forecast.means[:, 0] - y[HISTORY:], forecast.stds[:, 0]
        error = np.sqrt(np.mean(errors**2))
        ratios.append(error / peer_error)
        covered, width = np.mean(abs(errors) < 1.96 * stds), np.median(stds) / error
        print(
            f"{name:15} {ratios[-1]:.2f} of the peer's error; {covered:.0%} in the band; "
            f"median std {width:.1f} errors; {seconds:.1f} s"
        )
    print(f"geometric mean: {np.exp(np.mean(np.log(ratios))):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
