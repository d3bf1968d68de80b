"""Writes the `cloudrl submit` line that would make some runs again, under another name."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from cloudrl.compute.queues.registry import open_queue
from cloudrl.core.errors import Refused
from cloudrl.core.programs import PORT
from cloudrl.core.records import Settings
from cloudrl.core.stop_rule import StopRule
from cloudrl.spec.experiment import DEFAULT_QUEUE, Experiment
from cloudrl.spec.parsing import stop_rule
from cloudrl.spec.project import FILE_NAME, STORE_FOLDER
from cloudrl.spec.typed_secrets import TypedSecrets

_NEEDS = {
    "gpus": "{:g}",
    "cpus": "{:g}",
    "memory": "{}MiB",
    "gpu_memory": "{}MiB",
    "timeout": "{:.10g}s",
    "image": "{}",
    "retries": "{}",
    "pack": "{}",
}
_LAUNCHER_FLAGS = {
    "--nproc_per_node": "processes",
    "--num_processes": "processes",
    "--config_file": "accelerate_config",
}

Option = tuple[str, Any]  # a flag's name and its value, which is None for a switch


def submit_line(
    settings: Settings,
    queue: dict[str, Any],
    store: str,
    argv: Sequence[str],
    flags: Sequence[str],
    values: Mapping[str, Sequence[str]],
    command: Sequence[str] = (),
) -> str:
    """Returns the line. `argv` is what one run executed, and `values` are the parameters as text.

    Without a `command`, the experiment's file says what runs.
    """
    words = ["cloudrl", "submit", *filter(None, {settings.file} - {FILE_NAME}), *flags]
    for key, texts in values.items():
        quoted = (f'"{text}"' if "," in text and text[:1] not in "[{" else text for text in texts)
        words += (
            ["--set", f"{key}={','.join(quoted)}"]
            if texts[1:]
            else ["--param", f"{key}={texts[0]}"]
        )
    for name, value in (*_place(settings, queue, store), *_options(settings), *_launcher(argv)):
        words += [f"--{name.replace('_', '-')}", *([] if value is None else [str(value)])]
    words += ["--", *command] if command else []
    return shlex.join(TypedSecrets(settings.typed_secrets).conceal(words))


def _place(settings: Settings, queue: dict[str, Any], store: str) -> Iterator[Option]:
    if queue["name"] != DEFAULT_QUEUE or settings.file:  # a file may name another
        yield "queue", queue["name"]
    with suppress(Refused):  # the queue is a package's, which is not installed here
        opened = open_queue(queue, Path(settings.root or ""))
        own = {key: queue.get(key) for key in (*opened.Options.model_fields, "stack")}
        for key, given in (own | {"region": opened.region}).items():
            values = [f"{k}={v}" for k, v in given.items()] if isinstance(given, dict) else given
            yield from ((key, v) for v in (values if isinstance(values, list) else [values]) if v)
    if store != os.path.join(settings.root or "", STORE_FOLDER):
        yield "store", store


def _options(settings: Settings) -> Iterator[Option]:
    for key, spelling in _NEEDS.items():
        if need := getattr(settings, key):
            yield key, spelling.format(need)
    undeclared = {*settings.found_secrets, *settings.typed_secrets}
    yield from (("secret", name) for name in settings.secrets if name not in undeclared)
    for key in ("flag_style", "seed_flag"):
        if getattr(settings, key) not in (None, Experiment.model_fields[key].default):
            yield key, getattr(settings, key)
    named = {"env": settings.env, "input": settings.sources, "mount": settings.mounts}
    yield from ((flag, f"{k}={v}") for flag, pairs in named.items() for k, v in pairs.items())
    rules = [StopRule(**rule) for rule in settings.stop]
    yield from (("stop", rule) for rule in rules)
    yield from {("stop_window", r.window) for r in rules if r.window != stop_rule(str(r)).window}
    if settings.checkpoints:
        yield "checkpoints", settings.checkpoints["glob"]
    for key in ("metrics_file", "metrics_pattern"):
        yield from ((key, each) for each in getattr(settings, key))
    for key in ("wandb_project", "wandb_entity", "wandb_mode"):
        if settings.wandb.get(key.upper()) not in (None, os.environ.get(key.upper())):
            yield key, settings.wandb[key.upper()]
    yield from ((key, None) for key in ("virtual_display", "named_output") if vars(settings)[key])
    if not settings.code:
        yield "no_code", None


def _launcher(argv: Sequence[str]) -> Iterator[Option]:
    """Reads the launcher's settings back from a run's command, which alone records them."""
    if PORT in argv:
        yield "launcher", os.path.basename(argv[0])
        own = pairwise(argv[: argv.index(PORT)])
        yield from ((_LAUNCHER_FLAGS[flag], v) for flag, v in own if flag in _LAUNCHER_FLAGS)
