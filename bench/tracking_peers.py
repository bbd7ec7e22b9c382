"""Other controllers for the quadrotor, written with CasADi on the same Gaussian process.

Each holds its limits short by margins that it finds along its last plan, under a fixed LQR gain
(Hewing, Kabzan and Zeilinger, 2020; Lahr et al., 2023).
"""

from types import SimpleNamespace

import casadi as ca
import numpy as np
import scipy.linalg

import gaussprop
import tracking_task as task
from tracking_task import LIMITS, Array, Controller, E, Flight, U, u, x

QUANTILE = 1.645  # Of the standard normal, at 95%.
SLACK_PRICE = 1e3
CEILING = 10  # HPIPM's bounds have two sides. No flight comes near this one.
# The quickest of the settings tried that add under 1% to the cost in closed loop.
FATROP = dict(
    tolerance=1,
    constr_viol_tol=1,
    compl_inf_tol=1,
    mu_init=1e-2,
    bound_push=1e-4,
    linsol_it_ref=False,
)
# The most iterations, and the tolerance on complementarity. None of 160 random settings that fly
# as well is clearly quicker than the first, which usually takes one iteration.
HPIPM_STOPS = {"stopped early": (3, 0.3), "solved to 0.01": (50, 0.01)}
C = LIMITS.size1_out(0)


def residual_gp(log: Flight) -> gaussprop.GaussianProcess:
    points = np.c_[log.measured, log.controls][:-1]
    expected = task.NOMINAL.map(len(points))(points[:, :E].T, points[:, E:].T).full().T
    residuals = (log.measured[1:] - expected)[:, task.OUTPUTS]
    return gaussprop.fit_gp(
        points[:, task.FEATURES], residuals, n_inducing=task.INDUCING, progress=False
    )


def prediction(gp: gaussprop.GaussianProcess, z: ca.SX) -> tuple[ca.SX, ca.SX]:
    """The mean and variance of Titsias's sparse process, with all that is constant worked out."""
    means, variances = [], []
    for e, (points, scales) in enumerate(zip(gp.inducing_inputs, gp.lengthscales, strict=True)):
        signal, noise, identity = gp.signal_std[e], gp.noise_std[e], np.eye(len(points))
        own, cross = (
            np.exp(-0.5 * (((points[:, None] - others) / scales) ** 2).sum(-1))
            for others in (points, gp.inputs)
        )
        whiten = np.linalg.inv(np.linalg.cholesky(own + 1e-10 * identity))
        basis = signal / noise * whiten @ cross
        left, values, right = np.linalg.svd(basis, full_matrices=False)
        targets = right @ (gp.targets[:, e] - gp.prior_mean[e]) / noise
        weights = signal * whiten.T @ left @ (values / (1 + values**2) * targets)
        explained = np.linalg.qr((left * values / np.sqrt(1 + values**2)).T @ whiten, mode="r")
        offsets = ca.DM(points / scales) - ca.repmat((z / scales).T, len(points))
        kernel = ca.exp(-0.5 * ca.sum2(offsets**2))
        means.append(gp.prior_mean[e] + ca.dot(ca.DM(weights), kernel))
        unexplained = 1 - ca.sumsqr(ca.sparsify(ca.DM(explained)) @ kernel)
        variances.append(signal**2 * unexplained + noise**2)
    return ca.vertcat(*means), ca.vertcat(*variances)


class Model:
    """The next state and its slopes, and the covariance and margins after one more step."""

    def __init__(self, gp: gaussprop.GaussianProcess | None) -> None:
        after, variance = task.NOMINAL(x, u), ca.SX(task.GUST_STD**2)
        if gp:
            mean, learned = prediction(gp, ca.vertcat(x, u)[task.FEATURES])
            after[task.OUTPUTS] += mean
            variance[task.OUTPUTS] += learned
        self.step = ca.Function("step", [x, u], [after])
        slopes = ca.jacobian(after.T, ca.vertcat(x, u), dict(allow_forward=False))
        A, B = slopes[:, :E], slopes[:, E:]
        self.tangent = ca.Function("tangent", [x, u], [after, A, B])
        self.normals = ca.Function("normals", [x], [ca.jacobian(LIMITS(x), x)])

        first = task.figure_of_eight(1)[0]
        _, A0, B0 = (each.full() for each in self.tangent(first[:E], first[E:]))
        R = np.diag(10 * task.WEIGHTS[E:])
        value = scipy.linalg.solve_discrete_are(A0, B0, np.diag(task.WEIGHTS[:E]), R)
        closed = A - B @ np.linalg.solve(R + B0.T @ value @ B0, B0.T @ value @ A0)
        cov, reached = ca.SX.sym("cov", E, E), ca.SX.sym("reached", E)
        next_cov = ca.triu2symm(ca.triu(closed @ cov @ closed.T + ca.diag(variance)))
        normals = self.normals(reached)
        margins = QUANTILE * ca.sqrt(ca.sum2((normals @ next_cov) * normals))
        self.tighten = ca.Function(
            "tighten", [cov, x, u, reached], [next_cov, margins if gp else 0 * margins]
        )

    def margins(self, measured: ca.MX, plan: ca.MX) -> ca.MX:
        """(C, H), for a plan whose columns are points."""
        before = ca.horzcat(measured, plan[:E, :-1])
        sweep = self.tighten.mapaccum(plan.size2())
        return sweep(np.diag(task.SENSOR_STD**2), before, plan[E:, :], plan[:E, :])[1]


def ipopt_controller(model: Model, H: int = task.HORIZON) -> Controller:
    """IPOPT from Python, on CasADi's virtual machine, as most users first write it."""
    points, slack = ca.SX.sym("points", E + U, H), ca.SX.sym("slack", 1, H)
    target, margins = ca.SX.sym("target", E + U, H), ca.SX.sym("margins", C, H)
    states, controls = points[:E, :], points[E:, :]
    problem = dict(
        x=ca.veccat(points, slack),
        p=ca.veccat(x, u, target, margins),
        f=ca.sum2(ca.DM(task.WEIGHTS).T @ (points - target) ** 2 + SLACK_PRICE * slack),
        g=ca.veccat(
            states - model.step.map(H)(ca.horzcat(x, states[:, :-1]), controls),
            controls - ca.horzcat(u, controls[:, :-1]),
            LIMITS.map(H)(states) + margins - ca.repmat(slack, C),
        ),
    )
    options = dict(tol=1e-4, max_iter=60, warm_start_init_point="yes", mu_init=1e-3)
    quiet = dict(print_level=0, sb="yes")
    solver = ca.nlpsol("solver", "ipopt", problem, dict(print_time=False, ipopt=options | quiet))
    free, rates = np.full(E, np.inf), np.tile(task.RATE_LIMITS, H)
    bounds = dict(
        lbx=np.r_[np.tile(np.r_[-free, task.LOWER], H), np.zeros(H)],
        ubx=np.r_[np.tile(np.r_[free, task.UPPER], H), np.full(H, np.inf)],
        lbg=np.r_[np.zeros(E * H), -rates, np.full(C * H, -np.inf)],
        ubg=np.r_[np.zeros(E * H), rates, np.zeros(C * H)],
    )
    state, guess = ca.MX.sym("state", E), ca.MX.sym("guess", E + U, H)
    tighten = ca.Function("tighten", [state, guess], [ca.vec(model.margins(state, guess))])
    last = SimpleNamespace(plan=None, multipliers={})

    def control(measured: Array, previous: Array, reference: Array) -> Array:
        plan = reference if last.plan is None else last.plan
        given = np.r_[measured, previous, reference.ravel(), tighten(measured, plan.T).full()[:, 0]]
        found = solver(x0=np.r_[plan.ravel(), np.zeros(H)], p=given, **last.multipliers, **bounds)
        plan = found["x"].full()[:-H].reshape(H, E + U)
        last.plan = np.vstack([plan[1:], plan[-1]])
        last.multipliers = dict(lam_x0=found["lam_x"], lam_g0=found["lam_g"])
        return plan[0, E:]

    return control


def linearisation(model: Model) -> ca.Function:
    """One stage of a real-time iteration's quadratic program, from two points of the last plan.

    It gives the next covariance; A, B and b, where the next point is A point + B change + b; the
    obstacle's normal and bound; and the bounds on the height, the tilt and the controls.
    """
    point, reached = ca.SX.sym("point", E + U), ca.SX.sym("reached", E + U)
    cov, state, control = ca.SX.sym("cov", E, E), point[:E], reached[E:]
    after, A, B = model.tangent(state, control)
    next_cov, margins = model.tighten(cov, state, control, reached[:E])
    normal = ca.horzcat(model.normals(reached[:E])[0, :], ca.SX(1, U))
    by_change = ca.vertcat(B, ca.SX.eye(U))
    outputs = [
        next_cov,
        ca.horzcat(ca.vertcat(A, ca.SX(U, E)), by_change),
        by_change,
        ca.vertcat(after - A @ state - B @ control, ca.SX(U, 1)),
        normal,
        normal @ reached - LIMITS(reached[:E])[0] - margins[0],
        ca.vertcat(task.FLOOR + margins[1], margins[3] - task.MOST_TILT, task.LOWER),
        ca.vertcat(CEILING, task.MOST_TILT - margins[2], task.UPPER),
    ]
    return ca.Function(
        "linearise", [cov, point, reached], list(map(ca.densify, outputs)), dict(cse=True)
    )


def fatrop_step(model: Model, options: dict = FATROP, H: int = task.HORIZON) -> ca.Function:
    """A real-time iteration on fatrop, from the last plan and the reference to the next plan.

    A plan is (E + U, H + 1), and starts at the measurement and the previous controls.
    """
    stage, P = linearisation(model), E + U
    terms = [[ca.SX.sym("term", stage.sparsity_out(i)) for i in range(1, 8)] for _ in range(H)]
    start, reference = ca.SX.sym("start", P), ca.SX.sym("reference", P, H)
    # A stage's variables are its point, the change of the controls, and its limits' slack.
    variables = ca.SX.sym("variables", P + U + 1, H + 1)
    points, changes, slacks = variables[:P, :], variables[P:-1, :], variables[-1, :]
    rows = []  # Each is an expression and its two bounds.
    for k in range(H + 1):
        point, slack = points[:, k], slacks[k]
        if k < H:
            A, B, b = terms[k][:3]
            rows.append((points[:, k + 1] - A @ point - B @ changes[:, k] - b, 0, 0))
        if k == 0:
            rows.append((point - start, 0, 0))
        else:
            normal, bound, least, most = terms[k - 1][3:]
            excess = [normal @ point - bound, least[:2] - point[1:3], point[2] - most[1]]
            rows += [(ca.vertcat(*excess) - slack, -np.inf, 0), (point[E:], task.LOWER, task.UPPER)]
        rows += [(changes[:, k], -task.RATE_LIMITS, task.RATE_LIMITS), (slack, 0, np.inf)]
    lower, upper = (
        np.concatenate([np.broadcast_to(row[side], row[0].numel()) for row in rows])
        for side in (1, 2)
    )
    squares = ca.DM(task.WEIGHTS).T @ (points[:, 1:] - reference) ** 2
    problem = dict(
        x=ca.vec(variables),
        p=ca.veccat(start, reference, *(each[i] for i in range(7) for each in terms)),
        f=ca.sum2(squares) + SLACK_PRICE * ca.sum2(slacks),
        g=ca.vertcat(*(row[0] for row in rows)),
    )
    structure = dict(structure_detection="auto", equality=list(map(bool, lower == upper)))
    settings = dict(print_time=False, calc_lam_p=False, fatrop=options | dict(print_level=0))
    solver = ca.nlpsol("solver", "fatrop", problem, structure | settings)

    plan, target = ca.MX.sym("plan", P, H + 1), ca.MX.sym("target", P, H)
    _, *values = stage.mapaccum(H)(np.diag(task.SENSOR_STD**2), plan[:, :-1], plan[:, 1:])
    moves = ca.horzcat(ca.diff(plan[E:, :], 1, 1), ca.MX.zeros(U))
    guess = ca.vec(ca.vertcat(plan, moves, ca.MX.zeros(1, H + 1)))
    found = solver(x0=guess, p=ca.veccat(plan[:, 0], target, *values), lbg=lower, ubg=upper)
    return ca.Function("replan", [plan, target], [found["x"].reshape(variables.shape)[:P, :]])
