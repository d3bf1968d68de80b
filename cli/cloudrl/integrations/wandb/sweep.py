"""Reads a W&B sweep file, and spells a trial's parameters as W&B's agent would."""

import json
import logging
import math
import os
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.core.metrics.objective import mode_of
from cloudrl.spec.names import as_name
from cloudrl.spec.search import Distribution
from cloudrl.spec.values import Value, from_python
from cloudrl.spec.yaml_file import read_mapping

log = logging.getLogger(__name__)

CONFIG_VARIABLE = "WANDB_SWEEP_PARAM_PATH"  # how a script gets `wandb.config`
CONFIG_FILE, JSON_FILE = "sweep-config.yaml", "sweep-args.json"
_USUAL_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_KEYS = (
    "program",
    "command",
    "method",
    "metric",
    "parameters",
    "run_cap",
    "early_terminate",
    "name",
    "project",
    "entity",
    "description",
    "kind",
    "apiVersion",
)
_SERVER_KEYS = ("controller", "job", "image_uri", "scheduler", "metrics")
_ARGUMENTS = {
    "${args}": ["--{k}={v}"],
    "${args_no_boolean_flags}": ["--{k}={v}"],
    "${args_no_equals}": ["--{k}", "{v}"],
    "${args_no_hyphens}": ["{k}={v}"],
    "${args_append_hydra}": ["+{k}={v}"],
    "${args_override_hydra}": ["++{k}={v}"],
}
_MACROS = (*_ARGUMENTS, "${args_json}", "${args_json_file}")
_MOST_BRACKETS = 20
_LARGEST_EXPONENT = 50


@dataclass(frozen=True)
class Sweep:
    keys: dict[str, Any]  # of cloudrl.yaml
    method: str
    scoring: dict[str, Any]  # the settings of a report
    run_cap: int | None = None
    target: float | None = None
    brackets: list[int] = field(default_factory=list)
    keep: float = 0.5
    nested: list[str] = field(default_factory=list)  # the parameters that hold others
    has_default_goal: bool = False


def read_sweep(path: Path) -> Sweep:
    written = read_mapping(path, "program: train.py", old_booleans=True)
    for key in written.keys() - {*_KEYS, *_SERVER_KEYS}:
        raise Refused(
            f"{path}, line {written[key].line}: unknown key '{key}'.{did_you_mean(key, _KEYS)}"
        )
    data = {key: value.plain for key, value in written.items() if value.content is not None}
    try:
        return _sweep(path, data, written)
    except KeyError as error:
        raise Refused(f"{path}: `{error.args[0]}` is missing.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise Refused(f"{path}: {error}.") from error


def _sweep(path: Path, data: dict[str, Any], written: dict[str, Value]) -> Sweep:
    method, metric, stopping = (
        data["method"],
        data.get("metric", {}),
        data.get("early_terminate", {}),
    )
    if method not in ("bayes", "random", "grid") or "metrics" in data:
        raise ValueError(
            "only the methods bayes, random and grid, with one metric, have an equal here"
        )
    if metric.get("goal", "minimize") not in ("minimize", "maximize"):
        raise ValueError(f"the goal is minimize or maximize, not '{metric['goal']}'")
    unequalled = [key for key in _SERVER_KEYS if key in data]
    unequalled += [f"metric.{key}" for key in metric.keys() - {"name", "goal", "target"}]
    unequalled += ["early_terminate.strict: false"] if stopping.get("strict") is False else []
    if unequalled:
        log.warning(
            "%s: these have no equal here, and are ignored: %s.", path, ", ".join(unequalled)
        )

    axes = dict(_axes(written["parameters"], ""))
    keys: dict[str, Any] = {"seed_flag": "none", "flag_style": "value"}
    if axes.pop("seed", None):
        log.warning("%s: `seed` is not tuned. Its runs get cloudrl's seeds instead.", path)
        keys["seed_flag"] = "seed"
    fixed = {
        key: axis.values[0]
        for key, axis in axes.items()
        if axis.kind == "choice" and not axis.values[1:]
    }
    grid = {key: _grid_axis(key, axis, method) for key, axis in axes.items() if key not in fixed}
    keys |= {"command": _command(data), "params": fixed, "grid": grid}
    keys |= {"name": as_name(str(data.get("name") or path.stem)), "wandb_mode": "offline"}
    keys |= {f"wandb_{key}": str(data[key]) for key in ("project", "entity") if key in data}
    keys["env"] = {CONFIG_VARIABLE: CONFIG_FILE}
    # W&B ranks runs by their summary, which is the last value.
    # With no goal it would minimise even a return, which nobody means.
    goal = {"maximize": "max", "minimize": "min"}.get(str(metric.get("goal")))
    known = goal or mode_of(str(metric.get("name", "")))
    mode = known or "min"
    scoring = {"metric": str(metric["name"]), "mode": mode, "last": 1} if metric else {}
    cap, target = data.get("run_cap"), metric.get("target")
    brackets, eta = _brackets(stopping) if stopping else [], stopping.get("eta", 3)
    return Sweep(
        keys,
        method,
        scoring,
        cap and int(cap),
        None if target is None else float(target),
        brackets,
        1 / eta,
        [key for key, spec in data["parameters"].items() if "parameters" in spec],
        has_default_goal=bool(metric) and not known,
    )


def _grid_axis(name: str, axis: Distribution, method: str) -> Distribution | list[Value]:
    if axis.kind == "choice" and (method == "grid" or not axis.weights):
        return axis.values
    if method != "grid":
        return axis
    if axis.kind != "int":
        raise ValueError(f"a grid takes `values`, and '{name}' has a distribution")
    return list(map(from_python, range(axis.values[0].plain, axis.values[1].plain + 1)))


def _command(data: dict[str, Any]) -> list[str]:
    def variable(macro: re.Match[str]) -> str:
        if macro[1] not in os.environ:
            raise ValueError(f"its command needs the variable {macro[1]}, which is not set")
        return os.environ[macro[1]]

    words = []
    for word in map(str, data.get("command", _USUAL_COMMAND)):
        word = word.replace("${interpreter}", "python")
        word = word.replace("${program}", str(data["program"])) if "${program}" in word else word
        word = re.sub(r"\$\{envvar:(\w+)\}", variable, word)
        if re.fullmatch(r"\$\{args\w*\}", word) and word not in _MACROS:
            raise ValueError(f"the macro {word} has no equal here; use one of {', '.join(_MACROS)}")
        words += [] if word == "${env}" else [word]
    return words


def _brackets(stopping: dict[str, Any]) -> list[int]:
    eta = stopping.get("eta", 3)
    if stopping.get("type") != "hyperband" or eta <= 1:
        raise ValueError("early_terminate needs `type: hyperband`, and an eta above 1")
    if "max_iter" in stopping:
        counts = (stopping["max_iter"] / eta**n for n in range(1, stopping["s"] + 1))
    else:
        counts = (stopping["min_iter"] * eta**n for n in range(_MOST_BRACKETS))
    return sorted({int(count) for count in counts if count >= 1})


def _axes(parameters: Value, prefix: str) -> Iterator[tuple[str, Distribution]]:
    if not isinstance(parameters.content, dict):
        raise ValueError(f"line {parameters.line}: `parameters` must be a mapping")
    for name, spec in parameters.content.items():
        if isinstance(spec.content, dict) and "parameters" in spec.content:
            yield from _axes(spec.content["parameters"], f"{prefix}{name}.")
            continue
        try:
            yield prefix + name, _axis(spec)
        except KeyError as error:
            raise ValueError(f"line {spec.line}: '{name}' needs `{error.args[0]}`") from error
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"line {spec.line}: '{name}': {error}") from error


def _axis(spec: Value) -> Distribution:
    if not isinstance(spec.content, dict):
        raise ValueError("write {value: X}, {values: [X, Y]} or {min: X, max: Y}")
    given, data = spec.content, spec.plain
    if "value" in given or "values" in given:
        values = [given["value"]] if "value" in given else given["values"].content
        if not isinstance(values, list):
            raise ValueError("`values` must be a list")
        return Distribution(
            "choice", list(map(_as_python, values)), weights=data.get("probabilities")
        )
    if not (name := data.get("distribution")):
        for key in sorted(data.keys() - {"min", "max", "q", "distribution"}):
            raise ValueError(f"`{key}` means nothing here. Correct it, or name a `distribution`")
        are_whole = all(re.fullmatch(r"[-+]?\d+", given[end].text) for end in ("min", "max"))
        name = "int_uniform" if are_whole else "uniform"
    step = data.get("q", 1) if name.startswith("q_") else None

    def made(kind: str, *numbers: float) -> Distribution:
        return Distribution(kind, list(map(from_python, numbers)), step)

    match name.removeprefix("q_"):
        case "int_uniform" | "uniform" as kind:
            return made(kind.removesuffix("_uniform"), data["min"], data["max"])
        case "log_uniform_values" | "inv_log_uniform_values":  # the inverse of one is one too
            return made("loguniform", data["min"], data["max"])
        case "log_uniform":
            _check_exponents(name, data["min"], data["max"])
            return made("loguniform", math.exp(data["min"]), math.exp(data["max"]))
        case "inv_log_uniform":
            _check_exponents(name, data["min"], data["max"])
            return made("loguniform", math.exp(-data["max"]), math.exp(-data["min"]))
        case "normal" | "log_normal" as kind:
            return made(kind.replace("_", ""), data.get("mu", 0), data.get("sigma", 1))
        case "beta":
            return made("beta", data.get("a", 1), data.get("b", 1))
    raise ValueError(f"W&B has no distribution '{name}'")


def _check_exponents(name: str, low: float, high: float) -> None:
    """Refuses bounds that are plainly the values themselves, such as 1e-5 and 0.01."""
    if max(abs(low), abs(high)) > _LARGEST_EXPONENT or 0 < low < high <= 1:
        raise ValueError(
            f"{name} takes `min` and `max` for exponents of e, so {low:g} stands for e^{low:g} "
            f"and {high:g} for e^{high:g}. For values between two numbers, write {name}_values"
        )


def _as_python(value: Value) -> Value:
    """Spells a value as the agent does, with Python's `str`."""
    is_float = type(value.content) in (int, float) and re.search("[.eE]", value.text)
    return Value(str(float(value.text) if is_float else value.plain), value.content)


def config_of(values: Mapping[str, Value], nested: Container[str]) -> dict[str, Any]:
    """Makes a run's `wandb.config`. A dot in a name nests only under the `nested` parameters."""
    config: dict[str, Any] = {}
    for key, value in values.items():
        *parents, name = key.split(".") if key.partition(".")[0] in nested else [key]
        level = config
        for parent in parents:
            level = level.setdefault(parent, {})
        is_float = isinstance(value.content, int) and "." in value.text
        level[name] = float(value.text) if is_float else value.plain
    return config


def config_variables(config: Mapping[str, Any]) -> dict[str, str]:
    """Gives a script its `wandb.config` with no file, as W&B Launch does."""
    return {"WANDB_LAUNCH": "true", "WANDB_CONFIG": json.dumps(config)}


def with_arguments(
    command: list[str], values: Mapping[str, Value], nested: Container[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """Fills a sweep's macros with these values. Returns the command, and the files it needs."""
    config = config_of(values, nested)
    words, as_json = [], json.dumps(config)
    for word in command:
        if word not in _ARGUMENTS:
            words.append({"${args_json}": as_json, "${args_json_file}": JSON_FILE}.get(word, word))
            continue
        for key, value in config.items():
            if word == "${args_no_boolean_flags}" and isinstance(value, bool):
                words += [f"--{key}"] if value else []
            else:
                text = values[key].text if key in values else value
                words += [shape.format(k=key, v=text) for shape in _ARGUMENTS[word]]
    # PyYAML takes 1e-05 for text, unless it has a point.
    written = json.dumps({key: {"value": value} for key, value in config.items()})
    files = {CONFIG_FILE: re.sub(r"(?<=[ \[])(-?\d+)(e[-+]\d+)(?=[,\]}])", r"\1.0\2", written)}
    return words, files | ({JSON_FILE: as_json} if JSON_FILE in words else {})
