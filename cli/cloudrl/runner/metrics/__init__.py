"""Reads metrics from the files that training scripts already write, while they are written."""

from cloudrl.runner.metrics.reader import MetricReader

__all__ = ["MetricReader"]
