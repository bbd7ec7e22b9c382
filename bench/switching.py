"""Time the switching model's mean field beside tuned Numba.

    python bench/switching.py

A sweep's time is the mean over sweeps 2 to 21. A whole call builds the model and infers with the
default settings, while the peer builds its tables and does as many sweeps. The peer gets the faster
of one BLAS thread and all.
"""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import gaussprop
from results import peak_bytes, report
from switching_peer import mean_field
from timing import WITH_PEERS, machine, seconds

SWEEPS = 20


class Case(NamedTuple):
    name: str
    T: int = 704
    D: int = 40
    K: int = 14
    S: int = 40
    separation: float = 1.0
    spread: float = 0.25
    shared_response: bool = True
    correlated_noise: bool = True

    def __str__(self) -> str:
        return f"{(self.T, self.D, self.K)} {self.name}".rstrip()


CASES = [
    Case(""),
    Case("", T=7040),
    Case("overlapping states", separation=0.3),
    Case("response per feature", shared_response=False),
    Case("the same, independent noise", shared_response=False, correlated_noise=False),
    Case("", D=100, K=8, S=5),
    Case("overlapping states", T=121, D=20, K=9, S=0, separation=0.3),
    Case("", T=200, D=8, K=4, S=0),
    Case("", T=500, D=2, K=2, S=0),
]


def problem(case: Case) -> tuple[dict[str, NDArray], NDArray, NDArray | None]:
    """A model's arguments, with a response of 17 lags, then a run from it and its stimulus."""
    rng = np.random.default_rng(0)
    D, K, S = case.D, case.K, case.S

    def covariance(rotated: bool = True) -> NDArray:
        axes = np.linalg.qr(rng.standard_normal((D, D)))[0] if rotated else np.eye(D)
        root = axes * 0.5 * np.exp(case.spread * rng.standard_normal(D))
        return root @ root.T

    response = gaussprop.hrf(2.0)
    if not case.shared_response:
        response = np.column_stack([gaussprop.hrf(tr)[:17] for tr in rng.uniform(1.4, 2.0, D)])
    arguments = {
        "means": case.separation * rng.standard_normal((K, D)),
        "covs": np.array([covariance() for _ in range(K)]),
        "response": response / np.linalg.norm(response, axis=0),
        "noise_cov": covariance(case.correlated_noise),
        "transition_logits": np.log(np.where(np.eye(K), 0.9, 0.1 / (K - 1))),
    }
    if S:
        arguments["stimulus_weights"] = 0.5 * rng.standard_normal((S, K, K)) / np.sqrt(S)
    stimulus = rng.standard_normal((case.T, S)) if S else None
    return arguments, gaussprop.SwitchingModel(**arguments).simulate(case.T, stimulus).y, stimulus


def compare(case: Case) -> None:
    arguments, y, stimulus = problem(case)
    model = gaussprop.SwitchingModel(**arguments)
    posterior = model.infer(y, stimulus, method="mean_field")

    def ours(sweeps: int) -> float:
        settings = {"method": "mean_field", "max_iter": sweeps, "tol": 0}
        return seconds(lambda: model.infer(y, stimulus, **settings), budget=0.2)

    def peer(sweeps: int) -> float:
        times = []
        for threads in (1, None):
            with threadpool_limits(threads, "blas"):
                times.append(seconds(mean_field, [(arguments, y, stimulus, sweeps)], budget=0.15))
        return min(times)

    def whole() -> None:
        gaussprop.SwitchingModel(**arguments).infer(y, stimulus, method="mean_field")

    sweep, memory, call = (ours(SWEEPS + 1) - ours(1)) / SWEEPS, peak_bytes(whole), seconds(whole)
    sweep_peers, peers, note = {}, {}, ""
    if WITH_PEERS:
        sweep_peers = {"Numba": (peer(SWEEPS + 1) - peer(1)) / SWEEPS}
        probs = mean_field(arguments, y, stimulus, posterior.iterations)[0]
        agree = np.mean(probs.argmax(axis=1) == posterior.state_probs.argmax(axis=1))
        peers, note = {"Numba": peer(posterior.iterations)}, f"{agree:.0%} of states agree"
    report("mean-field sweep", case, sweep, sweep_peers)
    report("infer, mean field", case, call, peers, memory=memory, note=note)


def main() -> None:
    warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
    print(machine())
    for case in CASES:
        compare(case)


if __name__ == "__main__":
    main()
