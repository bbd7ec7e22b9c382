"""Matplotlib views of a switching model. Each draws on `ax`, or a new figure, and returns it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussprop._arrays import real_array
from gaussprop.switching._arguments import conditions_of, each_run, one_posterior, stimulus_by_name
from gaussprop.switching._events import LagProfile
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._results import Posterior, Stimulus

# With more states, the numbers in the cells, and then on the axes, would overlap.
MOST_ANNOTATED, MOST_TICKS = 10, 20


def _axes(ax: Any, width: float = 4.5, height: float = 3.5) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def _time(tr: float | None, word: str) -> tuple[float, str]:
    return (1.0, f"{word} (frames)") if tr is None else (tr, f"{word} (s)")


def plot_states(
    posterior: Posterior,
    stimulus: Stimulus | ArrayLike | None = None,
    *,
    tr: float | None = None,
    ax: Any = None,
) -> Any:
    """Each state's probability over one run, below that run's events.

    `stimulus` is (T, S). A `Stimulus` or a data frame also gives the rows their names.
    """
    probs = one_posterior(posterior).state_probs
    (T, K), (step, label) = probs.shape, _time(tr, "Time")
    if len(stimuli := each_run(stimulus)) != 1:
        raise ValueError(f"stimulus must be one run's, got those of {len(stimuli)} runs")
    given = stimulus_by_name(stimuli[0], ())
    events = np.empty((T, 0)) if given is None else real_array(given, "stimulus")
    if events.ndim != 2 or len(events) != T:
        raise ValueError(f"stimulus must be one run's, of shape ({T}, S), got {events.shape}")
    S = events.shape[1]
    names = conditions_of(stimuli[0]) or [f"stimulus {s}" for s in range(S)]

    ax = _axes(ax, 9, 1.2 + 0.25 * (K + S))
    style = {"aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(probs.T, "Blues", vmin=0, vmax=1, extent=(0, T * step, K + S, S), **style)
    if S:
        ax.imshow(events.T, "Oranges", extent=(0, T * step, S, 0), **style)
        ax.axhline(S, color="black", linewidth=1)
    rows = [*names, *(f"state {k}" for k in range(K))]
    ax.set_yticks(np.arange(K + S) + 0.5, rows, parse_math=False, usetex=False)
    ax.set(xlabel=label, ylim=(K + S, 0))
    ax.figure.colorbar(image, ax=ax, label="Probability", pad=0.01)
    return ax


def plot_transitions(
    model: SwitchingModel, stimulus: ArrayLike | None = None, *, ax: Any = None
) -> Any:
    """The transition probabilities under one `stimulus`, (S,), or under none.

    A row of a data frame is matched with the model's conditions by name.
    """
    from scipy.special import softmax

    logits, K = model.transition_logits, len(model.means)
    if stimulus is not None:
        row = real_array(stimulus_by_name(stimulus, model.conditions), "stimulus")
        weights = model.stimulus_weights
        if weights is None or row.shape != weights.shape[:1]:
            raise ValueError(
                f"stimulus must have a value for each stimulus of {model}, got {row.shape}"
            )
        logits = logits + np.tensordot(row, weights, 1)
    probs = softmax(logits, axis=1)
    ax = _axes(ax)
    ax.figure.colorbar(ax.imshow(probs, "Blues", vmin=0, vmax=1), ax=ax, label="Probability")
    if K <= MOST_ANNOTATED:
        for (i, j), p in np.ndenumerate(probs):
            colour = "white" if p > 0.6 else "black"
            ax.text(j, i, f"{p:.2f}", ha="center", va="center", color=colour, fontsize=7)
    ticks = range(0, K, 1 + K // MOST_TICKS)
    ax.set(xlabel="To state", ylabel="From state", xticks=ticks, yticks=ticks)
    return ax


def plot_response(
    model: SwitchingModel,
    reference: ArrayLike | None = None,
    *,
    tr: float | None = None,
    ax: Any = None,
) -> Any:
    """The model's response, or each feature's to itself, beside a `reference`, (L,)."""
    h, (step, label) = model.response, _time(tr, "Lag")
    curves = np.einsum("ldd->ld", h) if h.ndim == 3 else h.reshape(len(h), -1)
    ax = _axes(ax)
    ax.axhline(0, color="0.8", linewidth=1)
    alpha = max(0.2, curves.shape[1] ** -0.3)
    ax.plot(step * np.arange(len(h)), curves, "C0.-", alpha=alpha)[0].set_label("Model")
    if reference is not None:
        values = real_array(reference, "reference")
        ax.plot(step * np.arange(len(values)), values, "k--", label="Reference")
        ax.legend(frameon=False)
    ax.set(xlabel=label, ylabel="Response")
    return ax


def plot_lags(profile: LagProfile, *, ax: Any = None) -> Any:
    """The variance that the events explain at each shift of their onsets."""
    ax = _axes(ax)
    ax.plot(profile.shifts, 100 * profile.explained, "-")
    ax.axvline(profile.best_shift, color="black", linestyle="--", linewidth=1)
    ax.set(xlabel="Shift of the onsets (s)", ylabel="Variance explained (%)", ylim=(0, None))
    return ax
