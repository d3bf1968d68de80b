"""The Python API: every command is a function here, or in `cleanrl`, `rllib` or `infra`.

They take typed keywords, return data and print nothing. Notes go to the logger `cloudrl`, and
progress to a callback. A user's mistake raises `CloudrlError`. `__init__.pyi` lists the names.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

from cloudrl.api.system import require_posix

# Each name is imported on first use, and alone, because `cloudrl --help` imports this file too.
_MODULE_OF = {
    alias.name: node.module
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for alias in node.names
}
__all__ = sorted(name for name, module in _MODULE_OF.items() if module != __name__)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'cloudrl.api' has no attribute '{name}'")
    require_posix()
    if name in __all__:
        return getattr(importlib.import_module(_MODULE_OF[name]), name)
    return importlib.import_module(f"{__name__}.{name}")
