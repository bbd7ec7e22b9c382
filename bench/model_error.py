"""How often the 95% bands of rollouts, filters and smoothers hold plants drawn from the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import gaussprop
from gaussprop import GaussianProcess, Linear
from gaussprop.pieces import Chain, Select, Stack, Sum

SEEDS, ERRORS = range(1000, 1020), ("persistent", "independent")
HORIZONS, PARTICLES, PLANTS = [1, 10, 100], 200, 16
STEPS, START_STD, Z = 150, 0.1, 1.96


def pendulum(rng: np.random.Generator) -> GaussianProcess:
    x = rng.uniform(-2, 2, (40, 3))
    change = 0.1 * np.c_[x[:, 1], 0.3 * x[:, 2] - np.sin(x[:, 0]) - 0.3 * x[:, 1]]
    return GaussianProcess(x, rng.normal(change, 0.01), 2.5, 0.2, 0.01)


def still(rng: np.random.Generator, n: int, D: int) -> GaussianProcess:
    """A state that only the model's error moves."""
    return GaussianProcess(rng.uniform(-2, 2, (n, D)), rng.normal(0, 0.02, (n, D)), 0.7, 0.1, 0.02)


def driven(rng: np.random.Generator) -> np.ndarray:
    return np.repeat(rng.normal(size=STEPS // 10), 10)[:, None]


def systems(rng: np.random.Generator) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each with its start and its controls."""
    yield "Driven pendulum", pendulum(rng), [1, 0], driven(rng)
    x = rng.uniform(-2, 2, (15, 2))
    lag = GaussianProcess(x, rng.normal(0.05 * np.sin(2 * x[:, 0]), 0.01), 1, 0.1, 0.01)
    yield "Driven first-order lag", Sum(Linear([-0.1, 0.1]), lag), [0], driven(rng)
    for n, D in (12, 1), (40, 2), (100, 4):
        yield f"At rest, {D} in the state", still(rng, n, D), rng.uniform(-1, 1, D), None
    drift = Sum(Linear(0, 0.1), GaussianProcess([-50], [0], 1, 0.03, 0.002))
    yield "Drifting, with no data", drift, [0], None


def sensed_systems(rng: np.random.Generator) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each with its sensor and its start."""
    x = rng.uniform(-2, 2, 10)
    sensor = Sum(
        Linear(1), GaussianProcess(x, rng.normal(0.1 * np.sin(2 * x), 0.05), 0.7, 0.3, 0.05)
    )
    yield "Slow state, learned sensor", Linear([0, 0], noise_std=0.002), sensor, [0.5]
    yield "Learned pendulum, angle measured", pendulum(rng), Linear([1, 0], noise_std=0.05), [1, 0]
    yield "Learned pendulum and sensor", pendulum(rng), Chain(Select(2, [0]), sensor), [1, 0]


def covers(states: np.ndarray, estimate: Any, rows: Any) -> np.ndarray:
    stds = np.sqrt(np.einsum("tii->ti", estimate.covs))
    return (abs(states - estimate.means) < Z * stds)[..., rows, :].mean(-1)


def simulate(transition: Any, sensor: Any, start: Any, controls: Any, seed: int) -> Any:
    """The states and the measurements of plants, each with its own draw of both pieces."""
    E, M = len(start[0]), sensor.n_outputs
    state, inputs = Select(E + M + 1, range(E)), Select(E + M + 1, [*range(E), E + M])
    # The last entries are the measurement of the state before.
    plant = Stack(Sum(state, Chain(inputs, transition)), Chain(state, sensor))
    padded = np.pad(start[0], (0, M)), np.pad(start[1], (0, M)), np.r_[controls, [[0]]]
    paths = gaussprop.sample_rollouts(
        plant, *padded, differences=False, particles=PLANTS, seed=seed
    )
    return zip(paths[:, 1:-1, :E], paths[:, 2:, E:], strict=True)


def main() -> None:
    found: dict[tuple[str, str, str], list[np.ndarray]] = {}
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        for name, model, mean, controls in systems(rng):
            arguments = model, mean, np.zeros((len(mean), len(mean))), controls
            paths = gaussprop.sample_rollouts(
                *arguments, steps=STEPS, particles=PARTICLES, seed=seed
            )
            for error in ERRORS:
                bands = gaussprop.rollout(*arguments, steps=STEPS, model_error=error)
                found.setdefault((name, "rollout", error), []).extend(
                    covers(paths, bands, HORIZONS)
                )
        for name, transition, sensor, mean in sensed_systems(rng):
            start, controls = (mean, START_STD**2 * np.eye(len(mean))), driven(rng)
            for states, seen in simulate(transition, sensor, start, controls, seed):
                for run in gaussprop.filter_states, gaussprop.smooth_states:
                    for error in ERRORS:
                        bands = run(transition, sensor, *start, seen, controls, model_error=error)
                        shares = covers(states, bands, np.subtract(HORIZONS, 1))
                        found.setdefault((name, run.__name__, error), []).append(shares)
    print(f"Coverage after {HORIZONS} steps")
    for key, rows in found.items():
        print(*key, ", ".join(f"{share:.0%}" for share in np.mean(rows, 0)), sep=" | ")


if __name__ == "__main__":
    main()
