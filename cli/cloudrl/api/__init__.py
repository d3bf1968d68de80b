"""The one front door: every command is a function here, or in `cleanrl`, `rllib` or `infra`.

They take typed keywords, return data and print nothing. Notes go to the logger `cloudrl`, and
progress to a callback. A user's mistake raises `CloudrlError`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cloudrl.api.system import require_posix

if TYPE_CHECKING:
    from cloudrl.analysis.report import Aggregate, Group, Improvement, Overall, Profile, Report
    from cloudrl.analysis.scoring import ScoredRun
    from cloudrl.analysis.statistics import Comparison
    from cloudrl.api import cleanrl as cleanrl
    from cloudrl.api import infra as infra
    from cloudrl.api import rllib as rllib
    from cloudrl.api.checkouts import checkout
    from cloudrl.api.deletion import gc, rm
    from cloudrl.api.importing import import_runs
    from cloudrl.api.projects import build, doctor, init, schema
    from cloudrl.api.reports import figure, report, results
    from cloudrl.api.runs import cancel, experiments, logs, pull, status
    from cloudrl.api.submitting import evaluate, resume, submit
    from cloudrl.api.tuning import tune
    from cloudrl.api.viewing import view
    from cloudrl.api.waiting import wait
    from cloudrl.compute.images.build import Built
    from cloudrl.manage.checkout import Checkout
    from cloudrl.manage.doctor import Finding
    from cloudrl.state.cost import Quote
    from cloudrl.state.freed import Garbage, Removal
    from cloudrl.state.status import Overview, RunStatus, Status
    from cloudrl.state.tuning import Pick, Trial, Tuning
    from cloudrl.ui.live.viewer import Viewer

__all__ = [
    "Aggregate",
    "Built",
    "Checkout",
    "Comparison",
    "Finding",
    "Garbage",
    "Group",
    "Improvement",
    "Overall",
    "Overview",
    "Pick",
    "Profile",
    "Quote",
    "Removal",
    "Report",
    "RunStatus",
    "ScoredRun",
    "Status",
    "Trial",
    "Tuning",
    "Viewer",
    "build",
    "cancel",
    "checkout",
    "doctor",
    "evaluate",
    "experiments",
    "figure",
    "gc",
    "import_runs",
    "init",
    "logs",
    "pull",
    "report",
    "results",
    "resume",
    "rm",
    "schema",
    "status",
    "submit",
    "tune",
    "view",
    "wait",
]

# Each is imported on first use, and alone: `cloudrl --help` imports this file too.
_HOMES = {
    "analysis.report": ("Aggregate", "Group", "Improvement", "Overall", "Profile", "Report"),
    "analysis.scoring": ("ScoredRun",),
    "analysis.statistics": ("Comparison",),
    "api.checkouts": ("checkout",),
    "api.deletion": ("gc", "rm"),
    "api.importing": ("import_runs",),
    "api.projects": ("build", "doctor", "init", "schema"),
    "api.reports": ("figure", "report", "results"),
    "api.runs": ("cancel", "experiments", "logs", "pull", "status"),
    "api.submitting": ("evaluate", "resume", "submit"),
    "api.tuning": ("tune",),
    "api.viewing": ("view",),
    "api.waiting": ("wait",),
    "compute.images.build": ("Built",),
    "manage.doctor": ("Finding",),
    "manage.checkout": ("Checkout",),
    "state.cost": ("Quote",),
    "state.freed": ("Garbage", "Removal"),
    "state.status": ("Overview", "RunStatus", "Status"),
    "state.tuning": ("Pick", "Trial", "Tuning"),
    "ui.live.viewer": ("Viewer",),
}


def __getattr__(name: str) -> Any:
    if name in ("cleanrl", "infra", "rllib"):
        require_posix()
        return importlib.import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            require_posix()
            return getattr(importlib.import_module(f"cloudrl.{home}"), name)
    raise AttributeError(f"module 'cloudrl.api' has no attribute '{name}'")
