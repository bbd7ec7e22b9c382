"""Time `identify` beside jax-sysid, and on long logs, and measure its errors.

    python bench/identify.py peer [MACHINE ...]   # beside eight jax-sysid fits; minutes for each
    python bench/identify.py rows                 # 4 outputs, up to 100,000 rows
    python bench/identify.py machines             # every simulated machine, beside least squares

Times are the process's CPU seconds, over all its threads, which other programs change little.
"""

import argparse
import contextlib
import io
import time
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.signal import lfilter

import gaussprop
import machines
from results import peak_bytes, report
from timing import WITH_PEERS, machine

HISTORY = 50
# The peer's orders, and the sigmoids that each adds to its state and output equations.
PEER_MODELS = (2, 0), (4, 0), (6, 0), (2, 5), (2, 5), (4, 5), (4, 5), (6, 5)
LAGS = 8


def rms(errors: ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def ours(u: ndarray, y: ndarray, test_u: ndarray, test_y: ndarray) -> tuple[float, ...]:
    """The CPU seconds of the fit, its error in free simulation, and its 95% bands' coverage."""
    start = time.process_time()
    model = gaussprop.identify(y, u, progress=False)
    seconds = time.process_time() - start
    found = model.forecast(test_y[:HISTORY], test_u[:HISTORY], test_u[HISTORY:])
    errors = found.means - test_y[HISTORY:]
    return seconds, rms(errors), np.mean(abs(errors) < 1.96 * found.stds)


def least_squares(u: ndarray, y: ndarray, test_u: ndarray, test_y: ndarray) -> float:
    """The error in free simulation of a regression on lagged outputs and controls."""

    def lagged(y: ndarray, u: ndarray, t: int) -> ndarray:
        return np.r_[y[t - LAGS : t].ravel(), u[t - LAGS : t + 1].ravel(), 1]

    weights = np.linalg.lstsq([lagged(y, u, t) for t in range(LAGS, len(y))], y[LAGS:])[0]
    simulated = test_y.copy()
    for t in range(HISTORY, len(simulated)):
        simulated[t] = lagged(simulated, test_u, t) @ weights
    return rms((simulated - test_y)[HISTORY:])


def peer_model(order: int, sigmoids: int, seed: int) -> Any:
    import jax
    from jax_sysid.models import LinearModel, Model

    if not sigmoids:
        return LinearModel(order, 1, 1, feedthrough=True, seed=seed)

    def layer(x: jax.Array, u: jax.Array, *weights: jax.Array) -> jax.Array:
        linear, inner, bias, outer, offset = weights
        z = jax.numpy.concatenate([x, u])
        return linear @ z + outer @ jax.nn.sigmoid(inner @ z + bias) + offset

    rng, parameters = np.random.default_rng(seed), []
    for rows in order, 1:
        shapes = (rows, order + 1), (sigmoids, order + 1), sigmoids, (rows, sigmoids), rows
        parameters += [0.1 * rng.standard_normal(shape) for shape in shapes]
    parameters[0][:, :order] = 0.5 * np.eye(order)
    model = Model(
        order,
        1,
        1,
        state_fcn=lambda x, u, params: layer(x, u, *params[:5]),
        output_fcn=lambda x, u, params: layer(x, u, *params[5:]),
    )
    model.init(params=parameters)
    return model


def jax_sysid(u: ndarray, y: ndarray, test_u: ndarray, test_y: ndarray) -> tuple[float, ...]:
    """The CPU seconds of the eight fits, and the least of their errors on the test log."""
    inputs, test_inputs = ((each - u.mean()) / u.std() for each in (u, test_u))
    outputs, test_outputs = ((each - y.mean()) / y.std() for each in (y, test_y))
    seconds, errors = 0.0, []
    for seed, (order, sigmoids) in enumerate(PEER_MODELS):
        model = peer_model(order, sigmoids, seed)
        model.loss(rho_x0=1e-4, rho_th=1e-4)
        model.optimization(adam_epochs=300, lbfgs_epochs=1000, iprint=-1)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            start = time.process_time()
            model.fit(outputs, inputs)
            seconds += time.process_time() - start
            state = model.learn_x0(test_inputs[:HISTORY], test_outputs[:HISTORY])
        simulated = np.asarray(model.predict(state, test_inputs)[0])
        errors.append(y.std() * rms((simulated - test_outputs)[HISTORY:]))
    return seconds, np.nanmin(errors)


def beside_peer(names: list[str]) -> None:
    for name in names or ["heater", "tanks"]:
        logs = machines.split(getattr(machines, name), seed=100)
        seconds, error, _ = ours(*logs)
        peers, note = {}, f"CPU time; error {error:.3g}"
        if WITH_PEERS:
            peers["jax-sysid, 8 fits"], best = jax_sysid(*logs)
            note += f", and the peer's best {best:.3g}"
        report("identify", f"{name}, {len(logs[0])} rows", seconds, peers, note=note)


def long_logs() -> None:
    rng = np.random.default_rng(0)
    u = lfilter([0.6], [1, -0.8], rng.standard_normal((100_000, 2)), axis=0)
    modes = [([1, -1.7, 0.8], np.tanh(u[:, 0])), ([1, -1.2, 0.7], u[:, 1]), ([1, -0.9], u.sum(1))]
    states = np.transpose([lfilter([0, sum(poles)], poles, force) for poles, force in modes])
    y = states @ rng.standard_normal((3, 4)) + 0.02 * rng.standard_normal((len(u), 4))
    for rows in 10_000, 100_000:
        start = time.process_time()
        memory = peak_bytes(lambda n: gaussprop.identify(y[:n], u[:n], progress=False), rows)
        seconds = time.process_time() - start
        report("identify", f"{rows} rows, 4 outputs", seconds, memory=memory, note="CPU time")


def every_machine() -> None:
    print("machine             rows  error  least squares  coverage  CPU seconds")
    for simulator in machines.MACHINES:
        logs = machines.split(simulator, seed=100)
        (seconds, error, coverage), spread = ours(*logs), logs[1].std()
        print(
            f"{simulator.__name__:18} {len(logs[0]):5} {error / spread:6.3f} "
            f"{least_squares(*logs) / spread:14.3f} {coverage:9.0%} {seconds:12.1f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["peer", "rows", "machines"])
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    print(machine())
    if arguments.what == "peer":
        beside_peer(arguments.names)
    elif arguments.what == "rows":
        long_logs()
    else:
        every_machine()
