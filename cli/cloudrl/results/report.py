"""A report and its parts."""

from cloudrl.analysis.report import Aggregate, Group, Improvement, Report
from cloudrl.analysis.scoring import ScoredRun

__all__ = ["Aggregate", "Group", "Improvement", "Report", "ScoredRun"]
