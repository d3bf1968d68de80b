"""Writes the shell commands that reproduce, evaluate, resume or copy one run."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from cloudrl.core.store.layout import ExperimentStore
from cloudrl.integrations.rllib import program
from cloudrl.state.checkout import NOTES
from cloudrl.state.reader import StateReader
from cloudrl.ui.live.dashboard_state import WatchedRun

_EXAMPLE = ["python", "evaluate.py", "{checkpoint}"]


class Command(NamedTuple):
    title: str
    text: str
    note: str = ""


def commands(run: WatchedRun, evaluator: list[str] | None, has_model: bool) -> Iterator[Command]:
    """Yields those that can work. Each names the store, as the shell may mean another."""
    status, settings, reader = run.status, run.run.settings, run.reader
    if reader.records.store.is_bundle:
        return

    def line(command: str, *rest: str) -> str:
        return shlex.join(["cloudrl", command, reader.name, status.id, *_place(reader), *rest])

    if settings.command and run.view.can_start and reader.archive is None:
        yield Command("Resume", line("resume", *(status.remedy or "").split()))
    if settings.command:
        folder = f"../{reader.name}-{status.id}"  # in the project it would pass for code
        inputs = ["--inputs"] if settings.inputs or run.view.run.checkpoint else []
        start = shlex.quote(f"{folder}/{NOTES}/run.sh")
        yield Command(
            "Reproduce",
            f"{line('checkout', *inputs, '--to', folder)} && {start}",
            "This runs its exact code and command with the packages of your shell."
            if settings.code
            else "Its code was not stored, so the command must find that by itself.",
        )
    if has_model and not status.held and program.is_in(settings.command):
        words = ["cloudrl", "rllib", "evaluate", f"{reader.name}:{status.id}", *_place(reader)]
        yield Command("Evaluate", shlex.join(words), "It plays episodes with its best checkpoint.")
    elif has_model and not status.held:
        script = "" if evaluator else "Put your own script in place of evaluate.py. "
        model = "its best checkpoint" if status.checkpoints else "the output that can be a model"
        yield Command(
            "Evaluate",
            line("evaluate", "--", *(evaluator or _EXAMPLE)),
            f"{script}It takes {model}, unless you give --checkpoint.",
        )
    if status.attempts:
        yield Command("Fetch all its files", line("pull"))


def last_evaluator(reader: StateReader) -> list[str] | None:
    """Finds the command with which `cloudrl evaluate` was last given this experiment."""
    own = reader.records
    evaluation = ExperimentStore(own.store, own.project, f"{own.name}-eval")
    latest = max(evaluation.submissions(), default=None)
    plan = evaluation.plan(latest) if latest else None
    return plan.settings.command if plan else None


def _place(reader: StateReader) -> list[str]:
    store = reader.records.store
    region = store.region.name if store.url.startswith("s3://") else None
    flags = ["--store", store.url, "--project", reader.records.project]
    return [*flags, "--region", region] if region else flags
