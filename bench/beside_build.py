"""Time this build beside another, such as the last release, to show what a change has cost.

    python bench/beside_build.py FOLDER [PATTERN]

FOLDER holds the other build's package `gaussprop`. Each operation that matches PATTERN is timed in
turns, in new processes of each build, and the best times are compared. Run nothing else meanwhile.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

import gaussprop
import operations
from operations import STEPS, Operations, gaussian, gentle_gp
from results import duration
from timing import machine, seconds

SIZES = (7, 1, 1), (20, 3, 2), (100, 6, 4), (300, 6, 4), (1000, 10, 6)
# Each process has its own layout of memory, which moves small times by a few percent.
TURNS = 3
SECONDS_EACH = 0.02


def with_independent_errors(call: Callable[..., Any]) -> Callable[..., Any]:
    """A build that has no choice of model error takes it as independent."""
    has_choice = "model_error" in inspect.signature(call).parameters
    return partial(call, model_error="independent") if has_choice else call


def at_size(size: tuple[int, int, int]) -> Operations:
    gp, (n, D, E) = gentle_gp(*size), size
    scales = gp.lengthscales, gp.signal_std, gp.noise_std
    yield "build", size, partial(gaussprop.GaussianProcess, gp.inputs, gp.targets, *scales)
    yield "predict", size, partial(gp.predict, gp.inputs[0])
    yield "propagate, narrow", size, partial(gp.propagate, *gaussian(D, 0.1))
    yield "propagate, wide", size, partial(gp.propagate, *gaussian(D, 1))
    yield "vjp", size, partial(gp.vjp, *gaussian(D), np.ones(E), np.eye(E))
    yield "jacobians", size, partial(gp.jacobians, *gaussian(D))
    if n > 300:
        return
    yield "propagate, batch", size, partial(gp.propagate, gp.inputs, gaussian(D)[1])
    start, controls = gaussian(E, 0.1), np.zeros((STEPS, D - E))
    for error in "independent", "persistent":
        rollout = partial(gaussprop.rollout, gp, *start, controls, model_error=error)
        yield f"rollout, {error}", size, rollout
    cost = gaussprop.pieces.QuadraticCost(np.zeros(E))
    expected_cost = with_independent_errors(gaussprop.expected_cost)
    yield "expected_cost, independent", size, partial(expected_cost, gp, cost, *start, controls)
    sensor, seen = gaussprop.Linear(np.eye(E), noise_std=0.1), np.zeros((STEPS, E))
    smooth = with_independent_errors(gaussprop.smooth_states)
    yield "smooth_states, independent", size, partial(smooth, gp, sensor, *start, seen, controls)


def times(pattern: str) -> dict[str, float]:
    warnings.simplefilter("ignore", gaussprop.ConvergenceWarning)
    gp = gentle_gp(*operations.SIZE)
    others = operations.models(gp), operations.loops(gp), operations.routines(gp)
    return {
        f"{name} {case}": seconds(call, budget=SECONDS_EACH)
        for name, case, call in chain(*map(at_size, SIZES), *others, operations.switching())
        if re.search(pattern, f"{name} {case}")
    }


def main(folder: str, pattern: str = "") -> None:
    if folder == "--this-process":
        print(json.dumps(times(pattern)))
        return
    command = [sys.executable, __file__, "--this-process", pattern]
    builds = os.environ, os.environ | {"PYTHONPATH": folder}
    turns = [
        [json.loads(subprocess.check_output(command, env=build)) for build in builds]
        for _ in range(TURNS)
    ]
    print(machine())
    for name in turns[0][0]:
        ours, theirs = (min(turn[build][name] for turn in turns) for build in (0, 1))
        print(f"{name:50} {duration(ours):>9} {ours / theirs:5.2f} of the other build's time")


if __name__ == "__main__":
    main(*sys.argv[1:])
