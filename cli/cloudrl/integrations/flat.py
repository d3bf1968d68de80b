"""Reads flat YAML configs, whose keys are a script's parameters. Each file is an experiment."""

import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cloudrl.core.errors import Refused
from cloudrl.integrations.defaults import load_with_defaults
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.flags import as_flag, spell, takes_all_params
from cloudrl.spec.keys import Scope
from cloudrl.spec.names import as_name
from cloudrl.spec.project import FILE_NAME, Project, read_settings
from cloudrl.spec.request import Request
from cloudrl.spec.values import Value
from cloudrl.spec.yaml_file import read_mapping

log = logging.getLogger(__name__)

OUTPUT_KEY = "output_dir"


def from_configs(files: list[Path], project: Project, flags: Mapping[str, Any]) -> list[Request]:
    """Turns each config into a request. Flags beat a config, which beats cloudrl.yaml."""
    stems = [file.stem for file in files]
    if len(set(stems)) < len(stems) and not flags.get("name"):
        log.warning("Configs with the same name go into the same experiment.")
    names = tuple(str(file.resolve()) for file in files)
    return [
        Request(project, _experiment(file, project, flags), files=names, default_seed=None)
        for file in files
    ]


def _experiment(file: Path, project: Project, flags: Mapping[str, Any]) -> Experiment:
    params = read_mapping(file, "learning_rate: 1e-5", old_booleans=True, last_wins=True)
    seed = params.pop("seed", None)
    if params.pop(OUTPUT_KEY, None):
        log.warning("%s: %s is replaced by each run's own output folder.", file, OUTPUT_KEY)
    params = {key: value for key, value in params.items() if key not in (flags.get("grid") or ())}
    defaults = {
        "name": as_name(file.stem),
        **({} if project.setting("flag_style") else {"flag_style": "hf"}),
        **({} if project.setting("named_output") else {"named_output": True}),
        **({"seeds": [seed.text]} if seed and seed.content is not None else {}),
        **({} if flags.get("command") is not None else _script(file, project)),
    }
    flags = {**flags, "params": params | (flags.get("params") or {})}
    try:
        experiment = load_with_defaults(project, defaults, flags, Scope.TRAINING)
    except Refused as error:
        raise Refused(f"With {file}: {error}") from error
    if OUTPUT_KEY in experiment.params | experiment.grid:
        raise Refused(
            f"{OUTPUT_KEY} is each run's own output folder. Leave it out, or use --store."
        )
    if experiment.flag_style == "hf" and not takes_all_params(experiment.command):
        _warn_of_misread(file, params, experiment)
    if any("{output}" in word for word in experiment.command):
        return experiment
    output = spell(OUTPUT_KEY, Value("{output}", "{output}"), experiment.flag_style)
    if experiment.flag_style == "hydra":  # which would quote the braces
        output = [f"{OUTPUT_KEY}={{output}}"]
    return experiment.model_copy(update={"command": [*experiment.command, *output]})


def _warn_of_misread(file: Path, written: dict[str, Value], experiment: Experiment) -> None:
    """Warns of the values that HfArgumentParser will not get as their author meant."""
    for key, axis in (experiment.params | experiment.grid).items():
        if any(f"{{{key}}}" in word for word in experiment.command):
            continue
        is_written = key in written and written[key] == axis
        where = f"{file}, line {written[key].line}" if is_written else f"With {file}"
        values = axis if isinstance(axis, list) else [axis]
        lists = (v for v in values if isinstance(v, Value) and isinstance(v.content, list))
        if is_written and written[key].content is None:
            log.warning(
                "%s: %s is null, so it is left out and the script's default applies. The haven "
                "launcher passed the word None. Write `%s: None` for that, or remove the line.",
                *(where, key, key),
            )
        elif value := next(lists, None):
            log.warning(
                "%s: %s is passed as the one word %s, which HfArgumentParser does not read as a "
                "list. %s If the script reads that word itself, put quotes around the list.",
                *(where, key, value.text, _list_fix(key, value)),
            )


def _list_fix(key: str, value: Value) -> str:
    assert isinstance(value.content, list)
    items = [item.text for item in value.content]
    if len(items) == 1:
        return f"Give {items[0]} without the brackets."
    if not items:
        return "Leave it out."
    return f"Move it to the script's command, as `{shlex.join([as_flag(key), *items])}`."


def _script(file: Path, project: Project) -> dict[str, Any]:
    """Finds the entry of `scripts` with the longest prefix of the file's name."""
    if not (project.file and "scripts" in read_settings(project.file)):
        return {}
    scripts = load_with_defaults(project, {"command": "-"}, {}, Scope.TRAINING).scripts
    prefix = max(filter(file.name.startswith, scripts), key=len, default=None)
    if prefix is not None:
        return scripts[prefix].model_dump(exclude_none=True)
    if project.setting("command"):
        return {}
    raise Refused(
        f"The name of {file} starts with none of the `scripts` in {FILE_NAME} "
        f"({', '.join(scripts)}). Rename it, or add an entry."
    )
