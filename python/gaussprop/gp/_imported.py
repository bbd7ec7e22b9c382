"""One output of another library's model, and the model that several make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop.gp._model import GaussianProcess

# noise_std must be positive, so this share of signal_std stands for none.
NO_NOISE = 1e-12


class Output(NamedTuple):
    inputs: FloatArray
    targets: FloatArray
    lengthscales: FloatArray
    signal_std: float
    noise_std: float
    prior_mean: float
    extra_noise_var: FloatArray


def combine(outputs: Sequence[Output]) -> GaussianProcess:
    if not outputs:
        raise ValueError("model must hold at least one fitted model")
    inputs = outputs[0].inputs
    # Each output's own scaler may have rounded them.
    slack = 1e-13 * np.abs(inputs).max(0)
    for e, output in enumerate(outputs):
        if output.inputs.shape != inputs.shape or np.any(np.abs(output.inputs - inputs) > slack):
            raise ValueError(
                f"all outputs must share their training inputs, but output {e} differs"
            )
    _, targets, lengthscales, signal, noise, mean, extra = map(np.array, zip(*outputs, strict=True))
    return GaussianProcess(
        inputs,
        targets.T,
        lengthscales,
        signal,
        np.where(noise > 0, noise, NO_NOISE * signal),
        prior_mean=mean,
        extra_noise_var=extra.T if extra.any() else None,
    )
