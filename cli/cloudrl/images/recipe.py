"""An image's recipe, and the tags that follow from it."""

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
        """A hash of the recipe, without the platform so that separate machines agree on it."""
        index = index_files({name: self.root / name for name in self.files}, {}).index
        inputs = json.dumps([self.dockerfile, self.args, index], sort_keys=True)
        return f"{self.variant}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"

    @property
    def latest_tag(self) -> str:
        """The tag that moves to the last build of this state of the project, whatever its flags."""
        return f"for-{self.tag}"

    def predecessors(self) -> list["Recipe"]:
        """List the recipe under the Dockerfiles that earlier releases supplied, latest first."""
        texts = _earlier(self.variant) if self.is_supplied else []
        return [replace(self, dockerfile=text) for text in texts]

    def warnings(self) -> Iterator[str]:
        """Warn of what would build, and then disappoint."""
        if self.variant == "gpu" and self.file == DOCKERFILE:
            yield (
                "The GPU image is built from your Dockerfile as it is, with no CUDA base added. "
                "For another base, write Dockerfile.gpu."
            )
        if self.is_supplied and (self.root / "poetry.lock").exists():
            yield "poetry.lock is not read. Export it: `poetry export -o requirements.txt`."

    def stage(self, folder: Path) -> None:
        """Copy exactly what the tag hashes into a build context."""
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.root / name, folder / name)
        (folder / DOCKERFILE).write_text(self.dockerfile, "utf-8")


def _supplied(variant: Variant) -> str:
    return (_PACKAGE / "setup/starter" / f"{variant}.{DOCKERFILE}").read_text("utf-8")


def _earlier(variant: Variant) -> list[str]:
    """Read the Dockerfiles that earlier releases supplied, whose text their images' tags hash."""
    files = (_PACKAGE / "images/earlier").glob(f"*.{variant}.{DOCKERFILE}")
    return [file.read_text("utf-8") for file in sorted(files, reverse=True)]
