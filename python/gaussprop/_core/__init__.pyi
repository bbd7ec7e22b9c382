from typing import Any

from . import gp as gp
from . import switching as switching

def config() -> dict[str, Any]: ...
