"""Has RLlib build each config before anything is submitted."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from cloudrl.core.errors import Refused
from cloudrl.integrations.rllib import program
from cloudrl.integrations.rllib.trials import Trial
from cloudrl.spec.request import Request

log = logging.getLogger(__name__)

_ESCAPE = "If the runs will have what is missing here, add --no-check."


class Candidate(NamedTuple):
    name: str  # of its experiment
    trial: Trial
    file: str | None

    @property
    def question(self) -> dict[str, Any]:
        return {"run": self.trial.run, "config": self.trial.config, "file": self.file}

    @property
    def label(self) -> str:
        chosen = ", ".join(f"{key}={value}" for key, value in self.trial.params.items())
        return f"{self.name}, with {chosen}" if chosen else self.name


Checker = Callable[[list[Candidate], Request], None]
_Answer = tuple[Candidate | None, dict[str, Any]]


def check(python: str, runs_are_here: bool, candidates: list[Candidate], request: Request) -> None:
    """Refuses the first config that RLlib cannot build, with the request's variables."""
    distinct = list({(c.name, json.dumps(c.question)): c for c in candidates}.values())
    log.info("Building the configs with RLlib. --no-check skips this.")
    # A run may have what is missing here: another environment, or its inputs, mounts and secrets.
    experiment = request.experiment
    is_sure = runs_are_here and not (experiment.inputs or experiment.mounts or experiment.secrets)
    warn = cache(partial(log.warning, "%s: %s"))  # once for all the trials of an experiment
    for candidate, answer in _ask(python, distinct, request):
        name, label = (candidate.name, candidate.label) if candidate else ("RLlib", "RLlib")
        error = answer.get("error")
        if error and not answer["depends_on_machine"]:
            raise Refused(f"{label}: {error}")
        if error and is_sure:
            raise Refused(f"{label}: {error}\n{_ESCAPE}")
        for warning in answer["warnings"]:
            warn(name, warning)
        if error:
            warn(name, f"It does not build on this machine, so its runs may fail. {error}")


def _ask(python: str, candidates: list[Candidate], request: Request) -> Iterable[_Answer]:
    """Pairs each config with RLlib's answer. A crash outside any config is paired with None."""
    root, env = request.project.root, request.experiment.env
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "question.json")
        path.write_text(json.dumps([each.question for each in candidates]))
        try:
            answers = program.ask(python, "check", str(path), root, env)
        except program.NoAnswer as error:
            under_way = path.with_name("under-way")
            culprit = candidates[int(under_way.read_text())] if under_way.exists() else None
            ending = f"The check of the configs ended early:\n{error}"
            return [(culprit, {"error": ending, "depends_on_machine": True, "warnings": []})]
    return zip(candidates, answers, strict=False)  # they end with the first config that is wrong
