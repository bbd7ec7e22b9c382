import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussprop
from gaussprop import pieces
from reference.gp_problems import problem, queries

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from gaussprop.torch import expected_cost, propagate, rollout  # noqa: E402

COST = pieces.SaturatingCost([1.0, 0.0], [0.5, 0.2])


def leaves(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("noise", [True, False])
def test_the_values_are_those_of_propagate(gp, noise):
    mean, cov = queries(gp.inputs, [0.0, 0.01, 1.0])
    ours = propagate(gp, torch.tensor(mean).T.contiguous().T, cov, noise=noise)
    for tensor, array in zip(ours, gp.propagate(mean, cov, noise=noise), strict=True):
        assert (tensor.shape, tensor.dtype) == (array.shape, torch.float64)
        assert_allclose(tensor.numpy(), array, rtol=1e-13)


@pytest.mark.parametrize("which", [(0, 0), (slice(None), 0), (np.s_[:, None], slice(None))])
def test_gradcheck_passes_with_and_without_broadcasting(gp, which):
    mean, cov = queries(gp.inputs, [0.05, 0.5])
    inputs = leaves(mean[which[0]], cov[which[1]])
    assert torch.autograd.gradcheck(lambda m, s: tuple(propagate(gp, m, s)), inputs)


def test_torch_func_gives_the_jacobians_of_each_input(gp):
    mean, cov = queries(gp.inputs, [0.05, 0.5, 0.2])
    jacobian = torch.func.jacrev(lambda m, s: propagate(gp, m, s).cov, (0, 1))
    found = torch.func.vmap(jacobian, (1, None))(torch.tensor(mean).T, torch.tensor(cov[0]))
    expected = gp.jacobians(mean, cov[0])
    assert_allclose(found[0], expected.cov_wrt_mean, atol=1e-12)
    assert_allclose(found[1], expected.cov_wrt_cov, atol=1e-12)


def test_float32_stays_float32_even_at_singular_covariances(gp):
    root = np.random.default_rng(0).standard_normal((200, 3, 1))
    exact = root * root.transpose(0, 2, 1)
    mean, cov = leaves(np.zeros(3), exact * (1 + 1e-7 * np.tri(3)), dtype=torch.float32)
    moments = propagate(gp, mean, cov)
    moments.cov.sum().backward()
    assert moments.cov.dtype == cov.grad.dtype == torch.float32
    expected = gp.vjp(np.zeros(3), exact, cov_cotangent=1.0)
    assert_allclose(moments.cov.detach(), expected.moments.cov, atol=1e-5)
    assert_allclose(mean.grad, expected.wrt_mean.sum(0), rtol=1e-4)


def test_a_float32_array_does_not_widen_the_results(gp):
    assert propagate(gp, torch.zeros(3), np.eye(3, dtype=np.float32)).cov.dtype == torch.float32


def test_integers_and_an_empty_batch_are_accepted(gp):
    found = propagate(gp, torch.tensor([1, 0, 2]), torch.eye(3, dtype=torch.int32))
    assert_array_equal(found.mean, gp.propagate([1, 0, 2], np.eye(3)).mean)
    assert propagate(gp, torch.zeros(0, 3), torch.eye(3)).cross_cov.shape == (0, 3, 2)


def test_a_second_derivative_is_refused_rather_than_wrong(gp):
    (mean,) = leaves(np.zeros(3))
    value = propagate(gp, mean, np.eye(3)).mean.sum()
    (gradient,) = torch.autograd.grad(value + (mean**3).sum(), mean, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()


def test_a_forward_mode_tangent_is_refused_rather_than_dropped(gp):
    with torch.autograd.forward_ad.dual_level():
        mean = torch._make_dual(torch.zeros(3), torch.ones(3), level=0)
        with pytest.raises(NotImplementedError, match="forward mode"):
            propagate(gp, mean, torch.eye(3))


def test_bad_input_is_refused_in_the_cores_words(gp):
    with pytest.raises(ValueError, match=r"cov must have shape \(3, 3\)"):
        propagate(gp, torch.zeros(3), torch.eye(4))
    with pytest.raises(ValueError, match="positive semi-definite"):
        propagate(gp, torch.zeros(3), -torch.eye(3))
    with pytest.raises(ValueError, match="mean must be real"):
        propagate(gp, torch.zeros(3) * 1j, torch.eye(3))
    with pytest.raises(TypeError, match="snapshot"):
        propagate(gaussprop.OnlineGaussianProcess(gp, 40), torch.zeros(3), torch.eye(3))


def test_a_dynamics_gives_the_cores_moments_and_jacobians(dynamics):
    mean, cov = np.array([3.0, -0.5, 0.7]), 0.05 * (np.eye(3) + 0.3)
    expected = dynamics.jacobians(mean, cov)
    for ours, theirs in zip(propagate(dynamics, mean, cov), expected.moments, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)
    found = torch.func.jacrev(lambda m, s: propagate(dynamics, m, s), (0, 1))(*leaves(mean, cov))
    for ours, theirs in zip(sum(found, ()), expected[1:], strict=True):
        assert_allclose(ours.detach(), theirs, atol=1e-11)


@pytest.mark.parametrize("model_error", ["persistent", "independent"])
def test_a_rollout_has_the_cores_values_and_passes_gradcheck(dynamics, start, policy, model_error):
    def with_controls(mean, cov, controls):
        return tuple(rollout(dynamics, mean, cov, controls, model_error=model_error))

    def with_policy(parameters):
        options = {"policy": policy, "steps": 3, "model_error": model_error}
        return tuple(rollout(dynamics, *start[:2], parameters=parameters, **options))

    expected = gaussprop.rollout(dynamics, *start, model_error=model_error)
    for ours, theirs in zip(with_controls(*start), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)
    assert torch.autograd.gradcheck(with_controls, leaves(*start[:2], start[2][:, 0]))
    assert torch.autograd.gradcheck(with_policy, leaves(policy.parameters + np.c_[[0, 0.2]]))


@pytest.mark.parametrize("chosen", [{}, {"model_error": "independent"}])
def test_an_expected_cost_has_the_cores_gradient(dynamics, start, policy, chosen):
    def cost(mean, cov, controls):
        return expected_cost(dynamics, COST, mean, cov, controls, terminal_cost=COST, **chosen)

    each = torch.func.vmap(torch.func.grad_and_value(cost, (0, 1, 2)), (0, None, None))
    gradient, value = each(*map(torch.tensor, start))
    expected = gaussprop.expected_cost(dynamics, COST, *start, terminal_cost=COST, **chosen)
    wanted = expected.cost, expected.wrt_mean, expected.wrt_cov, expected.wrt_controls
    for ours, theirs in zip([value, *gradient], wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)

    (parameters,), options = leaves(policy.parameters), {"policy": policy, "steps": 3}
    expected_cost(dynamics, COST, *start[:2], parameters=parameters, **options).sum().backward()
    expected = gaussprop.expected_cost(dynamics, COST, *start[:2], **options)
    assert_allclose(parameters.grad, expected.wrt_parameters.sum(0), rtol=1e-12)


def test_a_cost_has_no_second_derivative_either(dynamics, start):
    mean, *others = leaves(start[0][0], *start[1:])
    cost = expected_cost(dynamics, COST, mean, *others)
    (gradient,) = torch.autograd.grad(cost, mean, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()


def test_tables_are_matched_by_name(dynamics, start):
    (mean, _), cov, controls = start
    order = ["velocity", "angle"]
    labelled = pd.Series(mean[::-1], order), pd.DataFrame(cov[::-1, ::-1], order, order)
    found = rollout(dynamics, *labelled, torch.tensor(controls))
    assert_allclose(found.covs, gaussprop.rollout(dynamics, mean, cov, controls).covs, rtol=1e-12)
    assert found.names == ("angle", "velocity")
    with pytest.raises(ValueError, match="torque"):
        propagate(dynamics, pd.Series(0.0, [*order, "force"]), torch.eye(3))


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_cotangent_that_is_not_finite_reaches_only_its_own_gradient(gp, dynamics, start, bad):
    (means,), (cov, controls) = leaves(start[0]), start[1:]
    inputs = torch.nn.functional.pad(means, (0, 1))
    for values in (
        propagate(gp, inputs, np.eye(3)).cov[:, 0, 1],
        propagate(dynamics, inputs, np.eye(3)).mean[:, 0],
        rollout(dynamics, means, cov, controls).means[:, -1, 0],
        expected_cost(dynamics, COST, means, cov, controls),
    ):
        cotangent = torch.tensor([bad, 1.0], dtype=torch.float64)
        (gradient,) = torch.autograd.grad(values, means, cotangent, retain_graph=True)
        assert gradient.isfinite().all(1).tolist() == [False, True]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_singular_covariance_may_be_rounded_to_half_precision(gp, dynamics, dtype):
    root = torch.tensor(np.random.default_rng(0).standard_normal((100, 3, 1)))
    exact, mean = root @ root.mT, torch.zeros(3, dtype=dtype)
    for model in gp, dynamics:
        expected = model.propagate(np.zeros(3), exact).mean
        found = propagate(model, mean, exact.to(dtype)).mean
        assert found.dtype == dtype
        assert_allclose(found.double(), expected, atol=0.03)
        with torch.autocast("cpu", dtype):
            found = propagate(model, mean, root.float() @ root.float().mT + torch.zeros(3, 3)).mean
        assert_allclose(found, expected, atol=0.03)
        with pytest.raises(ValueError, match="positive semi-definite"):
            propagate(model, mean, torch.tensor([[1, 2, 0], [2, 1, 0], [0, 0, 1]], dtype=dtype))


def test_a_piece_written_in_python_is_differentiated_and_its_errors_come_through(square):
    (mean,) = leaves([3.0])
    propagate(square(), mean, [[0.5]]).cov.sum().backward()
    assert mean.grad.item() == pytest.approx(12.0)
    with pytest.raises(OverflowError, match="too far out"):
        propagate(square(), [200.0], [[0.5]])


class Loss(torch.nn.Module):
    """Uses all three functions, with tensors, arrays and lists."""

    def __init__(self, model, policy):
        super().__init__()
        self.model, self.policy = model, policy
        self.weights = torch.nn.Parameter(torch.tensor(policy.parameters))

    def forward(self, mean, cov):
        options = {"policy": self.policy, "parameters": self.weights, "steps": 2}
        path = rollout(self.model, mean, cov, **options)
        last = propagate(COST, path.means[:, -1], np.eye(2)).mean[:, 0]
        return last + expected_cost(self.model, COST, mean, cov, [0.1, -0.3], terminal_cost=COST)


def assert_same_loss(found, expected, *arrays):
    inputs = leaves(*arrays)
    ours, theirs = (
        [value, *torch.autograd.grad(value.sum(), inputs)]
        for value in (found(*inputs), expected(*inputs))
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_makes_one_graph(dynamics, start, policy, dynamic):
    loss, (means, cov, _) = Loss(dynamics, policy), start
    compiled = torch.compile(loss, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_same_loss(compiled, loss, means, cov)
    assert_same_loss(compiled, loss, means[[1, 0, 1]] + 0.3, 2 * cov)


def test_a_compiled_function_follows_the_model_that_it_is_given():
    compiled = torch.compile(propagate, fullgraph=True, backend="aot_eager")
    for seed in range(3):
        gp = gaussprop.GaussianProcess(*problem(10, 3, 2, seed=seed))
        found = compiled(gp, *leaves(np.zeros(3), np.eye(3))).mean.detach()
        assert_allclose(found, gp.propagate(np.zeros(3), np.eye(3)).mean, rtol=1e-12)


def test_compile_takes_a_gradient_and_refuses_a_second_only_when_it_runs(gp):
    slope = torch.func.grad(lambda m: propagate(gp, [m[0], m[1], 0.5], np.eye(3)).mean.sum())
    found = torch.compile(slope, fullgraph=True, backend="aot_eager")(*leaves([0.1, 0.2]))
    expected = gp.vjp([0.1, 0.2, 0.5], np.eye(3), mean_cotangent=1.0).wrt_mean[:2]
    assert_allclose(found.detach(), expected, rtol=1e-12)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        found.sum().backward()


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_the_call_and_its_gradient(dynamics, start, mode):
    def gradient(mean, cov, controls):
        return torch.func.grad(lambda m: rollout(dynamics, m, cov, controls).covs.sum())(mean)

    graph = make_fx(gradient, tracing_mode=mode)(*map(torch.tensor, start))
    others = [torch.tensor(0.5 * each) for each in start]
    torch.testing.assert_close(graph(*others), gradient(*others), rtol=1e-12, atol=0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_can_be_saved_and_differentiated(dynamics, start, policy, strict):
    loss, (means, cov, _), file = Loss(dynamics, policy), start, io.BytesIO()
    inputs, batch = (torch.tensor(means), torch.tensor(cov)), {0: torch.export.Dim("batch")}
    program = torch.export.export(loss, inputs, dynamic_shapes=(batch, None), strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    assert_same_loss(torch.export.load(file).module(), loss, means[[1, 0, 1]] + 0.3, 2 * cov)


# PyTorch's own serialiser uses a class that it has deprecated.
@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")
def test_an_exported_program_runs_in_another_process(dynamics, start, run_python, tmp_path):
    class Records(torch.nn.Module):
        def forward(self, means):
            path = rollout(dynamics, means, *start[1:])
            return path, propagate(COST, *path)

    program = torch.export.export(Records(), (torch.zeros(2, 2, dtype=torch.float64),))
    torch.export.save(program, tmp_path / "program.pt2")
    printed = run_python(
        "-c",
        f"""
import torch, gaussprop.torch
records = torch.export.load({str(tmp_path / "program.pt2")!r}).module()
path, cost = records(torch.tensor({start[0].tolist()}, dtype=torch.float64))
print(path.means.sum().item(), cost.mean.sum().item())""",
    )
    path = gaussprop.rollout(dynamics, *start)
    expected = path.means.sum(), COST.propagate(*path).mean.sum()
    assert_allclose(np.array(printed.split(), float), expected, rtol=1e-12)
