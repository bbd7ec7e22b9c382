"""Predict a real double pendulum up to half a second ahead, and score the bands.

    python examples/pendulum_rollouts.py DATA

DATA is as for double_pendulum.py: logs from the Underactuated Robotics Lab of DFKI RIC
(dfki-ric-underactuated-lab/double_pendulum, BSD-3-Clause). Runs 1 to 3 train, and run 4 tests.
"""

import argparse
from pathlib import Path

import numpy as np
from double_pendulum import NAMES, logs_folder, read_run, split
from numpy.lib.stride_tricks import sliding_window_view

import gaussprop

DT, STEPS = 0.05, 10
CERTAIN = np.zeros((4, 4))


def mean_only(
    model: gaussprop.pieces.PieceLike, starts: np.ndarray, controls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Feed back the mean alone, and sum the variances of the steps."""
    means, variances = [starts], [0 * starts]
    for t in range(STEPS):
        change = model.predict(np.hstack([means[-1], controls[:, t]]))
        means.append(means[-1] + change.mean)
        variances.append(variances[-1] + change.variance)
    return np.stack(means, 1), np.stack(variances, 1)


def score(
    model: gaussprop.pieces.PieceLike, states: np.ndarray, torques: np.ndarray, particles: int
) -> None:
    """Print the scores of each method, from every start in a run."""
    truth = sliding_window_view(states, STEPS + 1, axis=0).swapaxes(1, 2)
    controls = sliding_window_view(torques, STEPS, axis=0).swapaxes(1, 2)
    starts = truth[:, 0]
    methods = {"mean alone": mean_only(model, starts, controls)}
    for name in "independent", "persistent":
        means, covs = gaussprop.rollout(model, starts, CERTAIN, controls, model_error=name)
        methods[name] = means, np.einsum("...ee->...e", covs)
    paths = gaussprop.sample_rollouts(model, starts, CERTAIN, controls, particles=particles)
    methods["particles"] = paths.mean(1), paths.var(1, ddof=1)

    print("method       steps  angle error  velocity error  log loss  95% coverage  worst entry")
    for name, (means, variances) in methods.items():
        for t in 1, 5, STEPS:
            error, variance = truth[:, t] - means[:, t], variances[:, t]
            angle, velocity = (np.sqrt(np.mean(part**2)) for part in np.hsplit(error, 2))
            loss = np.mean(0.5 * (np.log(2 * np.pi * variance) + error**2 / variance))
            covered = np.mean(error**2 <= 1.96**2 * variance, axis=0)
            print(
                f"{name:<12} {t:5} {angle:12.3f} {velocity:15.2f} {loss:9.2f}"
                f" {covered.mean():13.1%} {covered.min():12.0%}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=logs_folder, help="the folder with run1.csv to run4.csv")
    parser.add_argument("--plot", type=Path, help="draw one rollout in this file")
    parser.add_argument("--particles", type=int, default=1000, help="for each start")
    arguments = parser.parse_args()
    states, torques = read_run(arguments.data, 4)

    print("Data: DFKI RIC.\n\nfit_gp on every second step, with raw angles")
    score(gaussprop.fit_gp(*split(arguments.data)[:2]), states, torques, arguments.particles)

    print("\nfit_dynamics on all steps, with angles")
    logs = [read_run(arguments.data, run) for run in (1, 2, 3)]
    model = gaussprop.fit_dynamics(*zip(*logs, strict=True), dt=DT, angles=[0, 1])
    score(model, states, torques, arguments.particles)

    if arguments.plot:
        prediction = gaussprop.rollout(model, states[100], CERTAIN, torques[100:120])
        figure = gaussprop.plot_trajectory(prediction, states[100:121], dt=DT, names=NAMES)
        figure.suptitle("Run 4 of the DFKI RIC double pendulum")
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
