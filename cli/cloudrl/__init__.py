"""Run an unmodified RL training script over many seeds, on a laptop or on AWS Batch."""

import importlib
from typing import TYPE_CHECKING, Any

from cloudrl import api
from cloudrl.api.system import require_posix
from cloudrl.errors import CloudrlError, Refused

if TYPE_CHECKING:
    from cloudrl.api import *  # noqa: F403

__version__ = "0.1.0"
__all__ = ["CloudrlError", "Refused"]
__all__ += api.__all__

# A package is bound here on its first import alone, so from now on `submit` is the function.
importlib.import_module("cloudrl.submit")
del globals()["submit"]


def __getattr__(name: str) -> Any:
    if name == "results":  # a package that can be called
        require_posix()
        return importlib.import_module("cloudrl.results")
    if name in __all__:
        return getattr(api, name)
    raise AttributeError(f"module 'cloudrl' has no attribute '{name}'")
