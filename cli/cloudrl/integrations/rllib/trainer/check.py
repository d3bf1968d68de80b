"""Builds configs for the submitter, in one process and with no Ray, and says what went wrong."""

from __future__ import annotations

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from .configure import NoEnvironment, configure
from .entry import WARNING, Unusable
from .runners import usual_runner

_NO_GPUS_OR_RECORDING = {"num_gpus_per_learner": 0, "num_gpus_per_env_runner": 0, "output": None}
_ONE_PROCESS = {"num_env_runners": 0, "num_learners": 0, "num_envs_per_env_runner": 1}


def main(question: str, answer: str) -> None:
    found, under_way = [], Path(question).with_name("under-way")  # for if this process dies
    for index, trial in enumerate(json.loads(Path(question).read_text())):
        under_way.write_text(str(index))
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            outcome = _outcome(**trial)
        lines = printed.getvalue().splitlines()
        warnings = [line.removeprefix(WARNING) for line in lines if line.startswith(WARNING)]
        found.append(outcome | {"warnings": warnings})
        if outcome and not outcome["depends_on_machine"]:
            break
    under_way.unlink(missing_ok=True)
    Path(answer).write_text(json.dumps(found))


def _outcome(run: str, config: dict[str, Any], file: str | None) -> dict[str, Any]:
    is_valid = False
    try:
        made = configure(run, config | _NO_GPUS_OR_RECORDING, file)
        made.validate()
        is_valid = True
        _build(made.update_from_dict(_ONE_PROCESS))
    except Unusable as error:
        return {"error": str(error), "depends_on_machine": isinstance(error, NoEnvironment)}
    except Exception as error:  # noqa: BLE001  (environments raise every kind; the user is told)
        first = str(error).strip().partition("\n")[0]
        return {
            "error": f"RLlib cannot build it. {type(error).__name__}: {first}",
            "depends_on_machine": is_valid or isinstance(error, (ImportError, OSError)),
        }
    return {}


def _build(config: Any) -> None:
    """Makes the environment, connectors, networks and optimisers, and takes a step."""
    usual = usual_runner(config)
    kind = config.env_runner_cls or usual
    if config.is_offline or config.env is None or not issubclass(kind, usual):
        return  # a runner of the user's own may wait for a simulator
    config.batch_mode = "truncate_episodes"
    runner = kind(config=config)
    try:
        runner.sample(num_timesteps=1)
        config.build_learner(spaces=runner.get_spaces()).shutdown()
    finally:
        runner.stop()
