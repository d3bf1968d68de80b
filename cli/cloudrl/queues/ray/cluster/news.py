"""What a submission's driver tells through the store, which outlasts the cluster."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from cloudrl.store.layout import ExperimentStore
from cloudrl.store.records import JobState, decode

EVERY = 10  # seconds, even if nothing has changed
_NAME = "ray.json"


@dataclass(frozen=True)
class News:
    time: float
    ended: bool = False
    waiting: str | None = None  # why runs have not started
    jobs: dict[str, JobState] = field(default_factory=dict)  # ended with no word from their runner

    def write(self, experiment: ExperimentStore, submission: str) -> None:
        experiment.store.write(experiment.submission_key(submission, _NAME), self)

    @classmethod
    def read(cls, experiment: ExperimentStore, submission: str) -> News | None:
        def parse(data: dict[str, Any]) -> News:
            jobs = {key: decode(JobState, job) for key, job in data["jobs"].items()}
            return decode(cls, {**data, "jobs": jobs})

        return experiment.store.read(experiment.submission_key(submission, _NAME), parse)
