"""Decode which kind of picture a person is viewing, from a held-out fMRI run.

    python examples/haxby_decoding.py DATA/haxby

The folder holds `bold.npz`, with `slice` (runs, frames, voxels), `labels` (runs, frames) and `tr`.
Each run in turn is decoded by a model that is fitted to the others, with their labels. The data
are subject 1 of Haxby et al., Science 293 (2001), as distributed and labelled by PyMVPA
(CC BY-SA 3.0).
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import gaussprop

# This signal follows its labels with almost no lag, as if they had been delayed by the response
# already. The activity that the canonical response turns into it therefore comes earlier.
LEAD_SECONDS = 5.0


def shift(labels: NDArray, later: int) -> NDArray:
    """The labels, `later` frames later. The first or last is repeated to fill the gap."""
    frames = labels.shape[-1]
    return labels[..., np.clip(np.arange(frames) - later, 0, frames - 1)]


def decode(raw: NDArray, labels: NDArray, run: int, response: NDArray, lead: int) -> NDArray:
    """The labels of one run, as a model that is fitted to the other runs sees them."""
    others = np.arange(len(raw)) != run
    model = gaussprop.fit_switching(
        raw[others],
        labels.max() + 1,
        response,
        labels=shift(labels[others], -lead),
        preparation=gaussprop.switching.fit_preparation(raw[others]),
        learn_response=False,
        progress=False,
    )
    return shift(model.infer(raw[run], tol=0.03).state_probs.argmax(axis=1), lead)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds bold.npz, or that file")
    path = parser.parse_args().data
    path = path / "bold.npz" if path.is_dir() else path
    if not path.is_file():
        parser.error(f"there is no file {path}")
    stored = np.load(path)
    voxels, tr = stored["slice"], float(stored["tr"])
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
