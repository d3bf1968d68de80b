"""Reads metrics from the files that training scripts already write, while they are written."""

from cloudrl.runner.metrics.parser import Point
from cloudrl.runner.metrics.reader import MetricReader, is_metric_file
from cloudrl.runner.metrics.rows import STEP_KEYS

__all__ = ["STEP_KEYS", "MetricReader", "Point", "is_metric_file"]
