"""A pendulum's GP-MPC problem for IPOPT, and the moments of a process in CasADi's own symbols."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import casadi as ca
import numpy as np

import gaussprop

STEP, MOST_TORQUE, TARGET = 0.1, 6.0, np.array([0.8, 0.0])


def learn(points: int) -> gaussprop.GaussianProcess:
    """From angle, velocity and torque to the change of the first two."""
    rng = np.random.default_rng(0)
    inputs = rng.uniform([-2, -4, -MOST_TORQUE], [2, 4, MOST_TORQUE], (points, 3))
    angle, velocity, torque = inputs.T
    push = STEP * (torque - 9.81 * np.sin(angle) - 0.2 * velocity)
    changes = np.column_stack([STEP * (velocity + push), push])
    changes += rng.normal(0, [0.005, 0.02], changes.shape)
    return gaussprop.GaussianProcess(inputs, changes, [2, 8, 12], [0.5, 1.5], [0.005, 0.02])


def symbolic_moments(gp: gaussprop.GaussianProcess) -> ca.Function:
    """The textbook formulas, with everything that does not depend on the input worked out first."""
    (E, D), n = gp.lengthscales.shape, len(gp.inputs)
    precision, variance = gp.lengthscales**-2.0, gp.signal_std**2
    gaps = (gp.inputs[:, None] - gp.inputs) ** 2
    inverse = [
        np.linalg.inv(variance[i] * np.exp(-0.5 * gaps @ precision[i]) + noise**2 * np.eye(n))
        for i, noise in enumerate(gp.noise_std)
    ]
    beta = [inverse[i] @ gp.targets[:, i] for i in range(E)]

    # Matrices the size of the state are fastest as scalar expressions, and the rest as matrices.
    wide, weights = ca.SX.sym("s", D, D), ca.SX.sym("w", D)
    R = wide @ ca.diag(weights) + np.eye(D)
    shrink = ca.Function("shrink", [wide, weights], [ca.inv(R), ca.det(R) ** -0.5])

    m, s = ca.MX.sym("m", D), ca.MX.sym("s", D, D)
    x = gp.inputs - ca.repmat(m.T, n)
    p = [x @ np.diag(precision[i]) for i in range(E)]
    log_k = [np.log(variance[i]) - 0.5 * ca.sum2(p[i] * x) for i in range(E)]
    M, S, V = ca.MX(E, 1), ca.MX(E, E), ca.MX(D, E)
    for i in range(E):
        inverse_R, scale = shrink(s, precision[i])
        t = p[i] @ inverse_R
        weighted = variance[i] * scale * beta[i] * ca.exp(-0.5 * ca.sum2(t * x))
        M[i], V[:, i] = ca.sum1(weighted), s @ (t.T @ weighted)
    for i, j in combinations_with_replacement(range(E), 2):
        inverse_R, scale = shrink(s, precision[i] + precision[j])
        a, b, ones = p[i] @ (inverse_R @ s), p[j] @ (inverse_R @ s), np.ones((n, 1))
        left = ca.horzcat(a, log_k[i] + 0.5 * ca.sum2(a * p[i]), ones)
        right = ca.horzcat(p[j], ones, log_k[j] + 0.5 * ca.sum2(b * p[j]))
        pairs = np.outer(beta[i], beta[j]) - (i == j) * inverse[i]
        S[i, j] = S[j, i] = scale * ca.dot(pairs, ca.exp(left @ right.T)) - M[i] * M[j]
    return ca.Function("symbolic", [m, s], [M, S + np.diag(variance + gp.noise_std**2), V])


def controller(moments: ca.Function, horizon: int, hessian: str) -> Callable[[], Any]:
    """A call that finds the torques of least expected cost, with a 95% limit on the velocity."""
    torques = ca.MX.sym("torques", horizon)
    mean, cov = ca.MX(ca.DM.zeros(2)), ca.MX(1e-3 * ca.DM.eye(2))
    weights, cost, speeds = np.diag([1.0, 0.05]), 1e-3 * ca.sumsqr(torques), []
    for torque in ca.vertsplit(torques):
        change, change_cov, cross = moments(ca.vertcat(mean, torque), ca.diagcat(cov, 0))
        mean, cov = mean + change, cov + change_cov + cross[:2, :] + cross[:2, :].T
        cost += ca.bilin(weights, mean - TARGET) + ca.trace(weights @ cov)
        speeds.append(mean[1] + 1.645 * ca.sqrt(cov[1, 1]))
    options = {"print_level": 0, "sb": "yes", "hessian_approximation": hessian, "tol": 1e-6}
    problem = {"x": torques, "f": cost, "g": ca.vertcat(*speeds)}
    solver = ca.nlpsol(
        "mpc", "ipopt", problem, {"print_time": False, "error_on_fail": True, "ipopt": options}
    )
    return lambda: solver(x0=0, lbx=-MOST_TORQUE, ubx=MOST_TORQUE, ubg=1.4)
