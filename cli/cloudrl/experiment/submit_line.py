"""Writes the `cloudrl submit` line that would make some runs again, under another name."""

import shlex
from collections.abc import Mapping, Sequence

from cloudrl.experiment.project import FILE_NAME
from cloudrl.experiment.spec import DEFAULT_QUEUE, Experiment
from cloudrl.model.records import Settings
from cloudrl.model.stop_rule import StopRule

_NEEDS = {
    "gpus": "{:g}",
    "cpus": "{:g}",
    "memory": "{}MiB",
    "gpu_memory": "{}MiB",
    "timeout": "{:.10g}s",
    "image": "{}",
}


def submit_line(
    settings: Settings,
    queue: str,
    flags: Sequence[str],
    values: Mapping[str, Sequence[str]],
    command: Sequence[str] = (),
) -> str:
    """`values` has each parameter's, as text. With no `command`, the file says what runs."""
    words = ["cloudrl", "submit", *filter(None, {settings.file} - {FILE_NAME}), *flags]
    for key, texts in values.items():
        quoted = (f'"{text}"' if "," in text and text[:1] not in "[{" else text for text in texts)
        words += (
            ["--set", f"{key}={','.join(quoted)}"]
            if texts[1:]
            else ["--param", f"{key}={texts[0]}"]
        )
    options = [("queue", queue)] if queue != DEFAULT_QUEUE else []
    for key, spelling in _NEEDS.items():
        if need := getattr(settings, key):
            options.append((key.replace("_", "-"), spelling.format(need)))
    options += [("secret", name) for name in settings.secrets if name not in settings.found_secrets]
    for key in ("flag_style", "seed_flag"):
        if getattr(settings, key) not in (None, Experiment.model_fields[key].default):
            options.append((key.replace("_", "-"), getattr(settings, key)))
    options += [("env", f"{name}={value}") for name, value in settings.env.items()]
    options += [("input", f"{name}={source}") for name, source in settings.sources.items()]
    options += [("mount", f"{name}={path}") for name, path in settings.mounts.items()]
    options += [("stop", str(StopRule(**rule))) for rule in settings.stop]
    options += [("metrics-file", glob) for glob in settings.metrics_file]
    options += [("metrics-pattern", pattern) for pattern in settings.metrics_pattern]
    words += [word for flag, value in options for word in (f"--{flag}", value)]
    words += ["--virtual-display"] if settings.virtual_display else []
    return shlex.join([*words, "--", *command] if command else words)
