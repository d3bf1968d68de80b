"""Everything that the released commit offers is still there. More may be added."""

import inspect
import json
from pathlib import Path

import pytest

import cloudrl
from tests.released import surface

RELEASED = json.loads(Path(__file__).with_name("77ec12d.json").read_text("utf-8"))

_KEYS = RELEASED["cloudrl.yaml"]["keys"]
# The keywords that each released `**` stood for.
KEYWORDS = {
    "where": ["store", "stack", "project"],
    "settings": [
        key for key in (key.removeprefix("resources.") for key in _KEYS) if "." not in key
    ],
}
# None has the score's window follow the run's length, which corrects a result.
# For `mode` it means the file's, and else what the metric's name says.
# For `keep` it means all, since only a request deletes.
CORRECTED_DEFAULTS = {("keep", 3): None, ("last", 10): None, ("mode", "max"): None}


def losses(released, today, path=()):
    """What `released` has and `today` lacks, as sentences."""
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
    elif isinstance(released, str) and released.startswith("("):
        yield from (f"{place}: {each}" for each in broken_calls(released, today))
    elif today not in (
        released,
        CORRECTED_DEFAULTS.get((path[-1].split(".")[-1], released), released),
    ):
        yield f"{place}: was {released!r}, and is {today!r}"


def broken_calls(released, today):
    """Why a call that the first signature accepts would fail or mean something else."""
    old, new = (inspect.signature(eval(f"lambda {text[1:-1]}: 0")) for text in (released, today))
    was, now = (
        [
            "*" if each.kind == each.VAR_POSITIONAL else each.name
            for each in signature.parameters.values()
            if each.kind <= each.VAR_POSITIONAL
        ]
        for signature in (old, new)
    )
    if now[: len(was)] != was:
        yield f"the positions were {was}, and are {now}"
    takes_any = any(each.kind == each.VAR_KEYWORD for each in new.parameters.values())
    named = {
        name: each.default
        for name, each in new.parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
    for name, each in old.parameters.items():
        if each.kind == each.VAR_KEYWORD:
            yield from (f"{k} is gone" for k in KEYWORDS[name] if k not in named and not takes_any)
        elif each.kind == each.VAR_POSITIONAL:
            continue
        elif name not in named:
            yield f"{name} is gone"
        elif each.default is not each.empty:
            corrected = CORRECTED_DEFAULTS.get((name, each.default), each.default)
            if named[name] not in (each.default, corrected):
                yield f"{name} defaulted to {each.default!r}, and now to {named[name]!r}"
    for name, default in named.items():
        if default is inspect.Parameter.empty and name not in old.parameters:
            yield f"{name} is new, and has no default"


def assert_kept(part, today):
    lost = list(losses(RELEASED[part], today, (part,)))
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize("part", ["commands", "functions", "classes", "infra_settings"])
def test_what_was_declared_is_kept(part):
    assert_kept(part, getattr(surface, part)())


@pytest.mark.slow
def test_the_pulumi_components_are_kept():
    assert_kept("infra", surface.infra())


def test_a_refusal_is_caught_as_any_other_error():
    assert issubclass(cloudrl.Refused, cloudrl.CloudrlError)
    assert (cloudrl.CloudrlError.exit_code, cloudrl.Refused.exit_code) == (1, 2)


@pytest.fixture(scope="module")
def behaviour(tmp_path_factory):
    return surface.behaviour(tmp_path_factory.mktemp("released"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "part", ["cloudrl.yaml", "exit codes", "json", "variables", "returned", "imports", "run ids"]
)
def test_what_a_study_showed_is_kept(behaviour, part):
    assert_kept(part, behaviour[part])


@pytest.mark.parametrize(
    ("today", "is_kept"),
    [
        ("(name=None, *ids, to=None, new=1, store=None, stack=None, project=None)", True),
        ("(name=None, *runs, to=None, store=None, stack=None)", False),
        ("(name=None, to=None, *runs, **where)", False),
        ("(name=None, /, *runs, to=None, **where)", False),
        ("(name, *runs, to=None, **where)", False),
        ("(name=None, *runs, to='.', **where)", False),
        ("(name=None, *runs, to=None, new, **where)", False),
    ],
)
def test_a_signature_may_only_grow(today, is_kept):
    assert any(broken_calls("(name=None, *runs, to=None, **where)", today)) != is_kept
