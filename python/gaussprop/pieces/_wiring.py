"""How the named columns of one piece meet those of another.

Where two pieces name the same columns in different orders, a `Select` goes between them. Pieces
whose sizes do not fit are left alone, for the core to refuse.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from gaussprop import _core
from gaussprop._names import Names, distinct, order_of, padded

Core: TypeAlias = _core.pieces.Piece
# The parts of a composition, and the names of its inputs and outputs.
Wired: TypeAlias = tuple[list[Core], Names, Names]

# The share by which a log's rate may differ from a model's, as a nominal rate does from a real one.
CLOCK_DRIFT = 0.05


def named(piece: Core, inputs: Sequence[str], outputs: Sequence[str]) -> Core:
    return piece.with_names(_core.ColumnNames(distinct(inputs), distinct(outputs)))


def merged(first: Sequence[str], second: Sequence[str]) -> Names:
    """The first names, with the second in their gaps."""
    return distinct(a or b for a, b in zip_longest(first, second, fillvalue=""))


def taking(piece: Core, names: Names, argument: str) -> Core:
    """`piece` with its inputs in the order of `names`."""
    own = tuple(piece.names.inputs) if names else ()
    order = _new_order(own, names, f"the input of {argument}")
    if order is None:
        return piece
    chain = Core("chain", {}, [_selection(np.argsort(order).tolist()), piece])
    return named(chain, [own[place] for place in order], piece.names.outputs)


def giving(piece: Core, names: Names, argument: str) -> Core:
    """`piece` with its outputs in the order of `names`."""
    own = tuple(piece.names.outputs) if names else ()
    order = _new_order(own, names, f"the output of {argument}")
    if order is None:
        return piece
    chain = Core("chain", {}, [piece, _selection(order)])
    return named(chain, piece.names.inputs, [own[place] for place in order])


def adding_to(piece: Core, names: Names, argument: str) -> Core:
    """`piece` with its outputs in the order of the leading `names`, to which they are added.

    A change or a residual is often named otherwise than what it is added to. So outputs go by
    position unless one of them has the name of another column.
    """
    own = piece.names.outputs if names else []
    if any(name and name in names and names.index(name) != k for k, name in enumerate(own)):
        return giving(piece, names[: len(own)], argument)
    return piece


def in_series(parts: Sequence[Core]) -> Wired:
    """Each part feeds the next. Names pass both ways through a part that only hands an input on."""
    wired: list[Core] = []
    outputs: Names = ()
    for k, part in enumerate(parts):
        wired.append(part := taking(part, outputs, f"part {k}"))
        fed = dict(enumerate(merged(outputs, part.names.inputs)))
        outputs = merged(part.names.outputs, [fed.get(source, "") for source in _sources(part)])
    inputs: Names = ()
    for part in reversed(wired):
        wanted = {
            source: name for source, name in zip(_sources(part), inputs, strict=False) if name
        }
        inputs = merged(part.names.inputs, [wanted.get(d, "") for d in range(part.inputs)])
    return wired, inputs, outputs


def side_by_side(parts: Sequence[Core], *, added: bool) -> Wired:
    """The parts share one input. Their outputs are `added`, or else follow each other."""
    wired: list[Core] = []
    inputs: Names = ()
    outputs: Names = ()
    for k, part in enumerate(parts):
        part = taking(part, inputs, f"part {k}")
        wired.append(part := adding_to(part, outputs, f"part {k}") if added else part)
        inputs, own = merged(inputs, part.names.inputs), tuple(part.names.outputs)
        outputs = merged(outputs, own) if added else outputs + padded(own, part.outputs)
    return wired, inputs, outputs


def step_length_of(piece: Core) -> float | None:
    """The time that a step of the piece takes, if a `Dynamics` within it has a `dt`."""
    if (dt := piece.array("dt")) is not None:
        return float(dt)
    lengths = list(filter(None, map(step_length_of, piece.parts)))
    # A chain of several models takes their steps one after the other.
    return (sum(lengths) if piece.kind == "chain" else lengths[0]) if lengths else None


def _new_order(own: Names, names: Names, argument: str) -> list[int] | None:
    """Where each of `names` is among a piece's `own`, or None if the piece needs no change."""
    if not own or own == names or len(own) != len(names):
        return None
    order = order_of(own, names, argument)
    return None if order == sorted(order) else order


def _selection(order: list[int]) -> Core:
    return Core("select", {"inputs": len(order), "indices": order}, [])


def inputs_read(sensor: Core, names: Names) -> Names:
    """For each output of a sensor, the name of the one input that it reads, or else ""."""
    named_inputs = dict(enumerate(names))
    return distinct(named_inputs.get(source, "") for source in _sources(sensor, scaled=True))


def _sources(piece: Core, *, scaled: bool = False) -> list[int]:
    """For each output, the input that it hands on, perhaps limited or `scaled`, or else -1."""
    kind, everything = piece.kind, list(range(piece.inputs))
    if kind == "linear" and scaled:
        used = np.asarray(piece.array("matrix")) != 0
        return [int(row.argmax()) if row.sum() == 1 else -1 for row in used]
    if kind == "select":
        return list(map(int, np.asarray(piece.array("indices"))))
    if kind in ("monotone_saturation", "saturation"):
        return everything
    if kind == "angle_features":
        angles = np.asarray(piece.array("angles"))
        return [d for d in everything if d not in angles] + [-1, -1] * len(angles)
    if kind in ("append", "stack"):
        handed_on = [source for part in piece.parts for source in _sources(part, scaled=scaled)]
        return everything + handed_on if kind == "append" else handed_on
    if kind == "chain":
        for part in piece.parts:
            sources = _sources(part, scaled=scaled)
            everything = [-1 if source < 0 else everything[source] for source in sources]
        return everything
    return [-1] * piece.outputs
