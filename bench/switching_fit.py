"""Time the switching model's default posterior, and an EM iteration beside hmmlearn's.

    python bench/switching_fit.py [posterior | em | cluster]

The exact posterior has no peer, so its time is also given in sweeps of the Numba mean field.
hmmlearn fits a simpler model, with no response, and gets the faster of its two implementations and
of one BLAS thread or all.
"""

import argparse
import logging
import pickle
import time
import warnings
from itertools import product

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

import gaussprop
from gaussprop.switching._em import Restart, expect
from gaussprop.switching._problem import Problem
from gaussprop.switching._start import Initialiser
from gaussprop.switching._workers import Threads, Workers, cluster
from results import peak_bytes, report
from switching import Case, problem
from switching_peer import mean_field
from timing import WITH_PEERS, machine, seconds

ITERATIONS = 10


def time_posteriors() -> None:
    arguments, y, stimulus = problem(Case(""))
    few, many = (seconds(mean_field, [(arguments, y, stimulus, n)]) for n in (1, 41))
    for case, missing in [
        (Case(""), 0),
        (Case("", T=7040), 0),
        (Case("a tenth missing"), 0.1),
        (Case("overlapping states", separation=0.15), 0),
        (Case("response per feature", shared_response=False), 0),
        (Case("", T=200, D=8, K=4, S=0), 0),
    ]:
        arguments, y, stimulus = problem(case)
        y[np.random.default_rng(0).random(len(y)) < missing] = np.nan
        start = time.perf_counter()
        memory = peak_bytes(gaussprop.SwitchingModel(**arguments).infer, y, stimulus)
        took = time.perf_counter() - start
        note = f"{took / (many - few) * 40:.0f} Numba sweeps" if case[1:] == Case("")[1:] else ""
        report("infer, exact", case, took, memory=memory, note=note)


def begin(case: Case, count: int, covariance: str = "full") -> Restart:
    model = gaussprop.SwitchingModel(**problem(case)[0])
    runs = [(model.simulate(case.T, seed=i).y, None) for i in range(count)]
    task, rng = Problem(runs, case.K, model.response), np.random.default_rng(0)
    starts = Initialiser(task, 0)
    return Restart(task, starts.start(starts.labels(0, rng)), covariance, rng)


def iteration(restart: Restart, workers: Workers) -> float:
    return seconds(lambda: restart.maximise(workers.map(expect, [restart.job()])[0]), budget=0.6)


def peer_iteration(restart: Restart) -> float:
    runs, K = [y for y, _ in restart.problem.runs], restart.problem.n_states
    X, lengths, times = np.concatenate(runs), [len(y) for y in runs], []
    peer = GaussianHMM(K, restart.covariance, n_iter=1, tol=-np.inf, random_state=0).fit(X, lengths)
    for threads in 1, None:
        for implementation in "log", "scaling":
            peer.set_params(init_params="", n_iter=ITERATIONS, implementation=implementation)
            peer.monitor_.n_iter = ITERATIONS
            with threadpool_limits(threads, "blas"):
                times.append(seconds(lambda: peer.fit(X, lengths), budget=0.1) / ITERATIONS)
    return min(times)


def time_iterations() -> None:
    sizes = (8, 200, 8, 4), (12, 121, 20, 9), (4, 704, 40, 14), (100, 200, 8, 4)
    for covariance, (count, T, D, K) in product(["full", "tied"], sizes):
        case = Case(f"in {count} runs, {covariance}", T, D, K, S=0)
        restart = begin(case, count, covariance)
        runs, threads = restart.problem.runs, gaussprop.get_config()["threads"]
        workers = Threads(runs, threads)
        memory, ours = peak_bytes(workers.map, expect, [restart.job()]), iteration(restart, workers)
        peers = {"hmmlearn": peer_iteration(restart)} if WITH_PEERS else {}
        report("EM iteration", case, ours, peers, memory=memory)
        if (count, covariance) == (8, "full"):
            fit = [y for y, _ in runs], K, restart.problem.response
            memory = peak_bytes(gaussprop.fit_switching, *fit)
            report(
                "fit_switching",
                case,
                seconds(gaussprop.fit_switching, [fit], budget=0),
                memory=memory,
            )


def time_cluster() -> None:
    import joblib
    from distributed import Client, LocalCluster

    restart = begin(Case("", 704, 40, 14, S=0), 8)
    runs = restart.problem.runs
    print(f"An iteration on 8 runs, threads: {1e3 * iteration(restart, Threads(runs, 2)):.0f} ms")
    with cluster(runs, 2) as workers:
        print(f"  2 local processes: {1e3 * iteration(restart, workers):.0f} ms")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, **options) as processes,
        Client(processes),
        joblib.parallel_config(backend="dask"),
        cluster(runs, -1) as workers,
    ):
        print(f"  2 Dask workers: {1e3 * iteration(restart, workers):.0f} ms")
    shared, chains = restart.job()
    parts = runs[0], shared, chains[0], expect(shared, runs[:1], chains[:1], 1)
    names = "for each run, once", "for each task", "for each run in a task", "back for each run"
    for name, part in zip(names, parts, strict=True):
        print(f"Sent {name}: {len(pickle.dumps(part)) / 1e3:.0f} kB")


def main() -> None:
    parts = {"posterior": time_posteriors, "em": time_iterations, "cluster": time_cluster}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print(machine())
    for name in [chosen] if chosen else parts:
        parts[name]()


if __name__ == "__main__":
    main()
