import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gaussprop
from gaussprop import pieces
from gaussprop.pieces._expression import BINARY, OPERATIONS
from reference.loops import central_difference, symmetric_difference
from reference.loops_problems import gaussian

ca = pytest.importorskip("casadi")

x = ca.SX.sym("x", 4)
# The last input enters linearly.
SMOOTH = ca.Function(
    "smooth",
    [x],
    [ca.vertcat(x[0] * ca.sin(x[1]) + 2 * x[3], ca.exp(x[0] * x[2] / 3), ca.tanh(x[1] - x[2]))],
)


def piece_of(*outputs):
    return pieces.from_casadi(ca.Function("f", [x], [ca.vertcat(*outputs)]))


def quadrature(function, mean, cov, order=14):
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    z = np.stack(np.meshgrid(*[nodes] * 4), -1).reshape(-1, 4)
    weight = np.stack(np.meshgrid(*[weights / weights.sum()] * 4), -1).reshape(-1, 4).prod(1)
    values, vectors = np.linalg.eigh(cov)
    dx = z @ (vectors * np.sqrt(np.maximum(values, 0))).T
    y = function.map(len(z))((mean + dx).T).full().T
    dy = y - weight @ y
    return weight @ y, (weight * dy.T) @ dy, (weight * dx.T) @ dy


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_casadis_value_slope_and_curvature(name):
    code = getattr(ca, f"OP_{name.upper()}")
    a, b = x[0] * x[1] + (name == "acosh"), x[1] - x[2] * x[0]
    y = ca.SX.binary(code, a, b) if name in BINARY else ca.SX.unary(code, a)
    piece, expected = piece_of(y), ca.Function("g", [x], [y, *ca.hessian(y, x)[::-1]])
    for at in [0.7, 0.9, 0.3, 0], [0.8, 0.4, 0.2, 0], [-0.5, -0.3, -1.6, 0]:
        value, gradient, hessian = (each.full() for each in expected(at))
        found = piece.jacobians(at, np.zeros((4, 4)))
        np.testing.assert_allclose(found[0].mean, value[0], rtol=1e-14)
        np.testing.assert_allclose(found[1], gradient.T, rtol=1e-12, atol=1e-15)
        np.testing.assert_allclose(found[2][0], hessian / 2, rtol=1e-11, atol=1e-14)
        np.testing.assert_allclose(piece.to_casadi()(at), value, rtol=1e-14)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_a_quadratic_has_exact_moments_at_any_covariance(rank):
    piece = piece_of(x[0] * x[1] - x[3], ca.sumsqr(x[:3]) + x[2] * x[0], 3 * x[1], 7)
    root = 5 * np.random.default_rng(rank).standard_normal((4, rank))
    for mean in np.zeros(4), np.array([1, -2, 0.5, 3]):
        expected = quadrature(piece.to_casadi(), mean, root @ root.T, 3)
        for found, each in zip(piece.propagate(mean, root @ root.T), expected, strict=True):
            np.testing.assert_allclose(found, each, rtol=1e-10, atol=1e-8)


def test_the_error_of_every_moment_falls_as_the_sixth_power_of_the_spread():
    piece, (mean, cov) = pieces.from_casadi(SMOOTH), gaussian(4, scale=1)
    wide, narrow = (
        [
            np.abs(found - expected).max()
            for found, expected in zip(
                piece.propagate(mean, s**2 * cov), quadrature(SMOOTH, mean, s**2 * cov), strict=True
            )
        ]
        for s in (0.2, 0.1)
    )
    assert max(wide) < 3e-4
    assert np.all(np.divide(wide, narrow) > 45)


def test_a_sharp_friction_law_keeps_its_moments_bounded():
    for law in ca.sign(x[0]), ca.tanh(x[0] / 1e-3):
        found = piece_of(law).propagate(np.zeros(4), np.eye(4))
        assert 0.3 < found.cov[0, 0] <= 1
        assert 0.5 < found.cross_cov[0, 0] <= np.sqrt(2 / np.pi)


@pytest.mark.parametrize("rank", [0, 1, 2, 4])
def test_gradients_agree_with_finite_differences_at_every_rank(rank):
    piece = pieces.Append(pieces.from_casadi(SMOOTH))
    rng, mean = np.random.default_rng(rank), gaussian(4)[0]
    root = 0.4 * rng.standard_normal((4, rank))
    cov = root @ root.T
    weights = [rng.normal(size=m.shape) for m in piece.propagate(mean, cov)]

    def total(m, s):
        return sum(np.vdot(*pair) for pair in zip(weights, piece.propagate(m, s), strict=True))

    _, wrt_mean, wrt_cov = piece.vjp(mean, cov, *weights)
    close = {"rtol": 1e-6, "atol": 1e-7}
    np.testing.assert_allclose(wrt_mean, central_difference(lambda m: total(m, cov), mean), **close)
    if rank == 4:
        expected = symmetric_difference(lambda s: total(mean, s), cov)
        np.testing.assert_allclose(wrt_cov, expected, **close)
    elif rank:
        expected = central_difference(lambda r: total(mean, r @ r.T), root)
        np.testing.assert_allclose(2 * wrt_cov @ root, expected, **close)
    else:
        wider = gaussian(4)[1]
        slope = (total(mean, 1e-6 * wider) - total(mean, cov)) / 1e-6
        assert np.vdot(wrt_cov, wider) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("size", [1e-12, 1e-20, 1e-40])
def test_a_narrow_input_gives_the_linearisation(size):
    mean, cov = gaussian(4)
    jacobian = ca.Function("jacobian", [x], [ca.jacobian(SMOOTH(x), x)])(mean).full()
    found = pieces.from_casadi(SMOOTH).propagate(mean, size * cov)
    np.testing.assert_allclose(found.cov / size, jacobian @ cov @ jacobian.T, rtol=1e-8, atol=1e-10)


def test_drag_at_rest_and_a_discarded_branch_have_finite_derivatives():
    piece = piece_of(x[0] * ca.norm_2(x[:2]), ca.if_else(x[2] > 0, ca.sqrt(x[2]), x[2]))
    found = piece.jacobians([0, 0, -1, 0], np.zeros((4, 4)))
    np.testing.assert_array_equal(found[1], [[0, 0, 0, 0], [0, 0, 1, 0]])
    assert all(np.isfinite(each).all() for each in found[1:])


def test_leaving_a_domain_is_an_error_that_says_where():
    root = piece_of(ca.sqrt(x[0]))
    with pytest.raises(ValueError, match=r"output 0 of an expression is -?nan at the mean"):
        root.predict([-1, 0, 0, 0])
    with pytest.raises(ValueError, match="within the spread of its input"):
        root.propagate([1, 0, 0, 0], np.eye(4))


def test_inputs_are_joined_in_order_from_sx_or_mx_and_zeros_are_kept():
    for symbols in ca.SX, ca.MX:
        a, m = symbols.sym("a", 1, 2), symbols.sym("m", 2, 2)
        outputs = ca.horzcat(a @ m, symbols(1, 1), a[1], 4)
        piece = pieces.from_casadi(ca.Function("f", [a, symbols.sym("none", 0), m], [outputs]))
        np.testing.assert_array_equal(piece.predict([1, 2, 3, 4, 5, 6]).mean, [11, 17, 0, 2, 4])


def unsupported_functions():
    m, table = ca.MX.sym("m"), ca.interpolant("table", "linear", [[0, 1, 2]], [0, 1, 4])
    flow = ca.integrator("flow", "cvodes", {"x": x[0], "ode": -x[0]})
    return [
        (ca.Function("f", [x], [ca.erfinv(x[0])]), "operation 'erfinv', which is not supported"),
        (ca.Function("f", [m], [2 * table(m)]), "a call of 'table'"),
        (ca.Function("f", [m], [flow(x0=m)["xf"]]), "a call of 'flow'"),
        (ca.Function("f", [m], [ca.solve(m * ca.DM.eye(2) + 1, ca.DM.ones(2), "qr")]), "LinsolQr"),
        (ca.Function("f", [x[0]], [x[0] * x[1]], {"allow_free": True}), r"free symbols \['x_1'\]"),
        (ca.Function("f", [x], [x, x]), "must have one output vector"),
        (ca.Function("f", [x], [x @ x.T]), "must have one output vector"),
        (ca.Function("f", [], [ca.SX(1)]), "at least one input"),
    ]


@pytest.mark.parametrize(("function", "message"), unsupported_functions())
def test_what_is_not_supported_is_refused_by_name(function, message):
    with pytest.raises(ValueError, match=message):
        pieces.from_casadi(function)


def test_a_file_runs_without_casadi(tmp_path, run_python):
    piece = pieces.from_casadi(SMOOTH)
    piece.save(tmp_path / "physics")
    script = (
        "import sys; sys.modules['casadi'] = None; import gaussprop\n"
        f"print(gaussprop.load({str(tmp_path / 'physics')!r}).predict([1, 2, 3, 4]).mean.tolist())"
    )
    assert run_python("-c", script).strip() == str(piece.predict([1, 2, 3, 4]).mean.tolist())
    np.testing.assert_equal(pickle.loads(pickle.dumps(piece)).instructions, piece.instructions)


def test_the_kept_file_of_every_operation_keeps_its_meaning():
    kept = gaussprop.load(Path(__file__).parents[1] / "files" / "expression-version-1.gaussprop")
    names = "add sub mul div neg twice sq inv sqrt pow exp expm1 log log1p hypot erf sin cos tan "
    names += "asin acos atan atan2 sinh cosh tanh asinh acosh atanh fabs sign copysign fmin fmax "
    names += "floor ceil fmod remainder lt le eq ne not and or if_else_zero"
    for name, found in zip(names.split(), kept.predict([0.7, 0.4]).mean, strict=True):
        code, a = getattr(ca, f"OP_{name.upper()}"), 1.5 if name == "acosh" else 0.7
        expected = ca.DM.binary(code, a, 0.4) if name in BINARY else ca.DM.unary(code, a)
        assert found == pytest.approx(float(expected), rel=1e-14), name


@pytest.mark.parametrize(
    ("instructions", "results", "message"),
    [
        ([[99, 0, 0]], [2], "instruction 0 has an unknown operation: 99"),
        ([[0, 0, 2]], [2], "instruction 0 reads a variable that is not set before it: 2"),
        ([[0, 0.5, 0]], [2], "instruction 0 reads a variable"),
        ([[0, 0, 1]], [3], "results must lie from 0 to 2"),
        ([0, 0, 1, 1], [2], "instructions must have shape"),
    ],
)
def test_a_bad_program_is_refused(instructions, results, message):
    with pytest.raises(ValueError, match=message):
        pieces.Expression(1, [2.0], instructions, results)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_program_is_refused_or_gives_valid_moments_and_casadis_values(data):
    count = data.draw(st.integers(0, 8))
    rows = [
        [data.draw(st.integers(0, len(OPERATIONS))), *data.draw(st.tuples(*[operand] * 2))]
        for operand in (st.integers(0, 3 + k + (k == 7)) for k in range(count))
    ]
    constants = data.draw(st.tuples(*[st.sampled_from([0, -1.5, 2, 1e300, np.inf])] * 2))
    try:
        piece = pieces.Expression(2, constants, rows, [3 + count, count // 2])
        found = piece.propagate([0.6, -0.3], [[0.01, 0.005], [0.005, 0.02]])
        value = piece.predict([0.6, -0.3]).mean
    except ValueError:
        return
    assert all(np.isfinite(moment).all() for moment in found)
    assert np.linalg.eigvalsh(found.cov).min() >= -1e-12 * found.cov.max()
    np.testing.assert_allclose(value, piece.to_casadi()([0.6, -0.3]).full()[:, 0], 1e-9, 1e-12)


def pendulum():
    state, torque = ca.SX.sym("state", 2), ca.SX.sym("torque")

    def rate(s):
        return ca.vertcat(s[1], torque - 9.81 * ca.sin(s[0]) - 0.3 * s[1])

    change = 0.05 * rate(state + 0.025 * rate(state))
    return pieces.from_casadi(ca.Function("change", [state, torque], [change]))


def test_a_rollout_of_physics_agrees_with_its_particles():
    problem = pendulum(), [1, 0], np.diag([0.01, 0.04]), np.sin(np.arange(20))
    found, paths = gaussprop.rollout(*problem), gaussprop.sample_rollouts(*problem, particles=8000)
    np.testing.assert_allclose(found.means, paths.mean(0), atol=0.012)
    np.testing.assert_allclose(found.covs[-1], np.cov(paths[:, -1].T), rtol=0.06, atol=1e-3)


def test_a_filter_knows_the_angle_in_which_physics_is_periodic():
    torques = np.full(60, 12.0)
    truth = gaussprop.rollout(pendulum(), [0, 0], np.zeros((2, 2)), torques).means[1:]
    start = pendulum(), gaussprop.Linear([1, 0], noise_std=0.02), [0, 0], 0.01 * np.eye(2)
    found = gaussprop.filter_states(*start, truth[:, 0] % (2 * np.pi), torques)
    assert truth[-1, 0] > 20
    np.testing.assert_allclose(found.means, truth, atol=0.05)


def test_a_solve_is_taken_from_sx_symbols_and_says_so_of_mx_symbols():
    def solver(kind):
        v = kind.sym("v", 2)
        return ca.Function("solver", [v], [ca.solve(ca.blockcat(2 + v[0], 1, 1, 3), v)])

    found = pieces.from_casadi(solver(ca.SX)).predict([1.0, 2.0]).mean
    np.testing.assert_allclose(found, np.linalg.solve([[3, 1], [1, 3]], [1, 2]))
    with pytest.raises(ValueError, match="build that part from SX symbols"):
        pieces.from_casadi(solver(ca.MX))


def test_a_function_in_place_of_a_piece_is_told_how_to_become_one():
    with pytest.raises(TypeError, match="from_casadi"):
        pieces.Chain(SMOOTH)
