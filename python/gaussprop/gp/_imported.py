"""One output of another library's model, and the model that several make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussprop._arrays import FloatArray
from gaussprop._names import Names, Table, order_of
from gaussprop.gp._model import GaussianProcess

# noise_std must be positive, so this share of signal_std stands for none.
NO_NOISE = 1e-12
# Where the core refuses a kernel matrix, these variances are added in turn, over n signal_std**2.
# The first is about the least that it accepts from repeated inputs, and the last any data needs.
ADDED_NOISE = 2.5e-15 * 2.0 ** np.arange(32)
# That may move the mean at the training inputs by this share of the targets' spread.
LARGEST_CHANGE = 1e-3


class Output(NamedTuple):
    inputs: FloatArray
    targets: FloatArray
    lengthscales: FloatArray
    signal_std: float
    noise_std: float
    prior_mean: float
    extra_noise_var: FloatArray
    input_names: Names = ()

    def with_inputs_in_order(self, names: Names) -> "Output":
        if not (names and self.input_names):
            return self
        order = order_of(self.input_names, names, "each output's model")
        return self._replace(inputs=self.inputs[:, order], lengthscales=self.lengthscales[order])


def combine(outputs: Sequence[Output]) -> GaussianProcess:
    if not outputs:
        raise ValueError("model must hold at least one fitted model")
    names = next((output.input_names for output in outputs if output.input_names), ())
    outputs = [output.with_inputs_in_order(names) for output in outputs]
    inputs = outputs[0].inputs
    # Each output's own scaler may have rounded them.
    slack = 1e-13 * np.abs(inputs).max(0)
    for e, output in enumerate(outputs):
        if output.inputs.shape != inputs.shape or np.any(np.abs(output.inputs - inputs) > slack):
            raise ValueError(
                f"all outputs must share their training inputs, but output {e} differs"
            )
    try:
        return _model(outputs, names)
    except ValueError:
        return _model([_well_conditioned(output, e) for e, output in enumerate(outputs)], names)


def _well_conditioned(output: Output, e: int) -> Output:
    """`output` with the least extra noise that the core accepts, if that leaves its mean as it is.

    scikit-learn's default `alpha` is meant only to let its own factorisation succeed. Exact
    moments lose more digits than a prediction does, and may need a little more.
    """
    x, y, signal = output.inputs, output.targets, output.signal_std
    for added in 0, *(ADDED_NOISE * len(y) * signal**2):
        noisier = output._replace(extra_noise_var=output.extra_noise_var + added)
        try:
            model = _model([noisier])
            break
        except ValueError as error:
            if "singular" not in str(error) and "lost in rounding" not in str(error):
                raise
    else:
        return output
    scaled = x / output.lengthscales
    kernel = signal**2 * np.exp(-0.5 * sum((each[:, None] - each) ** 2 for each in scaled.T))
    noise = output.noise_std**2 + output.extra_noise_var
    source = y - noise * np.linalg.solve(kernel + np.diag(noise), y - output.prior_mean)
    change = np.abs(model.predict(x).mean[:, 0] - source).max()
    if change > LARGEST_CHANGE * (y.std() or signal):
        raise ValueError(
            f"cannot import output {e}: its targets are far noisier than the model allows, so its "
            "moments would be lost in rounding. Fit it again with a term for the noise, such as a "
            "WhiteKernel, or use fit_gp"
        )
    return noisier


def _model(outputs: Sequence[Output], names: Names = ()) -> GaussianProcess:
    fields = zip(*(output[1:-1] for output in outputs), strict=True)
    targets, lengthscales, signal, noise, mean, extra = map(np.array, fields)
    return GaussianProcess(
        Table(outputs[0].inputs, names),
        targets.T,
        lengthscales,
        signal,
        np.where(noise > 0, noise, NO_NOISE * signal),
        prior_mean=mean,
        extra_noise_var=extra.T if extra.any() else None,
    )
