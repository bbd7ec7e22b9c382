"""Closed-loop tracking with adaptation off and on, on three vehicles with noisy sensors.

python bench/adaptation.py [vehicle ...] [--seeds 3] [--still 100000]

Each model is fitted to one flight under the nominal physics. The errors are those of the position,
in thousandths of a metre or a radian, over the same noise with and without adaptation.
"""

import argparse
import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import casadi as ca
import numpy as np

import gaussprop
from gaussprop import pieces
from results import report

HORIZON, LAP = 25, 150
# A machine is watched for the first number of laps. A fault comes after the second.
LAPS, LAPS_BEFORE_FAULT = 4, 2
RECOVERED = 1.5


@dataclass(frozen=True)
class Vehicle:
    """Its first two states are its position. `rate(x, u, real)` is the physics, or the truth."""

    rate: Callable[[Any, Any, bool], Any]
    dt: float
    # From the phase of a lap, and its rate, to the states and controls. Then those at rest.
    reference: Callable[[float, float], list[float]]
    rest: list[float]
    weights: list[float]
    sensor_std: list[float]
    disturbance_std: list[float]
    planner: dict[str, Any]
    fit: dict[str, Any] = field(default_factory=dict)
    knows_physics: bool = True
    # The noise that is added to the controls of the flight that the model is fitted to.
    dither: float = 0.0
    # What multiplies the controls once a motor has lost a third of its strength.
    fault: tuple[tuple[float, float], ...] = ((2 / 3, 0), (0, 1))

    def change(self, *, real: bool, faulty: bool = False) -> pieces.Piece:
        x, asked, dt = ca.SX.sym("x", len(self.sensor_std)), ca.SX.sym("u", 2), self.dt
        u = ca.DM(self.fault) @ asked if faulty else asked
        a = self.rate(x, u, real)
        b = self.rate(x + dt / 2 * a, u, real)
        c = self.rate(x + dt / 2 * b, u, real)
        step = dt / 6 * (a + 2 * b + 2 * c + self.rate(x + dt * c, u, real))
        return pieces.from_casadi(ca.Function("change", [x, asked], [step]))


def quadrotor_rate(x: Any, u: Any, real: bool) -> Any:
    push = u[0] * (0.88 if real else 1) * ca.vertcat(-ca.sin(x[2]), ca.cos(x[2])) - ca.DM([0, 9.81])
    if real:
        air = x[3:5] - ca.DM([1.0, 0])
        push -= 0.2 * air + 0.25 * ca.sqrt(ca.sumsqr(air) + 1e-6) * air
    return ca.vertcat(x[3:6], push, u[1])


def quadrotor_limits() -> gaussprop.ChanceConstraints:
    """An obstacle, a floor and the tilt."""
    x = ca.SX.sym("x", 6)
    obstacle = 0.25 - ca.norm_2(x[:2] - ca.DM([1.12, 1.42]))
    limits = ca.vertcat(obstacle, 0.62 - x[1], x[2] - 0.55, -x[2] - 0.55)
    return gaussprop.ChanceConstraints(pieces.from_casadi(ca.Function("limits", [x], [limits])), 0)


def arm_rate(x: Any, u: Any, real: bool) -> Any:
    """Two links in a vertical plane. The real one has friction, and a heavier forearm."""
    m, c, s = 1.3 if real else 1.0, ca.cos(x[1]), ca.sin(x[1])
    coupling = m * (1 + c) / 4
    inertia = ca.blockcat([[0.5 + 2 * coupling, coupling], [coupling, m / 4 + 0.05]])
    spin = m / 4 * s * ca.vertcat(-x[3] * (2 * x[2] + x[3]), x[2] ** 2)
    weight = 4.9 * (m * ca.sin(x[0] + x[1]) + ca.vertcat((1 + m) * ca.sin(x[0]), 0))
    return ca.vertcat(x[2:], ca.solve(inertia, u - spin - weight - 0.4 * real * x[2:]))


def boat_rate(x: Any, u: Any, real: bool) -> Any:
    """Position, heading, speed and rate of turn, under a left and a right propeller."""
    drag = ca.vertcat(0.5 * x[3], x[4]) + 0.3 * real * ca.fabs(x[3]) * x[3:]
    push = ca.vertcat(u[0] + u[1], 3 * (u[1] - u[0]))
    return ca.vertcat(x[3] * ca.cos(x[2]), x[3] * ca.sin(x[2]), x[4], push - drag)


# fmt: off
QUADROTOR = Vehicle(
    quadrotor_rate, 0.04,
    lambda t, w: [1.5 * np.sin(t), 1 + np.sin(2 * t) / 2, 0,
                  1.5 * w * np.cos(t), w * np.cos(2 * t), 0, 9.81, 0],
    [0, 1, 0, 0, 0, 0, 9.81, 0], [50, 50, 0.1, 1, 1, 0.02, 0.01, 0.001],
    [0.001] * 3 + [0.005] * 3, [0, 0, 0, 0.005, 0.005, 0.01],
    dict(lower=[2, -25], upper=[18, 25], rate_limits=[1, 8], constraints=quadrotor_limits()),
    dict(features=[2, 3, 4, 6], outputs=[3, 4], n_inducing=30),
)
VEHICLES = {
    # One of two rotors weakens. Each gives half the thrust, and five times that as torque.
    "quadrotor-rotor": replace(QUADROTOR, fault=((5 / 6, 1 / 30), (5 / 6, 5 / 6))),
    # All the thrust weakens. It then takes 16.7 to hover, and over 21 to follow the reference.
    "quadrotor-thrust-18": QUADROTOR,
    "quadrotor-thrust-24": replace(QUADROTOR, planner=QUADROTOR.planner | dict(upper=[24, 25])),
    # Without constraints, whose detours make up most of the error above.
    "quadrotor-free": replace(QUADROTOR, planner=dict(lower=[2, -25], upper=[24, 25])),
    "arm": Vehicle(
        arm_rate, 0.04,
        lambda t, w: [0.6 + 0.7 * np.sin(t), 0.5 + np.sin(2 * t) / 2,
                      0.7 * w * np.cos(t), w * np.cos(2 * t), 0, 0],
        [0.6, 0.5, 0, 0, 0, 0], [100, 100, 1, 1, 1e-4, 1e-3],
        [0.001, 0.001, 0.005, 0.005], [0, 0, 0.005, 0.005],
        dict(lower=[-45, -20], upper=[45, 20]), dict(angles=[0, 1]),
        knows_physics=False, dither=0.5,
    ),
    "boat": Vehicle(
        boat_rate, 0.1,
        lambda t, w: [1.2 * t / w, np.sin(t), np.arctan2(w * np.cos(t), 1.2),
                      np.hypot(1.2, w * np.cos(t)), 0, 0.5, 0.5],
        [0] * 7, [50, 50, 1, 1, 0.1, 0.05, 0.05],
        [0.003, 0.003, 0.002, 0.005, 0.005], [0, 0, 0, 0.004, 0.008],
        dict(lower=-2, upper=2), dict(features=[3, 4, 5, 6], outputs=[3, 4], n_inducing=20),
        dither=0.05,
    ),
}
# fmt: on


@dataclass
class Flight:
    measured: list[np.ndarray] = field(default_factory=list)
    controls: list[np.ndarray] = field(default_factory=list)
    squared_errors: list[float] = field(default_factory=list)
    plan_times: list[float] = field(default_factory=list)
    observe_times: list[float] = field(default_factory=list)


def fly(
    vehicle: Vehicle,
    model: pieces.Piece,
    steps: int,
    seed: int,
    *,
    fault_at: float = np.inf,
    still: bool = False,
    dither: float = 0.0,
) -> Flight:
    """At rest, the controller plans at every 50th step, and applies the plan's gain in between."""
    rng, plant, flight = np.random.default_rng(seed), vehicle.change(real=True), Flight()
    E, turn = plant.n_outputs, 2 * np.pi / LAP
    rows = range(steps + HORIZON + 1)
    reference = np.array(
        [vehicle.rest if still else vehicle.reference(turn * k, turn / vehicle.dt) for k in rows]
    )
    cost = pieces.QuadraticCost(np.zeros(E + 2), vehicle.weights)
    planner = gaussprop.Planner(model, cost, HORIZON, **vehicle.planner)
    state, control = reference[0, :E], reference[0, E:]
    cov, exact = np.diag(np.square(vehicle.sensor_std)), np.zeros((E + 2, E + 2))
    for k in range(steps):
        seen, start = rng.normal(state, vehicle.sensor_std), time.thread_time()
        if k > 0 and isinstance(model, gaussprop.OnlineDynamics):
            model.observe(flight.measured[-1], control, seen)
        observed = time.thread_time()
        if not still or k < LAP or k % 50 == 0:
            plan = planner.step(seen, cov, reference[k + 1 : k + 1 + HORIZON], control)
        control = plan.controls[0] + plan.gains[0] @ (seen - plan.trajectory.means[0])
        flight.plan_times.append(time.thread_time() - observed)
        flight.observe_times.append(observed - start)
        control = rng.normal(control, dither)
        applied = vehicle.fault @ control if k >= fault_at else control
        change = plant.propagate(np.concatenate([state, applied]), exact).mean
        state = rng.normal(state + change, vehicle.disturbance_std)
        flight.measured.append(seen)
        flight.controls.append(control)
        flight.squared_errors.append(np.sum((state - reference[k + 1, :E])[:2] ** 2))
    return flight


def fitted(vehicle: Vehicle, seed: int) -> gaussprop.Dynamics:
    physics = vehicle.change(real=False)
    log = fly(vehicle, physics, 2 * LAP, seed, dither=vehicle.dither)
    known = physics if vehicle.knows_physics else None
    states, controls = np.array(log.measured), np.array(log.controls)
    return gaussprop.fit_dynamics(states, controls, known=known, progress=False, **vehicle.fit)


def error(flight: Flight, first: int = 0, last: int | None = None) -> float:
    return 1e3 * float(np.sqrt(np.mean(flight.squared_errors[first:last])))


def recovery(flight: Flight, fault_at: int, limit: float) -> float:
    """The steps after the fault from which the error over every whole lap is within the limit."""
    firsts = range(fault_at, len(flight.squared_errors) - LAP + 1)
    over = [first for first in firsts if error(flight, first, first + LAP) > limit]
    return np.inf if firsts[-1] in over else max(over, default=fault_at - 1) + 1 - fault_at


def unchanged(vehicle: Vehicle, models: list[gaussprop.Dynamics], still_steps: int) -> None:
    """Only the first model stands still."""
    steps = LAPS * LAP
    off, on = (
        np.array(
            [error(fly(vehicle, form(model), steps, seed)) for seed, model in enumerate(models)]
        )
        for form in (copy.copy, gaussprop.OnlineDynamics)
    )
    rested = gaussprop.OnlineDynamics(models[0])
    fly(vehicle, rested, still_steps, 200, still=True)
    after_rest = error(fly(vehicle, rested, steps, 0))
    print(f"  unchanged: off {off.round(2)}, on over off {(on / off).round(3)}")
    print(f"  after {still_steps} steps of standing still, on over off {after_rest / off[0]:.3f}")


def faulty(name: str, model: gaussprop.Dynamics, seed: int) -> None:
    vehicle, fault_at = VEHICLES[name], LAPS_BEFORE_FAULT * LAP
    steps = fault_at + LAPS * LAP
    on = fly(vehicle, gaussprop.OnlineDynamics(model), steps, seed, fault_at=fault_at)
    off = fly(vehicle, model, 2 * LAP, seed, fault_at=LAP)
    told = fly(vehicle, vehicle.change(real=True, faulty=True), 2 * LAP, seed, fault_at=0)
    old = error(on, LAP, fault_at)
    print(
        f"  fault: before it {old:.3g}; after it off {error(off, LAP):.3g}, with the true model "
        f"{error(told, LAP):.3g}, on {error(on, steps - LAP) / old:.2f} times the old error, "
        f"recovered in {recovery(on, fault_at, RECOVERED * old) * vehicle.dt:.1f} s"
    )
    if seed == 0:
        plans = off.plan_times[:LAP], on.plan_times[:LAP], on.plan_times[-LAP:]
        note = "a plan takes {:.2f} ms off, {:.2f} on, {:.2f} after a fault".format(
            *(1e3 * np.median(times) for times in plans)
        )
        note += f"; the slowest observe {1e3 * max(on.observe_times):.2f} ms"
        report("observe a step", name, float(np.median(on.observe_times[-LAP:])), note=note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("vehicles", nargs="*", default=list(VEHICLES), help=", ".join(VEHICLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--still", type=int, default=100_000, help="steps of standing still")
    options = parser.parse_args()
    for name in options.vehicles:
        print(name)
        models = [fitted(VEHICLES[name], 100 + seed) for seed in range(options.seeds)]
        # These differ from the first quadrotor in their faults.
        if "thrust" not in name:
            unchanged(VEHICLES[name], models, options.still)
        for seed, model in enumerate(models):
            faulty(name, model, seed)


if __name__ == "__main__":
    main()
