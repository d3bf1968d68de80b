"""Flat YAML configs, whose keys are a script's parameters. Each file is an experiment."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cloudrl.errors import Refused
from cloudrl.experiment.flags import spell
from cloudrl.experiment.load import load_experiment
from cloudrl.experiment.names import as_name
from cloudrl.experiment.project import FILE_NAME, Project, read_settings
from cloudrl.experiment.request import Request
from cloudrl.experiment.spec import Experiment, Script
from cloudrl.experiment.values import Value
from cloudrl.experiment.yaml_file import read_mapping

log = logging.getLogger(__name__)

OUTPUT_KEY = "output_dir"


def from_configs(files: list[Path], project: Project, flags: Mapping[str, Any]) -> list[Request]:
    """Turn each config into a request. Flags beat a config, which beats cloudrl.yaml."""
    stems = [file.stem for file in files]
    if len(set(stems)) < len(stems) and not flags.get("name"):
        log.warning("Configs with the same name go into the same experiment.")
    names = tuple(str(file.resolve()) for file in files)
    return [
        Request(project, _experiment(file, project, flags), files=names, default_seed=None)
        for file in files
    ]


def _experiment(file: Path, project: Project, flags: Mapping[str, Any]) -> Experiment:
    params = read_mapping(file, "learning_rate: 1e-5", old_booleans=True)
    seed = params.pop("seed", None)
    if params.pop(OUTPUT_KEY, None):
        log.warning("%s: %s is replaced by each run's own output folder.", file, OUTPUT_KEY)
    given = {key: value for key, value in flags.items() if value is not None}
    params = {key: value for key, value in params.items() if key not in given.get("grid", ())}
    defaults = {
        "name": as_name(file.stem),
        **({} if project.setting("flag_style") else {"flag_style": "hf"}),
        **({"seeds": [seed.text]} if seed and seed.content is not None else {}),
        **({} if "command" in given else _script(file, project)),
    }
    settings = defaults | given | {"params": params | given.get("params", {})}
    try:
        experiment = load_experiment(project, project.file, settings)
    except Refused as error:
        raise Refused(f"With {file}: {error}") from error
    if OUTPUT_KEY in experiment.params | experiment.grid:
        raise Refused(
            f"{OUTPUT_KEY} is each run's own output folder. Leave it out, or use --store."
        )
    if any("{output}" in word for word in experiment.command):
        return experiment
    output = spell(OUTPUT_KEY, Value("{output}", "{output}"), experiment.flag_style)
    if experiment.flag_style == "hydra":  # which would quote the braces
        output = [f"{OUTPUT_KEY}={{output}}"]
    return experiment.model_copy(update={"command": [*experiment.command, *output]})


def _script(file: Path, project: Project) -> dict[str, Any]:
    """Find the entry of `scripts` with the longest prefix of the file's name."""
    if not (project.file and "scripts" in read_settings(project.file)):
        return {}
    scripts: dict[str, Script] = load_experiment(project, project.file, {"command": "-"}).scripts
    prefix = max(filter(file.name.startswith, scripts), key=len, default=None)
    if prefix is not None:
        return scripts[prefix].model_dump(exclude_none=True)
    if project.setting("command"):
        return {}
    raise Refused(
        f"The name of {file} starts with none of the `scripts` in {FILE_NAME} "
        f"({', '.join(scripts)}). Rename it, or add an entry."
    )
