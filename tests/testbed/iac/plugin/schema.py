"""The provider's schemas, with attributes and nested blocks in one form."""

import json
from dataclasses import dataclass, field, replace

from tests.testbed.iac.plugin.provider import ProviderError


@dataclass(frozen=True)
class Shape:
    kind: str  # string, number, bool, list, set, map or object
    element: "Shape | None" = None
    fields: dict = field(default_factory=dict)
    computed: bool = False
    settable: bool = True
    block: bool = False
    at_most_one: bool = False

    @property
    def is_sequence(self):
        return self.kind in ("list", "set")


class Schemas:
    """A folder with a file for each resource type, and one for the provider."""

    def __init__(self, folder):
        self._folder = folder
        self._types = {squash(path.stem): path.stem for path in folder.iterdir()}

    def type_name(self, token):
        """aws:s3/bucket:Bucket is aws_s3_bucket, but aws:ec2/vpc:Vpc is aws_vpc."""
        _package, path, name = token.split(":")
        for guess in (f"aws{path.partition('/')[0]}{name}", f"aws{name}"):
            if type_name := self._types.get(squash(guess)):
                return type_name
        raise ProviderError(f"The stand-in knows no Terraform type for {token}")

    def shape(self, name):
        return _block(json.loads((self._folder / f"{name}.json").read_text())["block"])


def squash(name):
    """What Pulumi's and Terraform's spellings of a name have in common."""
    return name.replace("_", "").lower()


def _block(block):
    fields = {name: _attribute(each) for name, each in block.get("attributes", {}).items()}
    fields |= {name: _nested(each) for name, each in block.get("block_types", {}).items()}
    return Shape("object", fields=fields)


def _nested(nested):
    inner, mode = _block(nested["block"]), nested["nesting_mode"]
    if mode == "single":
        return replace(inner, block=True)
    return Shape(mode, inner, block=True, at_most_one=nested.get("max_items") == 1)


def _attribute(attribute):
    return replace(
        _type(attribute["type"]),
        computed=attribute.get("computed", False),
        settable=attribute.get("optional", False) or attribute.get("required", False),
    )


def _type(spelling):
    if isinstance(spelling, str):
        return Shape(spelling)
    kind, inner = spelling
    if kind == "object":
        return Shape(kind, fields={name: _type(each) for name, each in inner.items()})
    return Shape(kind, _type(inner))
