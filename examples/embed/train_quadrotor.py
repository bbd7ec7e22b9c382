"""Learn the quadrotor of examples/quadrotor.py from one flight, and save it for quadrotor.c.

python examples/embed/train_quadrotor.py MODEL OBSTACLES
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import gaussprop

sys.path.append(str(Path(__file__).parents[1]))
from quadrotor import DEPTHS, PHYSICS, fly

SENSOR_STD = np.repeat([0.001, 0.005], 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="where to save the model, with its physics")
    parser.add_argument("obstacles", help="where to save the function that the constraints bound")
    paths, rng = parser.parse_args(), np.random.default_rng(0)
    states, controls = fly(PHYSICS, rng)
    measured = rng.normal(states, SENSOR_STD)
    gaussprop.fit_dynamics(
        measured, controls, known=PHYSICS, features=[2, 3, 4, 6], outputs=[3, 4], n_inducing=30
    ).save(paths.model)
    gaussprop.pieces.from_casadi(DEPTHS).save(paths.obstacles)


if __name__ == "__main__":
    main()
