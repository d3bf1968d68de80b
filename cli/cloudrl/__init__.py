"""Run an unmodified RL training script over many seeds, on a laptop or on AWS Batch."""

from typing import TYPE_CHECKING, Any

from cloudrl import api
from cloudrl.core.errors import CloudrlError, Refused

if TYPE_CHECKING:
    from cloudrl.api import *  # noqa: F403

__version__ = "0.1.0"
__all__ = ["CloudrlError", "Refused"]
__all__ += api.__all__


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(api, name)
    raise AttributeError(f"module 'cloudrl' has no attribute '{name}'")
