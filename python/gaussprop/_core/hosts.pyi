from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gaussprop._arrays import FloatArray

from .pieces import Piece

def register_piece(digest: bytes, piece: Piece, /) -> object: ...
def find_piece(message: NDArray[np.uint8], /) -> Piece: ...
def run(
    words: str, pieces: Sequence[Piece], arguments: list[FloatArray], /
) -> list[FloatArray]: ...
def xla_handler() -> object: ...
