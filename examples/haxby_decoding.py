"""Decode which kind of picture a person is viewing, from a held-out fMRI run.

    python examples/haxby_decoding.py DATA/haxby

The folder holds `bold.npz`, with `slice` (runs, frames, voxels), `labels` (runs, frames) and `tr`.
Each run in turn is decoded by a model that least squares estimates from the others. The data are
subject 1 of Haxby et al., Science 293 (2001), as distributed and labelled by PyMVPA (CC BY-SA 3.0).
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.signal import detrend, lfilter

import gaussprop

COMPONENTS = 20
# This signal follows its labels with almost no lag, as if they had been delayed by the response
# already. The activity that the canonical response turns into it therefore comes earlier.
LEAD_SECONDS = 5.0
# The share of the unexplained variance that goes to the activity, rather than to the noise.
ACTIVITY_SHARE = 0.5


def standardise(bold: NDArray) -> NDArray:
    """Each run's voxels without their drift, and with unit variance."""
    flat = detrend(bold.astype(float), axis=1)
    spread = flat.std(axis=1, keepdims=True)
    return np.divide(flat, spread, out=np.zeros_like(flat), where=spread > 0)


def shift(labels: NDArray, later: int) -> NDArray:
    """The labels, `later` frames later. The first or last is repeated to fill the gap."""
    frames = labels.shape[-1]
    return labels[..., np.clip(np.arange(frames) - later, 0, frames - 1)]


def estimate(y: NDArray, states: NDArray, K: int, response: NDArray) -> gaussprop.SwitchingModel:
    """A model from runs `y` (runs, frames, features) whose `states` (runs, frames) are known."""
    design = lfilter(response, 1, np.eye(K)[states], axis=1).reshape(-1, K)
    frames = y.reshape(len(design), -1)
    means = np.linalg.lstsq(design, frames, rcond=None)[0]
    unexplained = np.cov((frames - design @ means).T)
    activity_cov = ACTIVITY_SHARE * unexplained / (response @ response)
    counts = np.full((K, K), 0.1)
    np.add.at(counts, (states[:, :-1], states[:, 1:]), 1)
    return gaussprop.SwitchingModel(
        means, [activity_cov] * K, response, (1 - ACTIVITY_SHARE) * unexplained, np.log(counts)
    )


def decode(voxels: NDArray, labels: NDArray, run: int, response: NDArray, lead: int) -> NDArray:
    """The labels of one run, as a model estimated from the other runs sees them."""
    others = np.arange(len(voxels)) != run
    training = voxels[others].reshape(-1, voxels.shape[-1])
    y = voxels @ np.linalg.eigh(training.T @ training)[1][:, -COMPONENTS:]
    model = estimate(y[others], shift(labels[others], -lead), labels.max() + 1, response)
    return shift(model.infer(y[run], tol=0.03).state_probs.argmax(axis=1), lead)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds bold.npz, or that file")
    path = parser.parse_args().data
    path = path / "bold.npz" if path.is_dir() else path
    if not path.is_file():
        parser.error(f"there is no file {path}")
    stored = np.load(path)
    voxels, tr = standardise(stored["slice"]), float(stored["tr"])
    labels = np.unique(stored["labels"], return_inverse=True)[1].reshape(voxels.shape[:2])

    def held_out(response: NDArray, lead: int) -> NDArray:
        return np.array([decode(voxels, labels, run, response, lead) for run in range(len(voxels))])

    guesses = {
        "canonical response": held_out(gaussprop.hrf(tr), round(LEAD_SECONDS / tr)),
        "response of length one": held_out(np.ones(1), 0),
        "always rest": np.bincount(labels.ravel()).argmax(),
    }
    print(f"Accuracy on each of {len(voxels)} held-out runs: mean, and its standard error")
    for name, guess in guesses.items():
        accuracy = np.mean(guess == labels, axis=1)
        print(f"{name:>24}  {accuracy.mean():.3f}  {accuracy.std(ddof=1) / len(voxels) ** 0.5:.3f}")
    print("Data: Haxby et al., Science 293 (2001), labelled by PyMVPA. CC BY-SA 3.0.")


if __name__ == "__main__":
    main()
