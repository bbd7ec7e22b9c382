"""Learn to swing up and balance a simulated cart-pole from nothing.

    python examples/cartpole.py --seed 0

This is PILCO (Deisenroth and Rasmussen, 2011): after each trial, fit a model to all experience, and
optimise the policy on it. The state is position, velocity, angle from hanging down, and its rate.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import gaussprop
from gaussprop import pieces

CART, POLE, LENGTH, FRICTION, GRAVITY = 0.5, 0.5, 0.5, 0.1, 9.82
FORCE, DT, START_STD, NOISE_STD = 10.0, 0.1, 0.1, 0.01
ANGLE = 2
STEPS, SHORT_STEPS, MOST_STEPS = 40, 25, 320
RESTARTS, GOOD_COST = 6, 13.0
START = np.zeros(4), START_STD**2 * np.eye(4)
NAMES = "position (m)", "velocity (m/s)", "angle (rad)", "rate (rad/s)"

# The features are position, velocity, rate, sine and cosine. TIP maps them to the pole's tip.
FEATURES = pieces.AngleFeatures(4, [ANGLE])
TIP = gaussprop.Linear([[1, 0, 0, LENGTH, 0], [0, 0, 0, 0, -LENGTH]])
TARGET = np.array([0, LENGTH])
COST = pieces.Chain(FEATURES, TIP, pieces.SaturatingCost(TARGET, 0.25**-2))


def derivative(state: np.ndarray, force: float) -> np.ndarray:
    """The equations of motion, for a uniform rod."""
    _, velocity, angle, rate = state
    sin, cos = np.sin(angle), np.cos(angle)
    push = force - FRICTION * velocity + POLE * LENGTH / 2 * rate**2 * sin
    acceleration = (push + 0.75 * POLE * GRAVITY * sin * cos) / (CART + POLE - 0.75 * POLE * cos**2)
    spin = -1.5 / LENGTH * (acceleration * cos + GRAVITY * sin)
    return np.array([velocity, acceleration, rate, spin])


def advance(state: np.ndarray, force: float, substeps: int = 10) -> np.ndarray:
    h = DT / substeps
    for _ in range(substeps):
        a = derivative(state, force)
        b = derivative(state + h / 2 * a, force)
        c = derivative(state + h / 2 * b, force)
        state = state + h / 6 * (a + 2 * b + 2 * c + derivative(state + h * c, force))
    return state


def miss(states: np.ndarray) -> np.ndarray:
    """The distance from the tip to its target."""
    return np.linalg.norm(pieces.Chain(FEATURES, TIP).predict(states).mean - TARGET, axis=-1)


def run_trial(
    policy: pieces.Piece | None, rng: np.random.Generator, last: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true states, the measured states and the forces. Without a policy, forces are random.

    To save experience, a trial ends early if the pole is not up by then, unless it is the last.
    """
    states, seen, forces = [START_STD * rng.standard_normal(4)], [], []
    while True:
        seen.append(states[-1] + NOISE_STD * rng.standard_normal(4))
        failing = len(forces) >= SHORT_STEPS and miss(seen[-1]) > 0.25 and not last
        if failing or len(forces) == STEPS:
            return np.array(states), np.array(seen), np.array(forces)
        random = rng.uniform(-FORCE, FORCE)
        forces.append(random if policy is None else policy.predict(seen[-1]).mean[0])
        states.append(advance(states[-1], forces[-1]))


def new_policy(rng: np.random.Generator, centres: int = 30) -> pieces.Piece:
    """A weak, random network."""
    mean, cov, _ = FEATURES.propagate(*START)
    network = pieces.RbfPolicy(
        rng.multivariate_normal(mean, cov + 0.01 * np.eye(5), centres),
        0.1 * rng.standard_normal(centres),
        [1, 1, 1, 0.7, 0.7],
    )
    return pieces.Chain(FEATURES, network, pieces.Saturation(FORCE))


def improve(
    model: gaussprop.Dynamics, policy: pieces.Piece, rng: np.random.Generator
) -> gaussprop.PolicySearch:
    """Optimise the policy, and new ones too while the best is expected to do poorly."""
    searches = []
    with warnings.catch_warnings():
        # The next model will differ, so there is no use in converging on this one.
        warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
        for _ in range(1 + RESTARTS):
            searches.append(
                gaussprop.optimise_policy(model, COST, *START, policy, SHORT_STEPS, progress=False)
            )
            if searches[-1].cost < GOOD_COST:
                break
            policy = new_policy(rng)
    return min(searches, key=lambda search: search.cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="write the last trial to this CSV file")
    parser.add_argument("--plot", type=Path, default="cartpole.png", help="default: %(default)s")
    arguments = parser.parse_args()
    rng, began = np.random.default_rng(arguments.seed), time.perf_counter()

    policy, model, logs, history, steps = new_policy(rng), None, [], [], 0
    print("trial  experience  predicted cost  cost  worst miss in last second  computing")
    while True:
        predicted = np.nan
        if logs:
            model = gaussprop.fit_dynamics(
                *zip(*logs, strict=True), dt=DT, angles=[ANGLE], start=model, progress=False
            )
            policy, predicted, *_ = improve(model, policy, rng)
        last = steps + 2 * STEPS > MOST_STEPS
        states, seen, forces = run_trial(policy if logs else None, rng, last)
        logs.append((seen, forces))
        steps += len(forces)
        cost, worst = COST.predict(states[1 : SHORT_STEPS + 1]).mean.sum(), miss(states[-11:]).max()
        history.append((cost, predicted, steps * DT))
        print(
            f"{len(logs):5} {steps * DT:9.1f} s {predicted:15.1f} {cost:5.1f} {worst:24.3f} m"
            f" {time.perf_counter() - began:8.1f} s",
            flush=True,
        )
        success = len(forces) == STEPS and worst < 0.1
        if success or last:
            break
    print(f"{'Success' if success else 'Failure'} after {steps * DT:.1f} s of interaction.")

    if arguments.save:
        table = np.c_[DT * np.arange(STEPS + 1), states[:, [0, ANGLE]]]
        np.savetxt(arguments.save, table, "%.6f", ",", header="time,position,angle", comments="")
    prediction = gaussprop.rollout(model, *START, policy=policy, steps=STEPS)
    draw(prediction, states, np.array(history), arguments.plot)


def draw(
    prediction: gaussprop.Trajectory, states: np.ndarray, history: np.ndarray, path: Path
) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("Install matplotlib to draw the result.")
        return
    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplot_mosaic([["curve", name] for name in NAMES])
    costs, predicted, experience = history.T
    gaussprop.plot_learning_curve(costs, predicted, experience=experience, ax=axes.pop("curve"))
    gaussprop.plot_trajectory(prediction, states, dt=DT, names=NAMES, axes=list(axes.values()))
    figure.savefig(path)
    print(f"Drew the learning curve and the last trial in {path}.")


if __name__ == "__main__":
    main()
