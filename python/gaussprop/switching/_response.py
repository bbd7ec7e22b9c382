"""Estimates of the response: each feature's delay, and its whole shape."""

from typing import Any

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.switching._deconvolution import Deconvolution
from gaussprop.switching._series import Kernel
from gaussprop.switching._spectra import Periodogram, component_spectra

# The prior spread of a learned response about the given one, as a share of its peak.
RESPONSE_SPREAD = 0.4
# In units of the response's `time_scale`: the prior spread of a delay, and the least spread of
# delays that is worth a response for each feature.
DELAY_SPREAD, LEAST_DELAY_SPREAD = 0.75, 0.1
# The level of the chi-square test for delays that differ.
DELAY_SIGNIFICANCE = 1e-6
# Delays are read from the frequencies at which the response has this share of its greatest power.
LEAST_POWER = 0.05


def time_scale(kernel: Kernel) -> float:
    """The frames over which a response is smooth: about 2 s for the canonical one."""
    return float(np.sqrt(kernel.energy).sum() ** 2 / 4)


class ResponseStep:
    """Fisher scoring for the response, from the periodogram of residuals and states."""

    def __init__(self, view: Deconvolution, bins: Periodogram) -> None:
        D, self.view, self.bins = len(view.variances), view, bins
        # Features are in units of their noise.
        scales = np.sqrt(np.diag(view.parameters.noise_cov))
        self.gains = np.diag(view.kernel.mix) / scales
        self.means = view.parameters.means * self.gains
        self.axes, self.back = view.from_frames * scales, view.to_frames / scales[:, None]
        self.spectra = component_spectra(view, bins)
        self.score = self.axes.T / self.spectra[:, None, :]
        self.precisions = self.score @ self.axes
        self.signal = self.means.T @ bins.products[:, D:, D:].real @ self.means
        self.cross = np.sum((self.score @ bins.products[:, :D, D:]) * self.means.T, axis=2)
        """(B, D): each feature's weighted residual, times the conjugate of its mean activity."""

    def _delay_equations(self) -> tuple[FloatArray, FloatArray]:
        """The gradient and the information, from the phases between features and of the means."""
        bins, D = self.bins, len(self.back)
        # Where there is only noise, its correlations would pin the delays at their present values.
        omega = 2 * np.pi * bins.frequencies * (bins.power > LEAST_POWER * bins.power.max())
        between = np.sum((self.score @ bins.products[:, :D, :D].imag) * self.back, axis=2)
        gradient = -omega @ (between + np.sqrt(bins.power)[:, None] * self.cross.imag)
        covs = self.back * (bins.counts[:, None] * self.spectra)[:, None, :] @ self.back.T
        covs += bins.power[:, None, None] * self.signal
        information = np.tensordot(omega**2, self.precisions * covs, 1)
        return gradient, information - omega**2 @ bins.counts * np.eye(D)

    def delays(self, old: FloatArray, centred: bool) -> tuple[Any, bool]:
        """Each feature's delay in frames, and whether the data show that the delays differ.

        If `centred` their mean is zero: a late response looks just like late states.
        """
        from scipy.special import chdtri

        gradient, information = self._delay_equations()
        D, unit = len(old), time_scale(self.view.kernel)
        free = np.eye(D) - centred / D
        curvature = free @ information @ free + np.eye(D) / (DELAY_SPREAD * unit) ** 2
        new = np.linalg.solve(curvature, free @ (gradient + information @ old))
        chi_square = new @ curvature @ new
        differ = chi_square > chdtri(D, DELAY_SIGNIFICANCE)
        return new, bool(differ and np.sqrt(np.mean(new**2)) > LEAST_DELAY_SPREAD * unit)

    def shape(self, expected: FloatArray) -> Any:
        """The response that the states' means suggest, under a smooth prior about `expected`."""
        kernel, L, bins = self.view.kernel, len(expected), self.bins
        transfer = kernel.transfer(bins.frequencies)
        waves = np.exp(2j * np.pi * np.outer(range(L), bins.frequencies))
        gradient = (waves @ (self.cross * np.exp(1j * np.angle(transfer)))).real.T
        weights = np.einsum("bdd->db", self.precisions * self.signal)
        if expected.ndim == 1:
            gradient = gradient.sum(axis=0)[None]
            weights = np.sum(self.precisions * self.signal, axis=(1, 2))[None]
        information = (waves * weights[:, None, :] @ waves.conj().T).real
        norms = np.linalg.norm(expected.reshape(L, -1), axis=0)
        centre = (expected.reshape(L, -1) / norms).T
        gaps = np.subtract.outer(range(L), range(L)) / time_scale(Kernel(expected, len(self.back)))
        spreads = RESPONSE_SPREAD * np.abs(centre).max(axis=1)
        prior = np.exp(-(gaps**2) / 2) * spreads[:, None, None] ** 2
        pull = gradient[:, :, None] + information @ (kernel.shapes.T - centre)[:, :, None]
        shapes = centre + np.linalg.solve(np.eye(L) + prior @ information, prior @ pull)[:, :, 0]
        return (shapes.T * norms / np.linalg.norm(shapes, axis=1)).reshape(expected.shape)
