"""What Terraform itself, and not the provider, works out around a plan."""

import re

from tests.testbed.iac.plugin.provider import UNKNOWN
from tests.testbed.iac.plugin.translate import field_name


def propose(prior, config, shape):
    """The config, with the computed values that it leaves out taken from the prior state."""
    if config is None:
        return prior if shape.computed else None
    if not prior or config == UNKNOWN:
        return config
    if shape.kind == "object":
        return {
            name: propose(prior[name], config[name], each) for name, each in shape.fields.items()
        }
    if shape.block and shape.kind == "list":
        paired = [propose(old, new, shape.element) for old, new in zip(prior, config, strict=False)]
        return paired + config[len(prior) :]
    if shape.block and shape.kind == "set":
        return [_counterpart(prior, each, shape.element) for each in config]
    return config


def same(one, other, shape):
    return _canonical(one, shape) == _canonical(other, shape)


def differs_at(path, one, other, shape):
    """Whether two values differ at a path. One that enters a set stands for the whole set."""
    if not path or shape.kind == "set" or UNKNOWN in (one, other):
        return not same(one, other, shape)
    step, *rest = path
    inner = shape.fields[step] if shape.kind == "object" else shape.element
    return differs_at(rest, _child(one, step), _child(other, step), inner)


def ignore(path, prior, config, shape):
    """The config, with the prior value at a path of `ignore_changes`."""
    return _keep(re.findall(r'[^.\[\]"]+', path), prior, config, shape)


def _keep(keys, prior, config, shape):
    if not keys:
        return None if config is None and shape.computed else prior
    if prior is None or config is None or config == UNKNOWN:
        return config
    if shape.is_sequence:
        index, rest = (int(keys[0]), keys[1:]) if keys[0].isdecimal() else (0, keys)
        return [
            _keep(rest, _child(prior, index), each, shape.element) if position == index else each
            for position, each in enumerate(config)
        ]
    if shape.kind == "map":
        others = {key: each for key, each in config.items() if key != keys[0]}
        return others | {key: each for key, each in prior.items() if key == keys[0]}
    name = field_name(keys[0], shape)
    return config | {name: _keep(keys[1:], prior[name], config[name], shape.fields[name])}


def _counterpart(candidates, config, shape):
    """A set's items have no index, so one is known again by what was configured."""
    return next(
        (old for old in candidates if same(propose(old, config, shape), old, shape)), config
    )


def _child(value, step):
    if isinstance(value, list):
        return value[step] if step < len(value) else None
    return value and value.get(step)


def _canonical(value, shape):
    if value is None or value == UNKNOWN:
        return value
    if shape.kind == "object":
        return [_canonical(value[name], each) for name, each in shape.fields.items()]
    if shape.kind == "map":
        return [(key, _canonical(value[key], shape.element)) for key in sorted(value)]
    if shape.is_sequence:
        items = [_canonical(each, shape.element) for each in value]
        return sorted(items, key=repr) if shape.kind == "set" else items
    return value
