"""Executes a Python file that defines `config`."""

from __future__ import annotations

import importlib.util
import os
import sys
from types import ModuleType

from ray import cloudpickle

_MODULE = "rllib_experiment"


def execute(path: str, beside: str | None = None) -> ModuleType:
    """Executes the file once, as a module. It imports from its own folder, or from `beside`."""
    if _MODULE in sys.modules:
        return sys.modules[_MODULE]
    folder = os.path.abspath(os.path.dirname(path) if beside is None else beside)
    sys.path.insert(0, folder)
    paths = [folder, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))  # for Ray's workers
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.argv = [path]  # RLlib's own examples parse it as they are read
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it by that name
    spec.loader.exec_module(module)
    return module
