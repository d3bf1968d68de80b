"""The classes that the API returns, at the paths where programs import them.

Calling the package, as `cloudrl.results(...)`, calls `cloudrl.api.results`.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    def __call__(self, *names: str, **options: Any) -> Any:
        return importlib.import_module("cloudrl.api").results(*names, **options)


sys.modules[__name__].__class__ = _Callable
