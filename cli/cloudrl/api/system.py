"""Refuses to work on an operating system that cloudrl does not support."""

import sys

from cloudrl.core.errors import Refused


def require_posix() -> None:
    """Call it before importing the rest of cloudrl, which needs `fcntl` and process groups."""
    if sys.platform == "win32":
        raise Refused(
            "cloudrl runs on Linux and macOS. On Windows, use WSL: run `wsl --install`, then "
            "install Python and cloudrl inside it."
        )
