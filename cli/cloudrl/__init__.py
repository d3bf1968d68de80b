"""Run an unmodified RL training script over many seeds, on a laptop or on AWS Batch."""

import importlib
from typing import TYPE_CHECKING, Any

from cloudrl.errors import CloudrlError, Refused

if TYPE_CHECKING:
    from cloudrl.api import cancel, evaluate, logs, pull, report, results, resume, status, submit

# A package is bound here on its first import alone, so from now on `submit` is the function.
importlib.import_module("cloudrl.submit")
del globals()["submit"]

__version__ = "0.1.0"
__all__ = [
    "CloudrlError",
    "Refused",
    "cancel",
    "evaluate",
    "logs",
    "pull",
    "report",
    "results",
    "resume",
    "status",
    "submit",
]


def __getattr__(name: str) -> Any:
    # On first use, because every runner and `cloudrl --help` import this package too.
    if name in __all__:
        return getattr(importlib.import_module("cloudrl.api"), name)
    raise AttributeError(f"module 'cloudrl' has no attribute '{name}'")
