"""Fly a planar quadrotor past an obstacle, first on its physics alone and then on a learned model.

python examples/quadrotor.py [picture.png]
"""

import sys

import casadi as ca
import matplotlib.pyplot as plt
import numpy as np

import gaussprop
from gaussprop import pieces

DT, STEPS, HORIZON = 0.04, 300, 25
OBSTACLE, RADIUS, FLOOR, MOST_TILT = np.array([1.12, 1.42]), 0.25, 0.62, 0.55
# The gusts change the two velocities and the rate of tilt.
GUST_STD = np.array([0, 0, 0, 0.005, 0.005, 0.005])

# The state is (x, z, tilt) and their rates. The controls are thrust / mass and torque / inertia.
x, u = ca.SX.sym("x", 6), ca.SX.sym("u", 2)


def change(strength: float, drag: float) -> ca.Function:
    """The change of state in one step, in a wind of 1 m/s."""
    push = strength * u[0] * ca.vertcat(-ca.sin(x[2]), ca.cos(x[2])) - ca.DM([0, 9.81])
    accelerations = ca.vertcat(push - drag * (x[3:5] - ca.DM([1, 0])), u[1])
    step = ca.vertcat(DT * x[3:] + DT**2 / 2 * accelerations, DT * accelerations)
    return ca.Function("change", [x, u], [step])


PHYSICS, VEHICLE = pieces.from_casadi(change(1.0, 0.0)), change(0.88, 0.4)
DEPTHS = ca.Function(
    "depths", [x], [ca.vertcat(RADIUS - ca.norm_2(x[:2] - OBSTACLE), FLOOR - x[1])]
)
CONSTRAINTS = [
    gaussprop.ChanceConstraints(pieces.from_casadi(DEPTHS), 0.0),
    gaussprop.ChanceConstraints([[0, 0, 1, 0, 0, 0], [0, 0, -1, 0, 0, 0]], MOST_TILT),
]
COST = pieces.QuadraticCost(np.zeros(8), [50, 50, 0.1, 1, 1, 0.02, 0.01, 0.001])


def figure_of_eight(steps: int) -> np.ndarray:
    t, reference = DT * np.arange(steps), np.zeros((steps, 8))
    reference[:, :2] = np.c_[1.5 * np.sin(t), 1 + 0.5 * np.sin(2 * t)]
    reference[:, 3:5], reference[:, 6] = np.c_[1.5 * np.cos(t), np.cos(2 * t)], 9.81
    return reference


def fly(model: pieces.PieceLike, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The states and controls of one flight."""
    planner = gaussprop.Planner(model, COST, HORIZON, [2, -25], [18, 25], [1, 8], CONSTRAINTS)
    reference = figure_of_eight(STEPS + HORIZON)
    state, states, controls = reference[0, :6], [], []
    for k in range(STEPS):
        plan = planner.step(state, np.zeros((6, 6)), reference[k + 1 : k + 1 + HORIZON])
        states.append(state)
        controls.append(plan.controls[0])
        state = rng.normal(state + VEHICLE(state, controls[-1]).full()[:, 0], GUST_STD)
    return np.array(states), np.array(controls)


def main() -> None:
    rng, reference = np.random.default_rng(0), figure_of_eight(STEPS)
    log = fly(PHYSICS, rng)
    model = gaussprop.fit_dynamics(
        *log, known=PHYSICS, features=[2, 3, 4, 6], outputs=[3, 4], n_inducing=30
    )
    _, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.add_patch(plt.Circle(tuple(OBSTACLE), RADIUS, color="0.85"))
    axes.axhspan(0.4, FLOOR, color="0.85", linewidth=0)
    axes.plot(*reference[:160, :2].T, "k--", linewidth=0.8, label="Reference")
    for name, states in ("Physics alone", log[0]), ("Learned model", fly(model, rng)[0]):
        error = np.sqrt(((states - reference[:, :6])[:, :2] ** 2).sum(1).mean())
        hits = (DEPTHS.map(STEPS)(states.T).full() > 0).any(0).mean()
        summary = f"{name}: error {100 * error:.1f} cm, {hits:.0%} of steps past a limit"
        print(summary)
        axes.plot(*states[:, :2].T, label=summary)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="z (m)", ylim=(0.4, 2.1))
    axes.legend(loc="upper left", frameon=False)
    plt.savefig(sys.argv[1], dpi=100) if len(sys.argv) > 1 else plt.show()


if __name__ == "__main__":
    main()
