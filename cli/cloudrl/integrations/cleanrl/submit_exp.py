"""Translates the flags of CleanRL's `submit_exp` into a request or a Docker script."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cloudrl.integrations.cleanrl.command import around_the_seed
from cloudrl.integrations.defaults import load_with_defaults
from cloudrl.spec.keys import Scope
from cloudrl.spec.names import name_for
from cloudrl.spec.project import Project
from cloudrl.spec.request import Request

# To bash ${seed-} is ${seed}, and to cloudrl it is no placeholder.
_OWN_BRACES = re.compile(r"\$\{(seed|output)\}")


@dataclass(frozen=True)
class SubmitExp:
    command: str
    num_seed: int
    job_queue: str
    docker_tag: str
    num_vcpu: int
    num_memory: int
    num_gpu: int
    num_hours: float
    aws_num_retries: int  # it always meant tries in all

    def request(self, project: Project, flags: Mapping[str, Any]) -> Request:
        words = " ".join(self._around_the_seed).split()
        settings = {
            "name": name_for(words),
            "command": [_OWN_BRACES.sub(r"${\1-}", word) for word in self._argv("{seed}")],
            "seeds": self.num_seed,
            "code": False,
            "queue": self.job_queue,
            "image": self.docker_tag,
            "cpus": self.num_vcpu,
            "memory": self.num_memory,
            "gpus": self.num_gpu,
            "timeout": f"{self.num_hours * 3600:f}",
            "retries": self.aws_num_retries - 1,
        }
        experiment = load_with_defaults(project, settings, flags, Scope.PLACE)
        return Request(project, experiment, uses_wandb="--track" in words)

    def docker_script(self, cores: int) -> str:
        """Writes a script that starts a container for each seed, with the W&B key of the shell."""
        lines = ["#!/bin/sh"]
        for index in range(self.num_seed):
            own = {(index * self.num_vcpu + n) % cores for n in range(self.num_vcpu)}
            line = [
                *("docker", "run", "-d", f"--cpuset-cpus={','.join(map(str, sorted(own)))}"),
                f"--memory={self.num_memory}m",
                *([f"--gpus={self.num_gpu}"] if self.num_gpu else []),
                *("-e", "WANDB_API_KEY", self.docker_tag, *self._argv(str(index + 1))),
            ]
            lines.append(shlex.join(line))
        return os.linesep.join([*lines, ""])

    def _argv(self, seed: str) -> list[str]:
        before, after = self._around_the_seed
        return ["/bin/bash", "-c", f"{before} --seed {seed}{after}"]

    @cached_property
    def _around_the_seed(self) -> tuple[str, str]:
        return around_the_seed(self.command)
