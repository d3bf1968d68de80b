"""Declares each key of cloudrl.yaml once, as a field that also gives its flag and its help."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

AnySection = TypeVar("AnySection", bound="Section")


class Scope(IntEnum):
    """How widely a key applies. A command takes the keys of one scope and of all higher ones."""

    TRAINING = 1  # which runs there are; only `submit` takes these
    SCRIPT = 2  # how the project's script is called; `evaluate` inherits these too
    RUN = 3  # what any run gets; so does RLlib's trainer
    PLACE = 4  # where to submit; so do CleanRL's launchers


class Heading(str, Enum):
    """The parts of --help, in order."""

    EVERYDAY = "Everyday"
    SEARCH = "The search"
    RUNS = "Which runs, and their command"
    RESOURCES = "Resources and limits"
    ENVIRONMENT = "What a run sees"
    QUEUES = "Stores and queues"
    WANDB = "Weights & Biases"
    SCORES = "Scores"
    GROUPS = "Groups"
    FIGURE = "The figure"
    FILES = "Files to write"
    OTHER = "Other"


@dataclass(frozen=True)
class Key:
    """A key's help, flags and other properties, beside the type and default of its field."""

    help: str
    metavar: str | None  # None for a switch, --KEY/--no-KEY
    heading: Heading = Heading.QUEUES
    scope: Scope = Scope.RUN
    flags: tuple[str, ...] | None = None  # where they are not the key's own name
    repeated: Callable[[str, tuple[str, ...]], Any] | None = None  # (flag, its values) -> value
    merged: bool = False  # the flags add to the file's mapping, and do not replace it
    stored: bool = False  # in each plan's settings, as it is
    identifies: bool = False  # it is hashed into each run's id, as `identity` writes out
    on_resume: bool = False  # `resume` can change it
    is_path: bool = False  # which as a flag starts from the current folder
    needs: str | None = None  # the capability without which a queue ignores it
    selects_queue: bool = False  # for a queue's own key: as a flag, it implies that queue

    def spellings(self, name: str) -> tuple[str, ...]:
        """Returns this key's flags, which by default come from its `name`."""
        return (f"--{name.replace('_', '-')}",) if self.flags is None else self.flags

    def __call__(self, schema: dict[str, Any]) -> None:
        """Describes the key in the JSON Schema."""
        schema["description"] = self.help


def key(default: Any, help: str, metavar: str | None, **facts: Any) -> Any:
    """Declares a key. `facts` are the other fields of `Key`."""
    return Field(default, json_schema_extra=Key(help, metavar, **facts))


def as_list(flag: str, values: tuple[str, ...]) -> list[str]:
    """Collects a repeated flag's values into a list, for a key's `repeated`."""
    return list(values)


class Section(BaseModel):
    """A mapping of keys in cloudrl.yaml."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def declared(cls) -> Iterator[tuple[str, Key, FieldInfo]]:
        """Yields each key's name, `Key` and field, and those of sections such as `resources`."""
        for name, field in cls.model_fields.items():
            if isinstance(field.json_schema_extra, Key):
                yield name, field.json_schema_extra, field
            elif isinstance(field.default, Section):
                yield from field.default.declared()

    @classmethod
    def keys_with(cls, test: Callable[[Key], object]) -> dict[str, Key]:
        """Returns the keys that pass a test, by name."""
        return {name: key for name, key, _ in cls.declared() if test(key)}

    @classmethod
    def of(cls: type[AnySection], experiment: "Section") -> AnySection:
        """Takes this section's keys out of an experiment, which has every queue's."""
        values = {name: getattr(experiment, name) for name in cls.model_fields}
        return cast(AnySection, cls.model_construct(**values))


def json_schema(spec: type[Section]) -> dict[str, Any]:
    """Makes a JSON Schema of cloudrl.yaml for editors. It checks shapes, and `submit` the rest."""
    whole = spec.model_json_schema()
    for section in (whole, *whole["$defs"].values()):
        for entry in section["properties"].values():
            entry.pop("title", None)
    keys = whole["properties"]
    keys |= {key.replace("_", "-"): entry for key, entry in keys.items()}
    del whole["required"]  # flags can give anything
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **whole,
        "title": "cloudrl.yaml",
    }
