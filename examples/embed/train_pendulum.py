"""Learn a pendulum's dynamics near upright from short random trials, for pendulum.c.

python examples/embed/train_pendulum.py MODEL
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import gaussprop

PERIOD, SUBSTEPS = 0.01, 10


def trial(start: NDArray[np.float64], torques: NDArray[np.float64]) -> NDArray[np.float64]:
    """The angle from upright and the angular velocity, before and after each torque."""
    (angle, velocity), states = start, [start]
    for torque in torques:
        for _ in range(SUBSTEPS):
            velocity += PERIOD / SUBSTEPS * (9.81 * np.sin(angle) - 0.1 * velocity + torque)
            angle += PERIOD / SUBSTEPS * velocity
        states.append(np.array([angle, velocity]))
    return np.array(states)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="where to save the model")
    path = parser.parse_args().model
    rng = np.random.default_rng(0)
    torques = list(rng.uniform(-8, 8, (20, 4, 1)))
    states = [
        trial(rng.uniform([-0.8, -2], [0.8, 2]), each[:, 0]) + rng.normal(0, [1e-4, 1e-3], (5, 2))
        for each in torques
    ]
    gaussprop.fit_dynamics(states, torques, dt=PERIOD, angles=[0]).save(path)


if __name__ == "__main__":
    main()
