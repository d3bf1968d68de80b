"""Has RLlib build each config before anything is submitted."""

import json
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloudrl.core.errors import Refused
from cloudrl.integrations.rllib import program
from cloudrl.integrations.rllib.trials import Trial
from cloudrl.spec.request import Request

log = logging.getLogger(__name__)

_ESCAPE = "If the runs will have what is missing here, add --no-check."


@dataclass(frozen=True)
class Candidate:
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


@dataclass(frozen=True)
class Checker:
    python: str
    is_where_runs_are: bool  # otherwise they may have an environment that is missing here

    def check(self, candidates: list[Candidate], request: Request) -> None:
        """Refuses the first config that RLlib cannot build, with the request's variables."""
        distinct = list({(c.name, json.dumps(c.question)): c for c in candidates}.values())
        log.info("Building the configs with RLlib. --no-check skips this.")
        # A run's inputs, mounts and secrets are only in the run.
        is_sure = self.is_where_runs_are and not (
            request.experiment.inputs or request.experiment.mounts or request.experiment.secrets
        )
        said: set[str] = set()
        for candidate, answer in self._ask(distinct, request):
            name, label = (candidate.name, candidate.label) if candidate else ("RLlib", "RLlib")
            warnings, error = answer["warnings"], answer.get("error")
            if error and not answer["depends_on_machine"]:
                raise Refused(f"{label}: {error}")
            if error and is_sure:
                raise Refused(f"{label}: {error}\n{_ESCAPE}")
            if error:
                warnings.append(f"It does not build on this machine, so its runs may fail. {error}")
            for text in (f"{name}: {warning}" for warning in warnings):
                if text not in said:
                    said.add(text)
                    log.warning("%s", text)

    def _ask(
        self, candidates: list[Candidate], request: Request
    ) -> list[tuple[Candidate | None, dict[str, Any]]]:
        """Pairs each config with RLlib's answer. A crash outside any config is paired with None."""
        root, env = request.project.root, request.experiment.env
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "question.json")
            path.write_text(json.dumps([each.question for each in candidates]))
            try:
                answers = program.ask(self.python, "check", str(path), root, env)
            except program.NoAnswer as error:
                under_way = path.with_name("under-way")
                culprit = candidates[int(under_way.read_text())] if under_way.exists() else None
                ending = f"The check of the configs ended early:\n{error}"
                return [(culprit, {"error": ending, "depends_on_machine": True, "warnings": []})]
        # They end with the first fault of a config's own.
        return list(zip(candidates, answers, strict=False))
