from typing import Any

from . import compat_gp as compat_gp
from . import gp as gp
from . import switching as switching

def config() -> dict[str, Any]: ...
