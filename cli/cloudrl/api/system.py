"""Refuses to work on an operating system that cloudrl does not support."""

import sys

from cloudrl.core.errors import Refused


def require_posix() -> None:
    """Raises Refused on Windows. It must run before any module that needs `fcntl` is imported."""
    if sys.platform == "win32":
        raise Refused(
            "cloudrl runs on Linux and macOS. On Windows, use WSL: run `wsl --install`, then "
            "install Python and cloudrl inside it."
        )
