"""Compare the filter with Stone Soup's extended and unscented filters, on the same learned models.

The system is the nonstationary growth model (Kitagawa, 1996). Stone Soup's filters get each
process's mean and its exact slope, and as noise its predictive variance at their current mean.
"""

import datetime
from typing import Any

import numpy as np
from stonesoup.base import Property
from stonesoup.models.measurement import MeasurementModel
from stonesoup.models.transition import TransitionModel
from stonesoup.predictor.kalman import ExtendedKalmanPredictor, UnscentedKalmanPredictor
from stonesoup.types.array import CovarianceMatrix, StateVectors
from stonesoup.types.detection import Detection
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.state import GaussianState
from stonesoup.updater.kalman import ExtendedKalmanUpdater, UnscentedKalmanUpdater

import gaussprop

RUNS, STEPS, START_VAR = 50, 50, 5.0
DRIVE = 8 * np.cos(1.2 * np.arange(1, STEPS + 1))
PEERS = {
    "extended": (ExtendedKalmanPredictor, ExtendedKalmanUpdater, {}),
    "unscented": (UnscentedKalmanPredictor, UnscentedKalmanUpdater, {}),
    "unscented, alpha 1": (UnscentedKalmanPredictor, UnscentedKalmanUpdater, {"alpha": 1.0}),
}


def grow(x: Any, rng: np.random.Generator) -> Any:
    return x / 2 + 25 * x / (1 + x**2) + np.sqrt(10) * rng.standard_normal(np.shape(x))


def measure(x: Any, rng: np.random.Generator) -> Any:
    return x**2 / 20 + rng.standard_normal(np.shape(x))


class Learned:
    """A process of one input, plus a shift, as a Stone Soup model that is centred on `at`."""

    ndim_state = ndim_meas = 1
    at = shift = 0.0
    gp: gaussprop.GaussianProcess

    def function(self, state: Any, noise: Any = False, **_: Any) -> Any:
        return StateVectors(self.gp.predict(np.asarray(state.state_vector).T).mean.T + self.shift)

    def jacobian(self, state: Any, **_: Any) -> Any:
        return self.gp.predict_jacobians(np.ravel(state.state_vector)).mean_wrt_x

    def covar(self, **_: Any) -> Any:
        return CovarianceMatrix([self.gp.predict([self.at]).variance])

    rvs = pdf = None


class Transition(Learned, TransitionModel):
    gp: gaussprop.GaussianProcess = Property()


class Observation(Learned, MeasurementModel):
    gp: gaussprop.GaussianProcess = Property()


def run_peer(name: str, f: Any, g: Any, measurements: Any) -> tuple[Any, Any]:
    transition, observation = Transition(gp=f), Observation(ndim_state=1, mapping=[0], gp=g)
    make_predictor, make_updater, options = PEERS[name]
    predictor, updater = make_predictor(transition, **options), make_updater(observation, **options)
    state, found = GaussianState([0.0], [[START_VAR]], datetime.datetime(2000, 1, 1)), []
    for drive, y in zip(DRIVE, measurements, strict=True):
        now = state.timestamp + datetime.timedelta(seconds=1)
        transition.at, transition.shift = state.mean[0, 0], drive
        prediction = predictor.predict(state, timestamp=now)
        observation.at = prediction.mean[0, 0]
        state = updater.update(SingleHypothesis(prediction, Detection([y], timestamp=now)))
        found.append((state.mean[0, 0], state.covar[0, 0]))
    return tuple(np.transpose(found))


def run_ours(estimate: Any, f: Any, g: Any, measurements: Any) -> tuple[Any, Any]:
    pieces = gaussprop.pieces
    step = pieces.Sum(pieces.Chain(pieces.Select(2, 0), f), pieces.Select(2, 1))
    found = estimate(step, g, [0], [[START_VAR]], measurements, DRIVE, differences=False)
    return found.means.ravel(), found.covs.ravel()


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.uniform(-30, 30, 300)
    f, g = gaussprop.fit_gp(x, grow(x, rng)), gaussprop.fit_gp(x, measure(x, rng))
    states = [np.sqrt(START_VAR) * rng.standard_normal(RUNS)]
    for drive in DRIVE:
        states.append(grow(states[-1], rng) + drive)
    truth = np.transpose(states[1:])
    measurements = measure(truth, rng)

    results = {name: [run_peer(name, f, g, y) for y in measurements] for name in PEERS}
    for estimate in gaussprop.filter_states, gaussprop.smooth_states:
        results[estimate.__name__] = [run_ours(estimate, f, g, y) for y in measurements]
    print("| filter | log loss | RMS error | 95% coverage |\n|---|---|---|---|")
    for name, runs in results.items():
        means, variances = np.swapaxes(runs, 0, 1)
        squares = (truth - means) ** 2
        losses = np.mean(0.5 * (np.log(2 * np.pi * variances) + squares / variances), axis=1)
        print(
            f"| {name} | {losses.mean():.2f} ± {losses.std() / np.sqrt(RUNS):.2f} | "
            f"{np.sqrt(squares.mean()):.2f} | {np.mean(squares < 1.96**2 * variances):.0%} |"
        )


if __name__ == "__main__":
    main()
