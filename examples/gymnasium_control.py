"""Solve two of Gymnasium's control tasks by planning on a model that is learned from scratch.

    pip install gymnasium
    python examples/gymnasium_control.py --seed 0

The first episode takes random actions. Each later one plans on a model of all the episodes before
it, until one solves the task.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np

import gaussprop
from gaussprop import pieces

MOST_EPISODES = 5


class Task(NamedTuple):
    state_of: Callable[[np.ndarray], np.ndarray]
    angles: list[int]
    cost: pieces.Piece
    horizon: int
    is_solved: Callable[[np.ndarray, float], bool]
    """It takes an episode's states and its return."""


TASKS = {
    # The observation is the cosine and sine of the angle from upright, and the angle's rate. The
    # cost sees the rate, the sine and the cosine.
    "Pendulum-v1": Task(
        state_of=lambda seen: np.array([np.arctan2(seen[1], seen[0]), seen[2]]),
        angles=[0],
        cost=pieces.Chain(
            pieces.AngleFeatures(2, [0]), pieces.SaturatingCost([0, 0, 1], [0.02, 1, 1])
        ),
        horizon=40,
        # Within 0.1 rad of upright for the second half of the episode.
        is_solved=lambda states, _: np.abs(states[100:, 0]).max() < 0.1,
    ),
    # The cost sees the position, the velocity and the force. It aims past the flag, at 0.45, and it
    # saturates, so that backing away for a run-up costs little more than waiting.
    "MountainCarContinuous-v0": Task(
        state_of=lambda seen: seen,
        angles=[],
        cost=pieces.SaturatingCost([0.6, 0, 0], [4, 0, 0.01]),
        horizon=100,
        # Gymnasium's own threshold.
        is_solved=lambda _, total: total >= 90,
    ),
}


def run_episode(
    env: gymnasium.Env, task: Task, planner: gaussprop.Planner | None
) -> tuple[np.ndarray, np.ndarray, float]:
    """The states, the actions and the return. Without a planner, the actions are random."""
    states, actions, total, done = [task.state_of(env.reset()[0])], [], 0.0, False
    while not done:
        if planner is None:
            actions.append(env.action_space.sample())
        else:
            actions.append(planner.step(states[-1], np.zeros((2, 2))).controls[0])
        seen, reward, terminated, truncated, _ = env.step(actions[-1])
        states.append(task.state_of(seen))
        total, done = total + float(reward), terminated or truncated
    return np.array(states), np.array(actions), total


def solve(name: str, seed: int) -> None:
    env, task = gymnasium.make(name), TASKS[name]
    env.reset(seed=seed)
    env.action_space.seed(seed)
    planner, logs = None, []
    for episode in range(1, MOST_EPISODES + 1):
        if logs:
            model = gaussprop.fit_dynamics(
                *zip(*logs, strict=True), angles=task.angles, n_inducing=30
            )
            planner = gaussprop.Planner(
                model, task.cost, task.horizon, env.action_space.low, env.action_space.high
            )
        states, actions, total = run_episode(env, task, planner)
        logs.append((states, actions))
        solved = task.is_solved(states, total)
        outcome = "solved" if solved else "not solved"
        print(f"{name}, episode {episode}: {len(actions)} steps, return {total:.1f}, {outcome}")
        if solved:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    for name in TASKS:
        solve(name, seed)
