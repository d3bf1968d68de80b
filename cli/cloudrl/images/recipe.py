"""What an image is made from, and the tags that follow from that."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from cloudrl.experiment.spec import BuildSettings
from cloudrl.experiment.text_file import read_text
from cloudrl.images.context import context_files
from cloudrl.snapshot.archive import index_files

Variant = Literal["cpu", "gpu"]
DOCKERFILE = "Dockerfile"
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Recipe:
    root: Path
    variant: Variant
    dockerfile: str  # its text
    is_supplied: bool
    args: dict[str, str] = field(default_factory=dict)
    file: str | None = None  # the project's own

    @classmethod
    def of(cls, root: Path, variant: Variant, settings: BuildSettings) -> "Recipe":
        own = [f"{DOCKERFILE}.{variant}", DOCKERFILE]
        file = settings.file or next((name for name in own if (root / name).is_file()), None)
        text = read_text(root / file).replace("\r\n", "\n") if file else None
        # The copy that `init` wrote is not yet the project's own, so a GPU build passes it over.
        if text is None or (not settings.file and text in (_supplied("cpu"), *_earlier("cpu"))):
            return cls(root, variant, _supplied(variant), True, settings.args)
        return cls(root, variant, text, False, settings.args, file)

    @cached_property
    def files(self) -> list[str]:
        return [name for name in context_files(self.dockerfile, self.root) if name != DOCKERFILE]

    @cached_property
    def tag(self) -> str:
        """The platform is left out, so that separate machines agree on it."""
        index = index_files({name: self.root / name for name in self.files}, {}).index
        inputs = json.dumps([self.dockerfile, self.args, index], sort_keys=True)
        return f"{self.variant}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"

    @property
    def latest_tag(self) -> str:
        """Moves to the last build for this state of the project, whatever flags it was given."""
        return f"for-{self.tag}"

    def predecessors(self) -> list["Recipe"]:
        """The same project under the Dockerfiles that earlier releases supplied, latest first."""
        texts = _earlier(self.variant) if self.is_supplied else []
        return [replace(self, dockerfile=text) for text in texts]

    def doubts(self) -> Iterator[str]:
        """What would build, and then disappoint."""
        if self.variant == "gpu" and self.file == DOCKERFILE:
            yield (
                "The GPU image is built from your Dockerfile as it is, with no CUDA base added. "
                "For another base, write Dockerfile.gpu."
            )
        if self.is_supplied and (self.root / "poetry.lock").exists():
            yield "poetry.lock is not read. Export it: `poetry export -o requirements.txt`."

    def stage(self, folder: Path) -> None:
        """Make a build context of exactly what the tag hashes."""
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.root / name, folder / name)
        (folder / DOCKERFILE).write_text(self.dockerfile, "utf-8")


def _supplied(variant: Variant) -> str:
    return (_PACKAGE / "setup/starter" / f"{variant}.{DOCKERFILE}").read_text("utf-8")


def _earlier(variant: Variant) -> list[str]:
    """Reads what earlier releases supplied. The tags of their images hash that text."""
    files = (_PACKAGE / "images/earlier").glob(f"*.{variant}.{DOCKERFILE}")
    return [file.read_text("utf-8") for file in sorted(files, reverse=True)]
