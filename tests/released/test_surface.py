"""Everything that the last release's user docs promise is still there. More may be added."""

import json
import pkgutil
from pathlib import Path

import pytest

import cloudrl
from tests.released import surface

RELEASED = json.loads(Path(__file__).with_name("28c3c91.json").read_text("utf-8"))

# The values that CHANGELOG.md says have changed, by their place.
CHANGED = {
    "cloudrl.yaml > defaults > checkpoints.keep": None,
    "cloudrl.yaml > defaults > checkpoints.mode": None,
    "cloudrl.yaml > defaults > report.mode": None,
    "cloudrl.yaml > defaults > wandb_fixed_id": False,
    "cloudrl.yaml > defaults > wandb-fixed-id": False,
}


def losses(released, today, path):
    """Yields a sentence for each thing that `released` has and `today` lacks."""
    place = " > ".join(path)
    if isinstance(released, dict):
        for key, value in released.items():
            if key in today:
                yield from losses(value, today[key], (*path, key))
            else:
                yield f"{place}: {key} is gone"
    elif path[-1] == "required":
        yield from (f"{place}: {each} is new" for each in today if each not in released)
    elif isinstance(released, list):
        yield from (f"{place}: {each} is gone" for each in released if each not in today)
    elif today != CHANGED.get(place, released):
        yield f"{place}: was {released!r}, and is {today!r}"


def assert_kept(part, today):
    lost = list(losses(RELEASED[part], today, (part,)))
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize("part", ["commands", "functions", "stack_settings"])
def test_what_was_declared_is_kept(part):
    assert_kept(part, getattr(surface, part)())


def test_no_module_would_replace_a_function_once_imported():
    modules = {module.name for module in pkgutil.iter_modules(cloudrl.__path__)}

    assert not modules & set(cloudrl.__all__)


def test_a_refusal_is_caught_as_any_other_error():
    assert issubclass(cloudrl.Refused, cloudrl.CloudrlError)
    assert (cloudrl.CloudrlError.exit_code, cloudrl.Refused.exit_code) == (1, 2)


@pytest.fixture(scope="module")
def behaviour(tmp_path_factory):
    return surface.behaviour(tmp_path_factory.mktemp("released"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "part", ["cloudrl.yaml", "exit codes", "json", "variables", "returned", "run ids"]
)
def test_what_a_study_showed_is_kept(behaviour, part):
    assert_kept(part, behaviour[part])
