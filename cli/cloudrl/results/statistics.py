"""A verdict on two groups."""

from cloudrl.analysis.statistics import Comparison

__all__ = ["Comparison"]
