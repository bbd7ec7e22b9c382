"""Control a pendulum with your own CasADi problem, on a learned model under a chance constraint.

gaussprop supplies the model's mean as a symbolic function, and the margins that the constraint
needs along each plan. IPOPT does the rest, as acados or do-mpc could.

python examples/casadi_mpc.py
"""

import casadi as ca
import numpy as np

import gaussprop
from gaussprop import pieces
from gaussprop.casadi import mean_function

DT, HORIZON, STEPS, MOST_TORQUE, MOST_SPEED = 0.1, 10, 30, 8.0, 1.0
# The state is the angle and its rate, and the cost also sees the torque.
START, TARGET, WEIGHTS = np.array([-0.8, 0.0]), np.array([0.8, 0, 7]), np.array([10, 0.1, 0.001])


def pendulum(states: np.ndarray, torques: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    angle, speed = states.T
    push = DT * (torques - 9.81 * np.sin(angle) - 0.2 * speed)
    return rng.normal(states + np.stack([DT * (speed + push / 2), push], -1), [0.002, 0.03])


def learn(rng: np.random.Generator) -> gaussprop.Dynamics:
    torques, states = rng.uniform(-MOST_TORQUE, MOST_TORQUE, 150), [START]
    for torque in torques:
        states.append(pendulum(states[-1], torque, rng))
    return gaussprop.fit_dynamics(np.array(states), torques, angles=[0], n_inducing=20)


def controller(model: gaussprop.Dynamics) -> ca.Function:
    """From the state, the margins and a guess at the plan, to the plan's states and torques."""
    opti, change = ca.Opti(), mean_function(model).map(HORIZON)
    states, torques = opti.variable(2, HORIZON + 1), opti.variable(1, HORIZON)
    start, margins = opti.parameter(2), opti.parameter(1, HORIZON)
    before, after = states[:, :-1], states[:, 1:]
    opti.minimize(ca.sum2(WEIGHTS[None] @ (ca.vertcat(after, torques) - TARGET) ** 2))
    opti.subject_to(states[:, 0] == start)
    opti.subject_to(after == before + change(ca.vertcat(before, torques)))
    opti.subject_to(opti.bounded(-MOST_TORQUE, torques, MOST_TORQUE))
    opti.subject_to(after[1, :] + margins <= MOST_SPEED)
    options = {"print_time": False, "expand": True, "error_on_fail": True}
    opti.solver("ipopt", options, {"print_level": 0, "sb": "yes"})
    return opti.to_function("mpc", [start, margins, states, torques], [states.T, torques.T])


def main() -> None:
    rng = np.random.default_rng(0)
    model = learn(rng)
    solve = controller(model)
    # This planner never plans. Its cost sets the feedback that the margins allow for.
    planner = gaussprop.Planner(
        model,
        pieces.QuadraticCost(TARGET, WEIGHTS),
        HORIZON,
        -MOST_TORQUE,
        MOST_TORQUE,
        constraints=gaussprop.ChanceConstraints([0, 1], MOST_SPEED, 0.95),
    )
    for name, tightened in ("Without margins", False), ("With margins", True):
        speeds = []
        for _ in range(5):
            state, states, torques = START, np.tile(START, (HORIZON + 1, 1)), np.zeros((HORIZON, 1))
            for _ in range(STEPS):
                margins = planner.tighten(states, torques, np.zeros((2, 2))).margins * tightened
                states, torques = (m.full() for m in solve(state, margins.T, states.T, torques.T))
                state = pendulum(state, torques[0, 0], rng)
                speeds.append(state[1])
                # The next step starts from this plan, moved on by one step.
                states, torques = np.r_[states[1:], states[-1:]], np.r_[torques[1:], torques[-1:]]
        too_fast = np.mean(np.array(speeds) > MOST_SPEED)
        print(f"{name}: {too_fast:.0%} of steps too fast, final angle {state[0]:.2f}")


if __name__ == "__main__":
    main()
