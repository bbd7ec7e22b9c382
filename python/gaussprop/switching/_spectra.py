"""Cross-periodograms of the residuals, and Whittle's estimates of the activity and noise."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.switching._deconvolution import Deconvolution, Spectrum
from gaussprop.switching._noise import fit_autocorrelation, noise_spectrum
from gaussprop.switching._nuisance import NYQUIST

# Frequencies are pooled in bins of equal width in their root, as spectra are steepest near zero.
N_BINS = 32
EDGES = NYQUIST * np.linspace(0, 1, N_BINS + 1)[:-1] ** 2
# One step changes the noise's variance by at most this factor, in any direction.
LONGEST_STEP = 5.0
# Correlated noise stays while it gains this share of what it needed to enter, or EM could cycle.
HYSTERESIS = 0.1
# The share of the information on the noise that its present value gets.
DAMPING = 0.005
# In units of the noise, an activity below this is at its bound, and cannot make up for more noise.
FREE_ACTIVITY = 0.05


class Periodogram(NamedTuple):
    """Sums over each bin's frequencies. Those of several runs add."""

    counts: FloatArray
    """(B,): the real numbers in the bin."""
    frequencies: FloatArray
    """(B,): times `counts`, as is the response's `power`."""
    power: FloatArray
    products: Any
    """(B, D + K, D + K): x x^H, where x joins the residuals' components and the states."""

    @classmethod
    def of(cls, spectrum: Spectrum, state_probs: FloatArray) -> "Periodogram":
        """That of one run."""
        band, counts = spectrum.band, spectrum.counts
        states = np.fft.rfft(state_probs, spectrum.size, axis=0)[spectrum.kept] * spectrum.scales
        x = np.hstack([spectrum.values, states])
        bins = np.searchsorted(EDGES, band.frequencies, "right") - 1
        products, conjugate = np.empty((N_BINS, x.shape[1], x.shape[1]), complex), x.conj()
        for b, (i, j) in enumerate(pairwise(np.searchsorted(bins, range(N_BINS + 1)).tolist())):
            np.dot(x[i:j].T, conjugate[i:j], out=products[b])
        sums: Any = (
            np.bincount(bins, counts * v, N_BINS) for v in (1, band.frequencies, band.power)
        )
        return cls._make([*sums, products])

    def averaged(self) -> "Periodogram":
        """The bins that hold something, with their mean frequency and power."""
        used = self.counts > 1e-6 * self.counts.max()
        n = self.counts[used]
        return Periodogram(n, self.frequencies[used] / n, self.power[used] / n, self.products[used])


def component_spectra(view: Deconvolution, bins: Periodogram) -> Any:
    """(B, D): what the model expects of each component in each averaged bin."""
    noise = noise_spectrum(view.parameters.noise_autocorrelation, bins.frequencies)
    return np.outer(bins.power, view.variances) + noise[:, None]


def noise_autocorrelation(view: Deconvolution, bins: Periodogram, order: int) -> FloatArray | None:
    """At lags 1 to `order`, or None unless it gains more than Schwarz's penalty."""
    if not order:
        return None
    D = len(view.variances)
    periodogram = np.einsum("bdd->bd", bins.products)[:, :D].real / bins.counts[:, None]
    spectra = component_spectra(view, bins)
    activity = np.outer(bins.power, view.variances > FREE_ACTIVITY)
    found, gain = fit_autocorrelation(
        periodogram, bins.counts, bins.frequencies, activity, spectra, order
    )
    penalty = order * np.log(bins.counts.sum() + 1) / 2
    if view.parameters.noise_autocorrelation is not None:
        penalty *= HYSTERESIS
    return found if gain > penalty else None


def clip_eigenvalues(matrices: FloatArray, least: float, most: float = np.inf) -> Any:
    """The nearest symmetric matrices whose eigenvalues are in that range."""
    values, axes = np.linalg.eigh(matrices)
    return axes * values.clip(least, most)[..., None, :] @ axes.swapaxes(-1, -2)


def nearest_covariances(view: Deconvolution, matrices: FloatArray) -> Any:
    """Positive semi-definite ones, for the activity in components. Precise entries change least."""
    scales = np.sqrt(np.outer(view.average_variances, view.average_variances))
    return scales * clip_eigenvalues(matrices / scales, 0)


class WhittleStep:
    """Fisher scoring for the covariances of the average activity and of the noise, in components.

    It is the weighted regression of each entry of the periodogram on the spectra of the two.
    """

    def __init__(
        self, view: Deconvolution, bins: Periodogram, autocorrelation: FloatArray | None
    ) -> None:
        D, self.view = len(view.variances), view
        precisions = 1 / component_spectra(view, bins)
        weights = precisions[:, :, None] * precisions[:, None, :]
        p, n = bins.power, noise_spectrum(autocorrelation, bins.frequencies)
        self.pp, self.pn, self.nn = np.tensordot(bins.counts * [p * p, p * n, n * n], weights, 1)
        self.py, self.ny = np.tensordot([p, n], weights * bins.products[:, :D, :D].real, 1)

    def noise_cov(self, form: str) -> Any:
        """In the features' units. `form` is "full", "diag", the present one "scaled", or "either".

        "either" is diagonal unless the rest gains more than Akaike's penalty.
        """
        view, D = self.view, len(self.pp)
        # Some weight on the present value holds it where the spectra cannot be told apart.
        damping = DAMPING * self.nn.diagonal().min()
        information = np.maximum(self.nn - self.pn**2 / self.pp, 0) + damping
        estimate = (self.ny - self.pn * self.py / self.pp + damping * np.eye(D)) / information
        limits = 1 / LONGEST_STEP, LONGEST_STEP
        if form == "scaled":
            ratio = np.average(np.diag(estimate), weights=np.diag(information))
            return view.parameters.noise_cov * np.clip(ratio, *limits)
        if form != "full":
            old = np.diag(view.parameters.noise_cov)
            axes = view.from_frames * np.sqrt(old)
            weighted = np.sqrt(np.diag(information))[:, None] * axes
            targets = np.sum(weighted * (estimate @ weighted), axis=0)
            ratios = np.linalg.solve((axes.T @ weighted) ** 2, targets)
            chi_square = np.sum(information * (estimate - axes * ratios @ axes.T) ** 2) / 2
            if form == "diag" or chi_square < D * (D - 1):
                return np.diag(old * ratios.clip(*limits))
        # Where the activity would be negative it is zero, and the noise alone fits the spectrum.
        activity = (self.py - self.pn * estimate) / self.pp
        deficit = activity - nearest_covariances(view, activity)
        estimate = clip_eigenvalues(estimate + deficit * self.pn / self.nn, *limits)
        return view.to_frames @ estimate @ view.to_frames.T

    def activity_cov(self, noise_cov: FloatArray) -> Any:
        """The activity's covariance, in components, given the noise's. It may be indefinite."""
        noise = self.view.from_frames @ noise_cov @ self.view.from_frames.T
        return (self.py - self.pn * noise) / self.pp
