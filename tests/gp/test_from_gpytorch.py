import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaussprop import from_gpytorch

with warnings.catch_warnings():
    # GPyTorch's own imports use deprecated parts of PyTorch.
    warnings.simplefilter("ignore")
    gpytorch = pytest.importorskip("gpytorch")
    torch = pytest.importorskip("torch")

kernels, means, likelihoods = gpytorch.kernels, gpytorch.means, gpytorch.likelihoods
rng = np.random.default_rng(0)
X, TEST = (torch.tensor(rng.standard_normal((rows, 3))) for rows in (40, 15))
Y = torch.sin(X[:, :2]) + 2
TWO = {"batch_shape": torch.Size([2])}


class Model(gpytorch.models.ExactGP):
    def __init__(self, kernel=None, mean=None, likelihood=None, x=X, y=Y[:, 0], features=None):
        super().__init__(x, y, likelihood or likelihoods.GaussianLikelihood())
        self.prior = mean or means.ConstantMean()
        self.kernel = kernel or kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=3))
        self.features = features or (lambda x: x)
        self.to(x.dtype)
        for parameter in self.parameters():
            parameter.data += torch.tensor(np.random.default_rng(1).normal(size=parameter.shape))

    def forward(self, x):
        x = self.features(x)
        prior = gpytorch.distributions.MultivariateNormal(self.prior(x), self.kernel(x))
        if isinstance(self.likelihood, likelihoods.MultitaskGaussianLikelihood):
            return gpytorch.distributions.MultitaskMultivariateNormal.from_batch_mvn(prior)
        return prior


def batch(**keywords):
    kernel = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=3, **TWO), **TWO)
    return Model(kernel, means.ConstantMean(**TWO), **keywords)


def predictions(model, noise):
    """Each (points, outputs)."""
    model.double().eval()
    with torch.no_grad():
        posterior = model.likelihood(model(TEST)) if noise else model(TEST)
    found = posterior.mean.numpy(), posterior.variance.numpy()
    return [
        part if len(part) == len(TEST) and part.ndim == 2 else np.atleast_2d(part).T
        for part in found
    ]


SOURCES = {
    "usual": Model,
    "bare": lambda: Model(kernels.RBFKernel(), means.ZeroMean()),
    "float32": lambda: Model(x=X.float(), y=Y[:, 0].float()),
    "some inputs": lambda: Model(kernels.ScaleKernel(kernels.RBFKernel(2, active_dims=[2, 0]))),
    "far from zero": lambda: Model(x=X + 1e3),
    "batch": lambda: batch(likelihood=likelihoods.GaussianLikelihood(**TWO), y=Y.T),
    "batch inputs": lambda: batch(x=X.expand(2, 40, 3), y=Y.T),
    "multitask": lambda: batch(likelihood=likelihoods.MultitaskGaussianLikelihood(2), y=Y),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_an_imported_model_predicts_what_its_source_does(kind):
    source = SOURCES[kind]()
    imported = from_gpytorch(source)
    assert source.training
    for noise in True, False:
        assert_allclose(imported.predict(TEST, noise=noise), predictions(source, noise), rtol=1e-8)


@pytest.mark.parametrize("learned", [False, True])
def test_fixed_noise_stays_on_the_training_points(learned):
    noise = torch.linspace(0.01, 0.3, 40).double()
    source = Model(likelihood=likelihoods.FixedNoiseGaussianLikelihood(noise, learned))
    expected = predictions(source, noise=False)
    assert_allclose(from_gpytorch(source).predict(TEST, noise=False), expected, rtol=1e-8)


def test_a_list_of_trained_models_gives_an_output_each():
    sources = Model(), Model(kernels.RBFKernel(), y=Y[:, 1])
    for source in sources:
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(source.likelihood, source)
        objective(source(X), source.train_targets).backward()
        source.eval()(TEST)
    imported = from_gpytorch(gpytorch.models.IndependentModelList(*sources))
    expected = np.concatenate([predictions(source, noise=True) for source in sources], -1)
    assert_allclose(imported.predict(TEST), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: Model(kernels.ScaleKernel(kernels.MaternKernel())), "MaternKernel"),
        (lambda: Model(kernels.RBFKernel() + kernels.LinearKernel()), "AdditiveKernel"),
        (lambda: Model(mean=means.LinearMean(3)), "LinearMean"),
        (lambda: Model(features=torch.tanh), "forward does more"),
        (lambda: Model(features=lambda x: x.clamp(max=50)), "forward does more"),
        (lambda: Model(x=X + 4, features=lambda x: x % 8), "forward does more"),
        (lambda: Model(x=X + 300, features=torch.abs), "forward does more"),
        (lambda: batch(likelihood=likelihoods.MultitaskGaussianLikelihood(2, 1), y=Y), "Multitask"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name(source, message):
    with pytest.raises(ValueError, match=message):
        from_gpytorch(source())
