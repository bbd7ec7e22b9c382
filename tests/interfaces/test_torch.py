import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussprop
from reference.gp_problems import queries

torch = pytest.importorskip("torch")
from gaussprop.torch import propagate  # noqa: E402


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


def test_bad_input_is_refused_in_the_cores_words(gp):
    with pytest.raises(ValueError, match=r"cov must have shape \(3, 3\)"):
        propagate(gp, torch.zeros(3), torch.eye(4))
    with pytest.raises(ValueError, match="positive semi-definite"):
        propagate(gp, torch.zeros(3), -torch.eye(3))
    with pytest.raises(ValueError, match="mean must be real"):
        propagate(gp, torch.zeros(3) * 1j, torch.eye(3))
    with pytest.raises(TypeError, match="snapshot"):
        propagate(gaussprop.OnlineGaussianProcess(gp, 40), torch.zeros(3), torch.eye(3))
