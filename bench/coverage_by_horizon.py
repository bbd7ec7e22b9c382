"""How often the 95% bands of `fit_dynamics` and `identify` cover simulated machines.

    python bench/coverage_by_horizon.py [whole | hidden]

Each model of a whole state sees 300 steps, and predicts 20 new runs from their true states. Each
model of a hidden state forecasts its last output from 200 starts in a new log.
"""

import sys
from pathlib import Path

import numpy as np

import gaussprop
import machines

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reference.machines import WHOLE, whole_state_log

SEEDS, RUNS, SETTLING, HORIZONS = range(10, 14), 20, 30, [1, 10, 100]
# Each machine with a hidden state, the rows of its log, and its angles.
HIDDEN = (
    (machines.motor, 300, [1]),
    (machines.spinner, 1000, [0]),
    (machines.resonance, 500, []),
    (machines.furnace, 148, []),
)
HIDDEN_SEEDS, NEW_ROWS = range(20, 28), 4000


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


def whole_states() -> None:
    print("process noise  sensor noise  coverage at 1, 10 and 100 steps")
    for noises in (0.01, 0), (0.01, 0.02), (0, 0.02):
        shares = np.mean([coverage(name, seed, *noises) for name in WHOLE for seed in SEEDS], 0)
        print("{:13} {:13} {:9.1%} {:7.1%} {:7.1%}".format(*noises, *shares), flush=True)


def hidden_states() -> None:
    print("machine    coverage at 1, 10 and 100 steps, the least at 100, and stated std over error")
    rows_ahead = np.subtract(HORIZONS, 1)
    for machine, rows, angles in HIDDEN:
        shares, widths = [], []
        for rng in map(np.random.default_rng, HIDDEN_SEEDS):
            (u, y), (new_u, new_y) = machine(rng, rows), machine(rng, NEW_ROWS)
            model = gaussprop.identify(y, u, angles=angles, progress=False)
            report = gaussprop.validate(model, new_y, new_u, horizon=HORIZONS[-1])
            shares.append(report.coverage[rows_ahead, -1])
            widths.append((report.stds / report.errors)[rows_ahead, -1])
        figures = [f"{share:7.1%}" for share in [*np.mean(shares, 0), np.min(shares, 0)[-1]]]
        print(f"{machine.__name__:10}", *figures, np.median(widths, 0).round(2), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["whole", "hidden"]:
        {"whole": whole_states, "hidden": hidden_states}[name]()
