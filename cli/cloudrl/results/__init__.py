"""The classes that the API returns, at the paths where programs import them.

Calling the package, as `cloudrl.results(...)`, calls `cloudrl.api.results`.
"""

import sys
from types import ModuleType

from cloudrl import api
from cloudrl.results import cost, report, statistics, status

__all__ = ["cost", "report", "statistics", "status"]


class _Callable(ModuleType):
    __call__ = __wrapped__ = staticmethod(api.results)


sys.modules[__name__].__class__ = _Callable
