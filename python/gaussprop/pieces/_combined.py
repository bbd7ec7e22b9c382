"""Pieces made of others."""

from gaussprop.pieces._piece import Piece, PieceLike


class Chain(Piece, kind="chain"):
    """Each part feeds the next, which takes what it is fed for a Gaussian."""

    def __init__(self, *parts: PieceLike) -> None:
        self._build("chain", parts)


class Stack(Piece, kind="stack"):
    """The outputs of parts that share one input, side by side.

    Two parts covary through their expected slopes, which is exact if either is linear.
    """

    def __init__(self, *parts: PieceLike) -> None:
        self._build("stack", parts)


class Sum(Piece, kind="sum"):
    """As `Stack`, with the outputs added."""

    def __init__(self, *parts: PieceLike) -> None:
        self._build("sum", parts)


class Append(Piece, kind="append"):
    """The input, followed by the outputs of `part`."""

    def __init__(self, part: PieceLike) -> None:
        self._build("append", [part])
