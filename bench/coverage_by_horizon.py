"""How often the 95% bands of `fit_dynamics` cover the true state of simulated machines.

Each fit sees 300 steps. It then predicts 20 new runs from their true states.
"""

import sys
from pathlib import Path

import numpy as np

import gaussprop

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reference.machines import WHOLE, whole_state_log

SEEDS, RUNS, SETTLING, HORIZONS = range(10, 14), 20, 30, [1, 10, 100]


def coverage(name: str, seed: int, process_std: float, sensor_std: float) -> np.ndarray:
    states, controls = whole_state_log(name, 300, seed, process_std)
    seen = np.random.default_rng([seed, 1]).normal(states, sensor_std)
    model = gaussprop.fit_dynamics(seen, controls, angles=WHOLE[name][2], progress=False)
    steps = SETTLING + HORIZONS[-1]
    logs = [whole_state_log(name, steps, 1000 * seed + k, process_std) for k in range(RUNS)]
    truth, controls = (np.array(part)[:, SETTLING:] for part in zip(*logs, strict=True))
    means, covs = gaussprop.rollout(model, truth[:, 0], np.zeros(2 * truth.shape[2:]), controls)
    inside = (means - truth) ** 2 <= 1.96**2 * np.einsum("whee->whe", covs)
    return inside[:, HORIZONS].mean(axis=(0, 2))


if __name__ == "__main__":
    print("process noise  sensor noise  coverage at 1, 10 and 100 steps")
    for noises in (0.01, 0), (0.01, 0.02), (0, 0.02):
        shares = np.mean([coverage(name, seed, *noises) for name in WHOLE for seed in SEEDS], 0)
        print("{:13} {:13} {:9.1%} {:7.1%} {:7.1%}".format(*noises, *shares), flush=True)
