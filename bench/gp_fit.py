"""Time fit_gp beside scikit-learn and GPyTorch, and online updates beside a fresh build.

python bench/gp_fit.py exact [DATA]    # DATA holds the double-pendulum logs, from DFKI RIC
python bench/gp_fit.py sparse [--all-rows]
python bench/gp_fit.py online
"""

import argparse
import resource
import runpy
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gaussprop
from results import peak_bytes, report
from timing import WITH_PEERS, machine, seconds

Data = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
INDUCING = 100
# GPyTorch has matched us when its held-out log loss is within this of ours.
MATCHED = 0.01


def synthetic(rows: int) -> Data:
    """Six inputs and four noisy outputs to train on, then 5,000 rows to test on."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows + 5000, 6))
    a, b, c, d, e, f = x.T
    y = [np.sin(a) + b * np.cos(c) / 2, np.tanh(d + e / 2), c * np.cos(a - f), np.sin(x.sum(1) / 2)]
    noisy = np.transpose(y) + 0.05 * rng.standard_normal((len(x), 4))
    return x[:rows], noisy[:rows], x[rows:], noisy[rows:]


def log_loss(mean: np.ndarray, variance: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.mean(0.5 * np.log(2 * np.pi * variance) + 0.5 * (truth - mean) ** 2 / variance, 0)


def fit_sklearn(x: np.ndarray, y: np.ndarray) -> gaussprop.GaussianProcess:
    """One start for each output, from the data's scales."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.RBF(x.std(0) * np.sqrt(x.shape[1])) + kernels.WhiteKernel(0.01)
    return gaussprop.from_sklearn(
        [GaussianProcessRegressor(kernel, normalize_y=True).fit(x, column) for column in y.T]
    )


def exact(name: str, data: Data) -> None:
    from threadpoolctl import threadpool_limits

    x, y, test, truth = data
    ours = gaussprop.fit_gp(x, y, progress=False)
    memory = peak_bytes(lambda: gaussprop.fit_gp(x, y, progress=False))
    own = seconds(lambda: gaussprop.fit_gp(x, y, progress=False))
    if not WITH_PEERS:
        report("fit_gp", name, own, memory=memory)
        return
    times = []
    fit_sklearn(x[:20], y[:20])
    for threads in 1, None:
        with threadpool_limits(threads):
            start = time.perf_counter()
            peer = fit_sklearn(x, y)
            times.append(time.perf_counter() - start)
    gain = np.min(ours.log_likelihood - peer.log_likelihood)
    excess = np.mean(log_loss(*ours.predict(test), truth) - log_loss(*peer.predict(test), truth))
    note = f"log likelihood {gain:+.2f} at worst, log loss {excess:+.3f}"
    report("fit_gp", name, own, {"scikit-learn": min(times)}, memory=memory, note=note)


def gpytorch_steps(x: np.ndarray, y: np.ndarray, samples: list[int]) -> Iterator[Any]:
    """GPyTorch's SGPR under L-BFGS, on each size of sample in turn, after every ten iterations."""
    import gpytorch
    import torch

    inputs, targets = torch.tensor(x), torch.tensor(y)

    class Sparse(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
            rbf = gpytorch.kernels.RBFKernel(ard_num_dims=x.shape[1])
            rbf.lengthscale, self.likelihood.noise = np.sqrt(x.shape[1]), 0.01
            self.prior = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.InducingPointKernel(
                gpytorch.kernels.ScaleKernel(rbf), inputs[:INDUCING].clone(), self.likelihood
            )

        def forward(self, at: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.prior(at), self.kernel(at))

    model = Sparse().double()
    bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def loss() -> Any:
        model.zero_grad()
        value = -bound(model(*model.train_inputs), model.train_targets)
        value.backward()
        return value

    for rows in samples:
        model.set_train_data(inputs[:rows], targets[:rows], strict=False)
        optimiser = torch.optim.LBFGS(
            model.parameters(), max_iter=10, history_size=20, line_search_fn="strong_wolfe"
        )
        for _ in range(5 if rows < len(x) else 100):
            optimiser.step(loss)
            yield model


def gpytorch_log_loss(model: Any, data: Data) -> float:
    """The held-out log loss of its present hyperparameters and inducing points, on all the rows."""
    x, y, test, truth = data
    scaled = model.kernel.base_kernel
    tensors = (
        scaled.base_kernel.lengthscale,
        scaled.outputscale.sqrt(),
        model.likelihood.noise.sqrt(),
    )
    posterior = gaussprop.GaussianProcess(
        x,
        y,
        *(tensor.detach() for tensor in tensors),
        prior_mean=model.prior.constant.item(),
        inducing_inputs=model.kernel.inducing_points.detach(),
    )
    return float(log_loss(*posterior.predict(test), truth[:, None])[0])


def sparse(rows: int, all_rows: bool, limit: float) -> None:
    """GPyTorch is told when it has matched us. Neither that check nor its posterior is timed."""
    x, y, test, truth = synthetic(rows)
    gaussprop.fit_gp(x[:20], y[:20])
    start = time.perf_counter()
    ours = gaussprop.fit_gp(x, y, n_inducing=INDUCING, progress=False)
    own, losses = time.perf_counter() - start, log_loss(*ours.predict(test), truth)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"gaussprop: {own:.2f} s, peak {peak:.0f} MB, log loss {losses.round(3)}", flush=True)
    ours_took = partial(
        report, "fit_gp, 100 inducing points", (rows, 6, 4), own, memory=int(1e6 * peak)
    )
    if not WITH_PEERS:
        ours_took()
        return

    next(gpytorch_steps(x[:200], y[:200, 0], [200]))
    total, short = 0.0, 0
    for e, goal in enumerate(losses):
        spent, start = 0.0, time.perf_counter()
        for model in gpytorch_steps(x, y[:, e], [rows] if all_rows else [2000, rows // 5, rows]):
            spent += time.perf_counter() - start
            found = gpytorch_log_loss(model, (x, y[:, e], test, truth[:, e]))
            if found < goal + MATCHED or spent > limit:
                break
            start = time.perf_counter()
        outcome = "matched" if found < goal + MATCHED else "stopped short"
        print(f"GPyTorch, output {e}: {spent:.1f} s, log loss {found:.3f}, {outcome}", flush=True)
        total, short = total + spent, short + (outcome != "matched")
    note = f"peer stopped short on {short} of 4 outputs" if short else "at equal log loss"
    ours_took({"GPyTorch": total}, note=note)


def online(n: int) -> None:
    x, y, *new = synthetic(n)
    model = gaussprop.OnlineGaussianProcess(
        gaussprop.GaussianProcess(x, y, 2, 1, 0.05), n, keep="newest"
    )
    own = seconds(model.add, list(zip(*new, strict=True))[:50])
    rebuild = seconds(lambda: gaussprop.GaussianProcess(x, y, 2, 1, 0.05))
    memory = peak_bytes(model.add, new[0][0], new[1][0])
    report("online add and drop", (n, 6, 4), own, {"our own rebuild": rebuild}, memory=memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["exact", "sparse", "online"])
    parser.add_argument("data", nargs="?", help="the folder of double-pendulum logs")
    parser.add_argument("--rows", type=int, nargs="+", help="the sizes of the synthetic data")
    parser.add_argument("--all-rows", action="store_true", help="GPyTorch skips the samples")
    parser.add_argument("--limit", type=float, default=20, help="GPyTorch's seconds per output")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|torch|gpytorch|linear_operator")
    print(machine())
    if options.job == "sparse":
        for rows in options.rows or [50_000]:
            sparse(rows, options.all_rows, options.limit)
    elif options.job == "online":
        for rows in options.rows or [50, 300, 1000]:
            online(rows)
    else:
        if options.data:
            example = runpy.run_path(str(Path(__file__).parents[1] / "examples/double_pendulum.py"))
            exact("double pendulum", example["split"](example["logs_folder"](options.data)))
        for rows in options.rows or [50, 150, 400]:
            exact(str((rows, 6, 4)), synthetic(rows))


if __name__ == "__main__":
    main()
