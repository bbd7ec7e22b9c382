"""Predict a real double pendulum up to half a second ahead, and score the bands.

    python examples/pendulum_rollouts.py DATA

DATA is as for double_pendulum.py: logs from the Underactuated Robotics Lab of DFKI RIC
(dfki-ric-underactuated-lab/double_pendulum, BSD-3-Clause). Each run is predicted in turn, by
a model of the other three.
"""

import argparse
from pathlib import Path

import numpy as np
from double_pendulum import NAMES, logs_folder, read_run
from numpy.lib.stride_tricks import sliding_window_view

import gaussprop

Log = tuple[np.ndarray, np.ndarray]

DT, STEPS, RUNS = 0.05, 10, [1, 2, 3, 4]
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


def least_squares(logs: list[Log], starts: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """The last states, by a linear model of the features that `fit_dynamics` sees."""

    def features(states: np.ndarray, torques: np.ndarray) -> np.ndarray:
        angles, velocities = np.hsplit(states, 2)
        return np.c_[np.ones(len(states)), np.sin(angles), np.cos(angles), velocities, torques]

    design = np.vstack([features(states[:-1], torques) for states, torques in logs])
    changes = np.vstack([np.diff(states, axis=0) for states, _ in logs])
    weights, states = np.linalg.lstsq(design, changes, rcond=None)[0], starts
    for t in range(STEPS):
        states = states + features(states, controls[:, t]) @ weights
    return states


def windows(log: Log) -> Log:
    """The states and the controls from every start in a run."""
    states, torques = log
    return (
        sliding_window_view(states, STEPS + 1, axis=0).swapaxes(1, 2),
        sliding_window_view(torques, STEPS, axis=0).swapaxes(1, 2),
    )


def compare_runs(logs: list[Log], held_out: list[int], horizon: int | None) -> gaussprop.Dynamics:
    """Print the last step's errors over those of least squares, and return the last model."""
    spread, rows = np.vstack([states for states, _ in logs]).std(0), {}
    for run in held_out:
        others = logs[: run - 1] + logs[run:]
        model = gaussprop.fit_dynamics(
            *zip(*others, strict=True), dt=DT, angles=[0, 1], horizon=horizon
        )
        truth, controls = windows(logs[run - 1])
        means, covs = gaussprop.rollout(model, truth[:, 0], CERTAIN, controls)
        error = truth[:, -1] - means[:, -1]
        linear = truth[:, -1] - least_squares(others, truth[:, 0], controls)
        covered = error**2 <= 1.96**2 * np.einsum("wee->we", covs[:, -1])
        rows[str(run)] = np.array([error**2, linear**2, covered]).mean(1)
    print("run  angle error  velocity error  over least squares  95% coverage  worst entry")
    for name, (ours, theirs, covered) in [*rows.items(), ("all", np.mean([*rows.values()], 0))]:
        ratio = np.sqrt(np.sum(ours / spread**2) / np.sum(theirs / spread**2))
        print(
            f"{name:<4} {np.sqrt(ours[:2].mean()):11.3f} {np.sqrt(ours[2:].mean()):15.2f}"
            f" {ratio:19.2f} {covered.mean():13.1%} {covered.min():12.0%}"
        )
    return model


def compare_methods(model: gaussprop.Dynamics, log: Log, particles: int) -> None:
    """Print the scores of each way to carry the model's error, from every start in a run."""
    truth, controls = windows(log)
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
    parser.add_argument(
        "--runs", type=int, nargs="+", choices=RUNS, default=RUNS, help="to hold out"
    )
    parser.add_argument("--plain", action="store_true", help="keep the fit of single steps")
    arguments = parser.parse_args()
    logs, last = [read_run(arguments.data, run) for run in RUNS], arguments.runs[-1]

    print(f"Data: DFKI RIC.\n\nAfter {STEPS} steps")
    model = compare_runs(logs, arguments.runs, None if arguments.plain else STEPS)
    print(f"\nRun {last}")
    compare_methods(model, logs[last - 1], arguments.particles)

    if arguments.plot:
        states, torques = logs[last - 1]
        prediction = gaussprop.rollout(model, states[100], CERTAIN, torques[100:120])
        figure = gaussprop.plot_trajectory(prediction, states[100:121], dt=DT, names=NAMES)
        figure.suptitle(f"Run {last} of the DFKI RIC double pendulum")
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
