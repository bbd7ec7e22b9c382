"""A model's mean, written out in CasADi's scalar symbols."""

from functools import reduce
from typing import Any

import casadi
import numpy as np
from casadi import DM, SX

from gaussprop._arrays import FloatArray
from gaussprop.dynamics._model import Dynamics, seen_angles
from gaussprop.gp import GaussianProcess
from gaussprop.pieces import (
    AngleFeatures,
    Append,
    Chain,
    Expression,
    Linear,
    LinearPolicy,
    PeriodicSaturation,
    QuadraticCost,
    RbfPolicy,
    SaturatingCost,
    Saturation,
    Select,
    Stack,
    Sum,
)

# The noise of the process that an `RbfPolicy` is the mean of, over its signal.
POLICY_NOISE = 0.01


def symbolic_mean(model: Any, x: SX) -> SX:
    """The column that `model` gives at the column `x`, with each part's mean for its outputs."""
    match model:
        case GaussianProcess():
            return _process(model, x)
        case RbfPolicy():
            scales = model.lengthscales
            return _process(
                GaussianProcess(model.centres, model.targets, scales, 1, POLICY_NOISE), x
            )
        case Linear() | LinearPolicy():
            return _product(model.matrix, x) + model.offset
        case Select():
            return _entries(x, model._core.array("indices"))
        case AngleFeatures():
            return _angle_features(x, model._core.array("angles"))
        case Saturation():
            return DM(model.limits) * casadi.erf(3 * np.sqrt(np.pi) / 4 * x)
        case PeriodicSaturation():
            return DM(model.limits) * (9 * casadi.sin(x) + casadi.sin(3 * x)) / 8
        case QuadraticCost():
            return _quadratic(model, x)
        case SaturatingCost():
            return 1 - casadi.exp(-_quadratic(model, x) / 2)
        case Expression():
            return model.to_casadi()(x)
        case Chain():
            return reduce(lambda fed, part: symbolic_mean(part, fed), model.parts, x)
        case Stack():
            return casadi.vertcat(*(symbolic_mean(part, x) for part in model.parts))
        case Sum():
            return sum(symbolic_mean(part, x) for part in model.parts)
        case Append():
            return casadi.vertcat(x, symbolic_mean(model.parts[0], x))
        case Dynamics():
            return _dynamics(model, x)
    raise TypeError(
        f"the piece {type(model).__name__} is written in Python, so it has no symbolic form: "
        "write it in CasADi, and convert that with pieces.from_casadi"
    )


def _process(gp: GaussianProcess, x: SX) -> SX:
    means = []
    for centres, weights, scales, constant in zip(
        *gp._core.kernel_expansion(), gp.lengthscales, gp.prior_mean, strict=True
    ):
        # Scaling x once saves a product for each entry of each centre. The shift keeps the digits
        # of inputs that lie far from zero.
        origin, factors = centres.mean(axis=0), np.sqrt(0.5) / scales
        scaled = casadi.repmat(((x - origin) * factors).T, len(centres))
        distances = casadi.sum2((scaled - (centres - origin) * factors) ** 2)
        means.append(constant + casadi.dot(DM(weights), casadi.exp(-distances)))
    return casadi.vertcat(*means)


def _dynamics(model: Dynamics, x: SX) -> SX:
    features = _angle_features(_entries(x, model.features), seen_angles(model))
    learned = symbolic_mean(model.gp, features)
    if model.linear is not None:
        learned += _product(model.linear, features)
    change = _product(np.eye(model.n_outputs)[:, model.outputs], learned)
    return change if model.known is None else change + symbolic_mean(model.known, x)


def _angle_features(x: SX, angles: Any) -> SX:
    waves = [wave(x[int(angle)]) for angle in angles for wave in (casadi.sin, casadi.cos)]
    return casadi.vertcat(*(x[d] for d in range(x.numel()) if d not in angles), *waves)


def _quadratic(cost: QuadraticCost | SaturatingCost, x: SX) -> SX:
    return casadi.dot(x - cost.target, _product(cost.weights, x - cost.target))


def _entries(x: SX, indices: Any) -> SX:
    return casadi.vertcat(*(x[int(index)] for index in indices))


def _product(matrix: FloatArray, x: SX) -> SX:
    """A zero in the matrix leaves no operation, so that Jacobians are as sparse as the model."""
    return casadi.densify(casadi.sparsify(DM(matrix)) @ x)
