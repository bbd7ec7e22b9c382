from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from gaussprop._arrays import FloatArray

from . import Record
from .gp import GaussianProcess, Propagating

class Piece(Propagating):
    inputs: int
    outputs: int
    kind: str
    parts: list[Piece]
    process: GaussianProcess | None
    custom: Any
    holds_custom: bool
    declared_angles: list[int]
    parameters: FloatArray
    parameter_scales: FloatArray
    def __init__(
        self, kind: str, arrays: Mapping[str, ArrayLike], parts: Sequence[Piece], /
    ) -> None: ...
    @staticmethod
    def of_custom(owner: object, inputs: int, outputs: int, /) -> Piece: ...
    @staticmethod
    def from_record(record: Record, /) -> Piece: ...
    def to_record(self) -> Record: ...
    def array(self, name: str, /) -> FloatArray | None: ...
    def input_names(self) -> list[str]: ...
    def with_part(self, index: int, part: Piece, /) -> Piece: ...
    def with_parameters(self, parameters: ArrayLike, /) -> Piece: ...
