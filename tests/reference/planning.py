"""Planning problems in CasADi, and IPOPT's answers to them."""

import casadi as ca
import numpy as np


def ipopt(
    step,
    cost,
    horizon,
    start,
    lower,
    upper,
    *,
    rate_limits=None,
    rate_weights=0.0,
    previous=None,
    limits=None,
    bounds=0.0,
    guess=None,
):
    """The controls and cost that IPOPT finds, or None. `cost` takes the step's number too."""
    E, U = len(start), step.size1_in(1)
    X, C = ca.SX.sym("X", E, horizon), ca.SX.sym("U", U, horizon)
    changes = ca.diff(C if previous is None else ca.horzcat(ca.DM(previous), C), 1, 1)
    total = sum(cost(X[:, k], C[:, k], k) for k in range(horizon))
    total += ca.sum2(ca.DM(np.broadcast_to(rate_weights, U)).T @ changes**2)
    rows = [(X - step.map(horizon)(ca.horzcat(ca.DM(start), X[:, :-1]), C), 0, 0)]
    if rate_limits is not None:
        rows.append((changes, -np.asarray(rate_limits), rate_limits))
    if limits is not None:
        rows.append((limits.map(horizon)(X), -np.inf, bounds))
    least, most = (
        np.concatenate([np.broadcast_to(row[side], row[0].shape[::-1]).ravel() for row in rows])
        for side in (1, 2)
    )
    problem = dict(x=ca.veccat(X, C), f=total, g=ca.veccat(*(row[0] for row in rows)))
    options = dict(print_level=0, sb="yes", tol=1e-12, bound_relax_factor=0, max_iter=500)
    if guess is not None:  # A wide barrier would push it out of a shallow minimum.
        options.update(mu_init=1e-8, bound_push=1e-8, bound_frac=1e-8)
    solver = ca.nlpsol("reference", "ipopt", problem, dict(print_time=False, ipopt=options))
    free = np.full(E * horizon, np.inf)
    if guess is None:
        guess = np.tile(start, (horizon, 1)), np.zeros((horizon, U))
    found = solver(
        x0=np.r_[guess[0].ravel(), guess[1].ravel()],
        lbx=np.r_[-free, np.broadcast_to(lower, (horizon, U)).ravel()],
        ubx=np.r_[free, np.broadcast_to(upper, (horizon, U)).ravel()],
        lbg=least,
        ubg=most,
    )
    if not solver.stats()["success"]:
        return None
    return found["x"].full().ravel()[E * horizon :].reshape(horizon, U), float(found["f"])


def runge_kutta(rate, n_states, n_controls, dt):
    """The function from a state and controls to the next state."""
    x, u = ca.SX.sym("x", n_states), ca.SX.sym("u", n_controls)
    a = rate(x, u)
    b = rate(x + dt / 2 * a, u)
    c = rate(x + dt / 2 * b, u)
    return ca.Function("step", [x, u], [x + dt / 6 * (a + 2 * b + 2 * c + rate(x + dt * c, u))])


def of_state(n_states, expression):
    x = ca.SX.sym("x", n_states)
    return ca.Function("limits", [x], [expression(x)])


def cart_pole(x, u):
    s, c = ca.sin(x[1]), ca.cos(x[1])
    push = (u[0] + 0.1 * s * (0.5 * x[3] ** 2 - 9.81 * c)) / (1 + 0.1 * s**2)
    return ca.vertcat(x[2], x[3], push, (9.81 * s - c * push) / 0.5)


def quadrotor(x, u):
    return ca.vertcat(x[3:6], -u[0] * ca.sin(x[2]), u[0] * ca.cos(x[2]) - 9.81, u[1])


def bicycle(x, u):
    return ca.vertcat(x[3] * ca.cos(x[2]), x[3] * ca.sin(x[2]), x[3] * ca.tan(u[1]) / 2.5, u[0])


def reactor(x, u):
    """An exothermic stirred tank, with its concentration in mol/l and temperatures in kelvin."""
    burnt = 7.2e10 * ca.exp(-8750 / x[1]) * x[0]
    return ca.vertcat(1 - x[0] - burnt, 350 - x[1] + 209 * burnt + 2.09 * (u[0] - x[1]))


# Each has a step, a horizon, a start and its spread, a target, weights, bounds and options.
NONLINEAR = {
    "pendulum": (
        runge_kutta(lambda x, u: ca.vertcat(x[1], 15 * ca.sin(x[0]) + 3 * u), 2, 1, 0.05),
        40, [2, 0], [0.5, 1], [0, 0, 0], [1, 0.1, 0.01], [-4], [4], {},
    ),
    "van der Pol": (
        runge_kutta(lambda x, u: ca.vertcat((1 - x[1] ** 2) * x[0] - x[1] + u, x[0]), 2, 1, 0.2),
        50, [0, 1], [0.1, 0.2], [0, 0, 0], [1, 1, 1], [-1], [1],
        dict(limits=of_state(2, lambda x: -x[0] - 0.25)),
    ),
    "cart-pole": (
        runge_kutta(cart_pole, 4, 1, 0.04),
        50, [0, 3, 0, 0], [0.2, 0.1, 0.2, 0.2], [0] * 5, [5, 5, 0.1, 0.1, 0.01], [-25], [25], {},
    ),
    "quadrotor": (
        runge_kutta(quadrotor, 6, 2, 0.05),
        40, [-1, 0, 0, 0, 0, 0], [0.2] * 6, [1, 0, 0, 0, 0, 0, 9.81, 0],
        [10, 10, 0.1, 1, 1, 0.02, 0.01, 0.001], [2, -25], [18, 25],
        dict(limits=of_state(6, lambda x: ca.vertcat(0.3 - ca.norm_2(x[:2]), x[2] ** 2 - 0.36)),
             rate_limits=[2, 8], previous=[9.81, 0]),
    ),
    "bicycle": (
        runge_kutta(bicycle, 4, 2, 0.1),
        40, [0, 0, 0, 3], [0.5, 0.5, 0.3, 1], [12, 4, 0, 0, 0, 0], [1, 1, 1, 0.1, 0.1, 1],
        [-3, -0.5], [3, 0.5], dict(rate_weights=[0.1, 10]),
    ),
    "speed limit": (
        runge_kutta(lambda x, u: ca.vertcat(x[2:], u - 0.1 * x[2:] ** 3), 4, 2, 0.1),
        30, [3, 2, 0, 0], [1, 1, 0.3, 0.3], [0] * 6, [10, 10, 0.1, 0.1, 0.01, 0.01], [-3] * 2,
        [3] * 2, dict(limits=of_state(4, lambda x: ca.sumsqr(x[2:]) - 1)),
    ),
    "reactor": (
        runge_kutta(reactor, 2, 1, 0.02),
        60, [0.8, 330], [0.05, 3], [0.5, 350, 300], [100, 0.1, 0.001], [280], [320],
        dict(limits=of_state(2, lambda x: x[1] - 360)),
    ),
}  # fmt: skip
