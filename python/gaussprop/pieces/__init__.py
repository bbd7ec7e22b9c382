"""Functions that know their moments at a Gaussian input, and ways to combine them."""

from gaussprop.pieces._builtin import (
    AngleFeatures,
    Linear,
    LinearPolicy,
    PeriodicSaturation,
    QuadraticCost,
    RbfPolicy,
    SaturatingCost,
    Saturation,
    Select,
)
from gaussprop.pieces._combined import Append, Chain, Stack, Sum
from gaussprop.pieces._custom import CustomPiece
from gaussprop.pieces._expression import Expression, from_casadi
from gaussprop.pieces._piece import Piece, PieceLike

__all__ = [
    "AngleFeatures",
    "Append",
    "Chain",
    "CustomPiece",
    "Expression",
    "Linear",
    "LinearPolicy",
    "PeriodicSaturation",
    "Piece",
    "PieceLike",
    "QuadraticCost",
    "RbfPolicy",
    "SaturatingCost",
    "Saturation",
    "Select",
    "Stack",
    "Sum",
    "from_casadi",
]
