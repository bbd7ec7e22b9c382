"""MATLAB structs, as dicts or in any form that `scipy.io.loadmat` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def field(struct: Any, name: str, owner: str, required: bool = True) -> Any:
    """The field `name` of the argument called `owner`, or None if it is absent and optional."""
    fields = _fields(struct, owner)
    value = fields.get(name)
    if value is None and required:
        raise ValueError(f"{owner} must have the field '{name}', but has {list(fields)}")
    return value


def _fields(struct: Any, owner: str) -> Mapping[str, Any]:
    if isinstance(struct, Mapping):
        return struct
    if isinstance(struct, np.ndarray) and (struct.dtype.names or struct.dtype == object):
        if struct.size != 1:
            raise ValueError(f"{owner} must be one struct, got an array of shape {struct.shape}")
        return _fields(struct.flat[0], owner)
    if isinstance(struct, np.void) and struct.dtype.names:
        return dict(zip(struct.dtype.names, struct.item(), strict=True))
    if hasattr(struct, "__dict__"):
        return dict(vars(struct))
    raise TypeError(f"{owner} must be a dict or a MATLAB struct, got {type(struct).__name__}")
