"""Builds a recipe, one architecture at a time.

Each gets a tag of its own, TAG-amd64 or TAG-arm64, and an index joins them. So any builder will
do, separate machines can share the work, and no build is ever left untagged to expire.
"""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cloudrl.compute.images import docker_cli, registry
from cloudrl.compute.images.recipe import Recipe
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.spec.experiment import BuildSettings

ARCHITECTURES = ("amd64", "arm64")


@dataclass(frozen=True)
class Built:
    image: str
    digest: str
    pinned: str
    platforms: list[str]
    built: list[str]  # the platforms that were not there already


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    settings: BuildSettings
    repository: str
    tags: list[str]  # for the result; the first is the one to show

    def load(self, architectures: Sequence[str]) -> Built:
        """Builds into this machine's engine, which holds one architecture under a name."""
        missing = [a for a in architectures if not docker_cli.local_image_id(self.part(a))]
        self._build_all(missing, push=False)
        native = docker_cli.native_architecture()
        part = self.part(native if native in architectures else architectures[0])
        for name in self._names:
            docker_cli.run("tag", part, name)
        image_id = docker_cli.local_image_id(part) or ""
        return self._built(image_id, image_id, architectures, missing)

    def push(self, architectures: Sequence[str], merge_only: bool) -> Built:
        """Builds what the registry lacks, unless `merge_only`, and pushes the index."""
        registry.log_in(self.repository)
        missing = [each for each in architectures if not (merge_only or self._is_pushed(each))]
        self._build_all(missing, push=True)
        return self._push_index(architectures, missing)

    @property
    def _names(self) -> list[str]:
        return [f"{self.repository}:{tag}" for tag in self.tags]

    def part(self, architecture: str) -> str:
        """Returns the name of the image for one architecture."""
        return f"{self.repository}:{self.recipe.tag}-{architecture}"

    def _is_pushed(self, architecture: str) -> bool:
        try:
            return registry.look_up(self.part(architecture)) is not None
        except registry.Denied:  # as Docker Hub says of a repository that a push would create
            return False

    def _build_all(self, architectures: Sequence[str], push: bool) -> None:
        if not architectures:
            return
        for secret in self.settings.secrets:
            if "=" not in secret and not os.environ.get(secret):
                raise Refused(
                    "A --secret is not set here. Give an exported variable's name, "
                    "or id=ID,src=FILE."
                )
        docker_cli.require_engine()
        builder = docker_cli.Builder.current()
        for architecture in architectures:
            builder.require(architecture)
        for architecture in architectures:
            flags = ["--push", *self._cache_flags(architecture, builder)] if push else ["--load"]
            self._build(architecture, *flags)

    def _cache_flags(self, architecture: str, builder: docker_cli.Builder) -> list[str]:
        if not self.settings.registry_cache:
            return []
        name = f"{self.repository}:cache-{self.recipe.variant}-{architecture}"
        source = f"--cache-from=type=registry,ref={name}"
        if builder.driver == "docker":  # it can only keep a cache inside the image
            return [source, "--cache-to=type=inline", f"--tag={name}"]
        for_ecr = "oci-mediatypes=true,image-manifest=true"
        return [source, f"--cache-to=type=registry,ref={name},mode=max,{for_ecr}"]

    def _build(self, architecture: str, *flags: str) -> None:
        settings = self.settings
        secrets = (each if "=" in each else f"id={each},env={each}" for each in settings.secrets)
        with tempfile.TemporaryDirectory(prefix="cloudrl-context-") as context:
            self.recipe.stage(Path(context))
            docker_cli.build(
                f"--platform=linux/{architecture}",
                f"--tag={self.part(architecture)}",
                "--provenance=false",  # or each architecture would be an index itself
                *(f"--build-arg={name}={value}" for name, value in self.recipe.args.items()),
                *(f"--secret={secret}" for secret in secrets),
                *([f"--network={settings.network}"] if settings.network else []),
                *flags,
                context,
            )

    def _push_index(self, needed: Sequence[str], built: Sequence[str]) -> Built:
        """Pushes an index of every architecture that is there, so that a later push drops none."""
        found = {each: registry.look_up(self.part(each)) for each in ARCHITECTURES}
        parts = {each: manifest.digest for each, manifest in found.items() if manifest}
        for architecture in needed:
            if architecture not in parts:
                raise Refused(
                    f"There is no {self.part(architecture)} to merge. Run `cloudrl build --push "
                    f"--platform linux/{architecture}` first, with the same files and flags."
                )
        indexes = {name: registry.look_up(name) for name in self._names}
        stale = [name for name, index in indexes.items() if not index or index.children != parts]
        if stale:
            contents = hashlib.sha256("".join(parts.values()).encode()).hexdigest()[:8]
            own = f"{self.repository}:{self.recipe.tag}-index-{contents}"  # it never moves
            tags = (f"--tag={name}" for name in (own, *stale))
            sources = (f"{self.repository}@{digest}" for digest in parts.values())
            docker_cli.run("buildx", "imagetools", "create", *tags, *sources)
        index = registry.look_up(self._names[0])
        if index is None:
            raise CloudrlError(f"{self._names[0]} was pushed, but the registry does not show it.")
        return self._built(index.digest, f"{self.repository}@{index.digest}", list(parts), built)

    def _built(self, digest: str, pinned: str, present: Sequence[str], new: Sequence[str]) -> Built:
        platforms, built = ([f"linux/{name}" for name in names] for names in (present, new))
        return Built(self._names[0], digest, pinned, platforms, built)
