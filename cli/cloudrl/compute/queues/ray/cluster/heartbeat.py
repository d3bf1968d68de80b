"""Stores the driver's heartbeat and its jobs' states in the store, which outlasts the cluster."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from cloudrl.core.records import JobState, decode
from cloudrl.core.store.layout import ExperimentStore

_NAME = "ray.json"


@dataclass(frozen=True)
class Heartbeat:
    time: float
    ended: bool = False
    waiting: str | None = None  # why runs have not started
    jobs: dict[str, JobState] = field(default_factory=dict)  # ended with no word from their runner

    def write(self, records: ExperimentStore, submission: str) -> None:
        records.store.write(records.submission_key(submission, _NAME), self)

    @classmethod
    def read(cls, records: ExperimentStore, submission: str) -> Heartbeat | None:
        def parse(data: dict[str, Any]) -> Heartbeat:
            jobs = {key: decode(JobState, job) for key, job in data["jobs"].items()}
            return decode(cls, {**data, "jobs": jobs})

        return records.store.read(records.submission_key(submission, _NAME), parse)
