"""Time the switching model's default posterior and fit, and compare fits with other libraries'.

    python bench/switching_fit.py [posterior | fit | studies | large] [--cache FOLDER]

The exact posterior has no peer, so its time is also given in sweeps of the Numba mean field.
`studies` fits simulated resting-state studies beside hmmlearn, and glhmm if it is installed. It
gives CPU times, so set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1. `large` fits 100 subjects.
"""

import argparse
import importlib.util
import logging
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import gaussprop
from results import peak_bytes, report
from switching import Case, problem
from switching_peer import mean_field
from timing import machine, seconds

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference import resting

N_STUDIES, FIRST_SEED = 21, 9000
BANDS = {"unfiltered": None, "high-passed": (0.008, None), "band-passed": (0.01, 0.1)}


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


def time_fit() -> None:
    case = Case("in 8 runs, full", 200, 8, 4, S=0)
    model = gaussprop.SwitchingModel(**problem(case)[0])
    fit = [model.simulate(case.T, seed=i).y for i in range(8)], case.K, model.response
    memory = peak_bytes(gaussprop.fit_switching, *fit)
    report("fit_switching", case, seconds(gaussprop.fit_switching, [fit], budget=0), memory=memory)


def draw_study(seed: int) -> tuple[Any, list[Any], str]:
    """A study of random sizes, its cleaned runs, and their filter."""
    rng, band = np.random.default_rng(seed), list(BANDS)[seed % len(BANDS)]
    study = resting.simulate(
        n_subjects=int(rng.integers(8, 21)),
        n_parcels=round(10 * 5 ** rng.random()),
        n_states=int(rng.integers(3, 6)),
        tr=float(rng.choice([0.72, 1.0, 1.48, 2.0, 2.48])),
        seconds=480,
        mean_shift=float(rng.choice([0, 0, 0, 0.3])),
        seed=seed,
    )
    return study, [resting.clean(s, study.tr, BANDS[band]) for s in study.subjects], band


def glhmm_states(runs: list[Any], n_states: int) -> list[Any]:
    """Zero means and full covariances, with glhmm's own starts."""
    from glhmm.glhmm import glhmm

    np.random.seed(0)  # noqa: NPY002  (glhmm draws from the global generator)
    ends = np.cumsum([len(run) for run in runs])
    indices = np.column_stack([ends - np.diff(ends, prepend=0), ends])
    hmm = glhmm(K=n_states, covtype="full", model_mean="no", model_beta="no")
    probs = hmm.train(Y=np.concatenate(runs), indices=indices, options={"verbose": False})[0]
    return np.split(probs.argmax(axis=1), ends[:-1])


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def peer_result(name: str, seed: int, cached: Any) -> tuple[float, float]:
    study, runs, _ = cached(draw_study)(seed)
    peer = {"hmmlearn": resting.plain_hmm, "glhmm": glhmm_states}[name]
    states, took = timed(peer, runs, len(study.means))
    return resting.accuracy([s.states for s in study.subjects], states, study.tr)[0], took


def compare_studies(cache: Path | None) -> None:
    cached = joblib.Memory(cache, verbose=0).cache
    peers = ["hmmlearn", "glhmm"][: 1 + bool(importlib.util.find_spec("glhmm"))]
    print(f"subjects parcels states TR filter: accuracy and CPU seconds of gaussprop, {peers}")
    rows: dict[str, list[Any]] = {band: [] for band in BANDS}
    for seed in range(FIRST_SEED, FIRST_SEED + N_STUDIES):
        study, runs, band = cached(draw_study)(seed)
        K, truth = len(study.means), [s.states for s in study.subjects]
        model, took = timed(gaussprop.fit_switching, runs, K, gaussprop.hrf(study.tr))
        states = [posterior.state_probs.argmax(axis=1) for posterior in model.infer(runs)]
        row = [(resting.accuracy(truth, states, study.tr)[0], took)]
        row += [cached(peer_result, ignore=["cached"])(name, seed, cached) for name in peers]
        rows[band].append(row)
        sizes = f"{len(runs):3}{runs[0].shape[1]:3}{K:2}{study.tr:5} {band:12}"
        print(sizes + "".join(f"{right:7.3f}{spent:6.1f}" for right, spent in row), flush=True)
    for band, table in (*rows.items(), ("all", [row for own in rows.values() for row in own])):
        right, spent = np.transpose(table)
        least, ratios = np.min(right[0] - right[1:], axis=1), spent[1:] / spent[0]
        print(
            f"{band:12} mean accuracy {right.mean(axis=1).round(3)}, least lead {least.round(3)}, "
            f"speed-up {np.exp(np.log(ratios).mean(axis=1)).round(1)}"
        )


def time_large() -> None:
    """100 subjects, 100 parcels and 1,200 frames, from our own model, which is quick to draw."""
    rng, response = np.random.default_rng(0), gaussprop.hrf(0.72)
    covs = resting.state_correlations(rng, 6, 100) / (response @ response)
    true = gaussprop.SwitchingModel(
        np.zeros((6, 100)), covs, response, np.eye(100) / 4, 5.3 * np.eye(6)
    )
    draws = (true.simulate(1200, seed=i)[:2] for i in range(100))
    runs, truth = zip(*((y - y.mean(axis=0), states) for y, states in draws), strict=True)
    start = time.perf_counter()
    model, spent = timed(gaussprop.fit_switching, list(runs), 6, response)
    took = time.perf_counter() - start
    states = [posterior.state_probs.argmax(axis=1) for posterior in model.infer(list(runs))]
    right = resting.accuracy(truth, states, 0.72)[0]
    print(
        f"{took:.0f} s, {spent:.0f} s of CPU, accuracy {right:.2f}, "
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["posterior", "fit", "studies", "large"])
    parser.add_argument("--cache", type=Path, help="keeps the studies and the peers' results")
    arguments = parser.parse_args()
    parts = {
        "posterior": time_posteriors,
        "fit": time_fit,
        "studies": lambda: compare_studies(arguments.cache),
        "large": time_large,
    }
    warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print(machine())
    for name in [arguments.part] if arguments.part else ["posterior", "fit"]:
        parts[name]()


if __name__ == "__main__":
    main()
