"""An experiment's runs."""

from cloudrl.state.status import Overview, RunStatus, Status

__all__ = ["Overview", "RunStatus", "Status"]
