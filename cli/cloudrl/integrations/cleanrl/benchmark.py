"""The flags of CleanRL's `benchmark`."""

from collections.abc import Mapping
from typing import Any

from cloudrl.experiment.project import Project
from cloudrl.experiment.request import Request
from cloudrl.integrations.cleanrl.command import without_comments
from cloudrl.integrations.cleanrl.request import request_for


def benchmark(
    project: Project,
    command: str,
    env_ids: list[str],
    num_seeds: int,
    start_seed: int,
    flags: Mapping[str, Any],
) -> Request:
    settings = {
        "command": without_comments(command),
        "grid": {"env-id": env_ids},
        "seeds": num_seeds,
        "seed_start": start_seed,
    }
    return request_for(project, settings, flags)
