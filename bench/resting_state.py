"""States in real resting-state recordings, beside hmmlearn and phase-randomised surrogates.

    python bench/resting_state.py DATA/resting_state [--components 20] [--states 4]

The data are seven people of the Human Connectome Project, WU-Minn Consortium (principal
investigators David Van Essen and Kamil Ugurbil), under its open-access terms, as parcellated in
neurolib (MIT).
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, signal

from gaussprop import switching

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from reference.resting import plain_hmm

BAND = 0.01, 0.1


def equalised(runs: list[NDArray]) -> list[NDArray]:
    """Each run with the study's average covariance in place of its own."""
    covs = [np.cov(run.T) for run in runs]
    average = linalg.sqrtm(np.mean(covs, axis=0))
    return [y @ linalg.solve(linalg.sqrtm(c), average) for y, c in zip(runs, covs, strict=True)]


def describe(method: str, paths: list[NDArray], tr: float) -> None:
    commonest = np.mean([np.bincount(path).max() / len(path) for path in paths])
    visits = sum(1 + np.count_nonzero(np.diff(path)) for path in paths)
    print(
        f"{method}: a subject's commonest state has {commonest:.0%} of the frames, "
        f"and a visit lasts {tr * sum(map(len, paths)) / visits:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--components", type=int, default=20)
    parser.add_argument("--states", type=int, default=4)
    options = parser.parse_args()
    data = np.load(options.folder / "hcp.npz")
    raw, tr = data["deviations"].astype(float) + data["means"], float(data["tr"])
    sections = signal.butter(5, BAND, "bandpass", fs=1 / tr, output="sos")
    filtered = signal.sosfiltfilt(sections, signal.detrend(raw, axis=1), axis=1)
    K, response = options.states, switching.hrf(tr)

    plain, passed = (
        switching.fit_preparation(parcels, options.components).transform(parcels)
        for parcels in (raw, filtered)
    )
    for title, runs in (
        ("Raw", plain),
        ("Raw, equalised", equalised(plain)),
        ("Band-passed", passed),
    ):
        print(f"\n{title}")
        model = switching.fit_switching(runs, K, response, progress=False)
        describe("fit_switching", [p.state_probs.argmax(axis=1) for p in model.infer(runs)], tr)
        describe("hmmlearn", plain_hmm(runs, K), tr)
        print(switching.check_states(runs, K, response, progress=False), flush=True)


if __name__ == "__main__":
    main()
