"""Finds a run's checkpoints, scores them, and deletes those that are surely not needed."""

from cloudrl.runner.checkpoints.files import SavedFiles
from cloudrl.runner.checkpoints.keeper import Checkpoints

__all__ = ["Checkpoints", "SavedFiles"]
