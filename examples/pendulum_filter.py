"""Recover a real pendulum's velocity from noisy angles.

    python examples/pendulum_filter.py DATA

DATA holds three swing-ups, with the columns time, angle, velocity and torque. They are from the
Underactuated Robotics Lab of DFKI RIC (torque_limited_simple_pendulum, BSD-3-Clause). Each is
filtered in turn, with a model of the other two.
"""

import argparse
from pathlib import Path

import numpy as np

import gaussprop

LOGS = "ddp", "direct_collocation", "energy_shaping"
DT, NOISE_STD = 0.05, 0.05


def logs_folder(path: str) -> Path:
    """The folder with the logs, given it or the one above it."""
    for folder in Path(path), Path(path) / "pendulum":
        if (folder / "ddp.csv").is_file():
            return folder
    raise argparse.ArgumentTypeError(f"found no ddp.csv in {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=logs_folder, help=f"the folder with {LOGS[0]}.csv and others")
    folder = parser.parse_args().data
    logs = {}
    for name in LOGS:
        table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        logs[name] = table[:, 1:3], table[:, 3], table[:, 0]

    known = gaussprop.Linear([[0, DT, 0], [0, 0, 0]])
    sensor = gaussprop.Linear([1, 0], noise_std=NOISE_STD)
    rng = np.random.default_rng(0)
    print(f"RMS error of velocity in rad/s, from angles with noise of {NOISE_STD} rad.")
    print("The floor is the central difference of the angles without noise. Data: DFKI RIC.")
    print("log                 backward difference  filter  central difference  smoother  floor")
    for name in LOGS:
        states, torques, times = zip(*(logs[other] for other in LOGS if other != name), strict=True)
        model = gaussprop.fit_dynamics(states, torques, times=times, dt=DT, angles=[0], known=known)
        truth, controls = gaussprop.resample_log(*logs[name], DT)
        angles = truth[:, 0] + NOISE_STD * rng.standard_normal(len(truth))

        problem = model, sensor, [angles[0], 0], np.diag([NOISE_STD**2, 1]), angles[1:], controls
        velocities = (
            np.diff(angles) / DT,
            gaussprop.filter_states(*problem).means[:, 1],
            np.gradient(angles, DT)[1:],
            gaussprop.smooth_states(*problem).means[:, 1],
            np.gradient(truth[:, 0], DT)[1:],
        )
        errors = np.sqrt(np.mean((velocities - truth[1:, 1]) ** 2, axis=1))
        print("{:<19} {:19.3f} {:7.3f} {:19.3f} {:9.3f} {:6.3f}".format(name, *errors))


if __name__ == "__main__":
    main()
