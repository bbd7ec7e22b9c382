"""Score the switching model on the Haxby recordings.

    python bench/haxby.py DATA/haxby states      # unsupervised, beside hmmlearn
    python bench/haxby.py DATA/haxby decoding    # held-out runs, with their events withheld

The data are subject 1 of Haxby et al., Science 293 (2001), as distributed and labelled by PyMVPA
(CC BY-SA 3.0).
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM
from numpy.typing import NDArray
from sklearn.metrics import adjusted_mutual_info_score
from threadpoolctl import threadpool_limits

from gaussprop import switching

COMPONENTS, COUNTS, RESTARTS, FOLDS = 20, (3, 4, 6, 9), 9, 4
# The labels and onsets already include the response's delay.
LEAD = 2
KINDS = ["tied", "diag", "full", "spherical"]


def best_information(states: NDArray, labels: NDArray) -> float:
    """The adjusted mutual information at the best shift of up to 4 frames either way."""
    T = labels.shape[1]
    return max(
        adjusted_mutual_info_score(
            labels[:, max(s, 0) : T + min(s, 0)].ravel(),
            states[:, max(-s, 0) : T - max(s, 0)].ravel(),
        )
        for s in range(-4, 5)
    )


@threadpool_limits.wrap(1, "blas")
def compare_states(raw: NDArray, labels: NDArray, tr: float, seed: int) -> None:
    """Each method keeps the likeliest of as many restarts, and labels frames by their marginals."""
    runs = switching.fit_preparation(raw, COMPONENTS).transform(raw)
    X, lengths = np.concatenate(runs), [len(run) for run in runs]

    def ours(K: int, noise_order: int | None) -> NDArray:
        model = switching.fit_switching(
            runs, K, switching.hrf(tr), noise_order=noise_order, n_restarts=RESTARTS, seed=seed
        )
        return np.array([p.state_probs for p in model.infer(runs, method="deconvolution")])

    def peer(K: int, covariance: str) -> NDArray:
        seeds = range(seed * RESTARTS, (seed + 1) * RESTARTS)
        fits = [
            GaussianHMM(K, covariance, n_iter=100, random_state=s).fit(X, lengths) for s in seeds
        ]
        return max(fits, key=lambda fit: fit.score(X, lengths)).predict_proba(X, lengths)

    print(f"{'Adjusted mutual information':28}" + "".join(f"  K = {K}" for K in COUNTS))
    rows = [("gaussprop", ours, None), ("gaussprop, white noise", ours, 0)]
    for name, method, option in rows + [(f"hmmlearn, {kind}", peer, kind) for kind in KINDS]:
        paths = (method(K, option).argmax(axis=-1).reshape(labels.shape) for K in COUNTS)
        scores = "".join(f"{best_information(path, labels):7.3f}" for path in paths)
        print(f"{name:28}{scores}", flush=True)


def randomise_phases(raw: NDArray, seed: int) -> NDArray:
    """Runs with the same spectra and cross-spectra, but no tie to the events."""
    spectrum = np.fft.rfft(raw - raw.mean(axis=1, keepdims=True), axis=1)
    turns = np.random.default_rng(seed).random((*spectrum.shape[:2], 1))
    return np.fft.irfft(spectrum * np.exp(2j * np.pi * turns), raw.shape[1], axis=1)


def decode(raw: NDArray, labels: NDArray, events: NDArray, tr: float, seed: int) -> NDArray:
    """Each label's probability in held-out runs: with their events withheld, and with them."""
    K, earlier = labels.max() + 1, np.eye(labels.max() + 1)[np.roll(labels, -LEAD, axis=1)]
    probs = np.empty((2, *labels.shape, K))
    for fold in range(FOLDS):
        held = np.arange(len(raw)) % FOLDS == fold
        model = switching.fit_switching(
            raw[~held],
            K,
            switching.hrf(tr),
            stimulus=events[~held],
            covariance="tied",
            n_restarts=3,
            tol=0.02,
            preparation=switching.fit_preparation(raw[~held], COMPONENTS),
            seed=seed,
        )

        def states(
            runs: NDArray, stimulus: NDArray, model: switching.SwitchingModel = model
        ) -> NDArray:
            return np.array([p.state_probs for p in model.infer(runs, stimulus, tol=0.03)])

        # The training runs, treated as the held-out ones will be, say what each state means.
        for i, stimulus in enumerate([np.full_like(events, np.nan), events]):
            together = np.einsum("rtk,rtl->kl", states(raw[~held], stimulus[~held]), earlier[~held])
            meaning = (together + 0.1) / (together + 0.1).sum(axis=1, keepdims=True)
            probs[i, held] = np.roll(states(raw[held], stimulus[held]) @ meaning, LEAD, axis=1)
    return probs


def report_decoding(folder: Path, raw: NDArray, labels: NDArray, tr: float, seed: int) -> None:
    files = sorted(folder.glob("run-*_events.tsv"))
    events = np.array(
        switching.stimulus_from_events(files, raw.shape[1], tr, shift=-LEAD * tr).matrix
    )
    real = decode(raw, labels, events, tr, seed)
    surrogate = decode(randomise_phases(raw, seed), labels, events, tr, seed)
    shares = np.bincount(labels.ravel()) / labels.size
    decoders = {
        "real, events withheld": real[0],
        "surrogate, events withheld": surrogate[0],
        "real, events given": real[1],
        "surrogate, events given": surrogate[1],
        "the labels' frequencies": np.broadcast_to(shares, real[0].shape),
    }
    print(f"{'':28}accuracy  its error  log loss")
    for name, probs in decoders.items():
        right = np.mean(probs.argmax(axis=-1) == labels, axis=1)
        loss = -np.log(np.take_along_axis(probs, labels[..., None], -1)).mean()
        print(
            f"{name:28}{right.mean():8.3f}{right.std(ddof=1) / len(right) ** 0.5:11.3f}{loss:10.3f}"
        )
    confidence, right = real[0].max(axis=-1), real[0].argmax(axis=-1) == labels
    print("Calibration with events withheld: frames, mean confidence, accuracy")
    bins = np.digitize(confidence, [0.4, 0.6, 0.8])
    for inside in (bins == number for number in np.unique(bins)):
        print(f"{inside.sum():6}{confidence[inside].mean():7.2f}{right[inside].mean():7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of bold.npz and the events files")
    parser.add_argument("part", choices=["states", "decoding"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--voxels", choices=["slice", "coarse"], default="slice")
    arguments = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    stored = np.load(arguments.data / "bold.npz")
    raw, tr = stored[arguments.voxels].astype(float), float(stored["tr"])
    labels = np.unique(stored["labels"], return_inverse=True)[1].reshape(raw.shape[:2])
    if arguments.part == "states":
        compare_states(raw, labels, tr, arguments.seed)
    else:
        report_decoding(arguments.data, raw, labels, tr, arguments.seed)
    print("Data: Haxby et al., Science 293 (2001), labelled by PyMVPA. CC BY-SA 3.0.")


if __name__ == "__main__":
    main()
