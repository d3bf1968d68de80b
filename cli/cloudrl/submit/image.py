"""Picks the image that fits a queue, and pins it so that every attempt runs the same bytes."""

import logging
from dataclasses import dataclass
from typing import Any

from cloudrl.errors import CloudrlError, Refused
from cloudrl.experiment.load import load_build_settings
from cloudrl.experiment.project import Project
from cloudrl.images import docker_cli, registry
from cloudrl.images.publish import build, local_repository
from cloudrl.images.recipe import Recipe, Variant
from cloudrl.images.reference import Reference
from cloudrl.model.records import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageChoice:
    project: Project
    queue: dict[str, Any]  # its description
    settings: Settings  # resolved, so their image may be the base definition's
    named: str | None  # by the user
    may_build: bool

    def pinned(self) -> str:
        if self.named:
            return self._pin(self.named)
        if self.may_build:
            tag = self._recipe(self._variant).tag
            if not self._find(tag):
                self._build()
            if image := self._find(tag):
                return image
        if image := self._built(self._variant):
            return image
        if self._variant == "gpu" and (image := self._built("cpu")):
            log.warning("Using the CPU image. For one with CUDA, run `%s`.", self._command)
            return image
        # A stack's own image will do if someone chose it, or if the project needs nothing.
        recipe = self._recipe("cpu")
        needs_nothing = recipe.is_supplied and not recipe.files
        if self.settings.image and (needs_nothing or not self.queue.get("image_is_bare")):
            return self._pin(self.settings.image)
        raise Refused(
            "There is no image yet for this project's dependencies as they are now. "
            f"Run `{self._command}`, or add --build."
        )

    @property
    def _is_local(self) -> bool:
        return bool(self.queue["kind"] == "docker")

    @property
    def _variant(self) -> Variant:
        return "gpu" if self.settings.gpus else "cpu"

    @property
    def _command(self) -> str:
        return (
            "cloudrl build"
            + " --variant gpu" * (self._variant == "gpu")
            + " --push" * (not self._is_local)
        )

    def _recipe(self, variant: Variant) -> Recipe:
        return Recipe.of(self.project.root, variant, load_build_settings(self.project, {}))

    def _build(self) -> None:
        build(
            self.project,
            {},
            variant=self._variant,
            platforms=self.queue.get("architecture"),
            push=not self._is_local,
            stack=self.queue.get("stack"),
        )

    def _built(self, variant: Variant) -> str | None:
        current = self._recipe(variant)
        for recipe in (current, *current.predecessors()):
            if image := self._find(recipe.latest_tag):
                if image != self._find(recipe.tag):
                    log.warning(
                        "The project's last image was built with other flags than cloudrl.yaml "
                        "gives. Using it; --build uses one without them."
                    )
                return image
        return None

    def _find(self, tag: str) -> str | None:
        repository = (
            local_repository(self.project) if self._is_local else self.queue.get("repository")
        )
        if not repository:
            return None
        name = f"{repository}:{tag}"
        if self._is_local:
            return docker_cli.local_image_id(name)
        try:
            manifest = registry.look_up(name)
        except CloudrlError as error:
            if self.queue.get("image_is_bare"):  # there is nothing to fall back on
                raise
            log.warning("%s", error)
            return None
        return self._for_this_queue(repository, manifest) if manifest else None

    def _pin(self, image: str) -> str:
        repository = Reference.parse(image).repository
        if self._is_local:
            if not docker_cli.local_image_id(image):
                result = docker_cli.attempt("pull", image)
                if result.returncode:
                    raise Refused(f"The image {image} cannot be pulled: {result.stderr.strip()}")
            return docker_cli.local_image_id(image) or image
        try:
            manifest = registry.look_up(image)
        except CloudrlError as error:  # the hosts may have access that this machine lacks
            log.warning("The image %s is neither checked nor pinned. %s", image, error)
            return image
        if manifest is None:
            raise Refused(f"There is no image {image}. Correct its name, or push it.")
        needed, has = self.queue.get("architecture"), list(manifest.children)
        if needed and not has:
            try:
                has = list(filter(None, [registry.architecture_of(repository, manifest)]))
            except CloudrlError as error:
                log.warning("%s. Going on without checking its architecture.", error)
        if needed and has and needed not in has:
            raise Refused(
                f"The queue '{self.queue['name']}' needs linux/{needed}, and {image} has only "
                f"{', '.join(has)}. Build it for that platform."
            )
        return self._for_this_queue(repository, manifest) or image

    def _for_this_queue(self, repository: str, manifest: registry.Manifest) -> str | None:
        """One architecture's own digest, which stays the same when another joins the index."""
        architecture = self.queue.get("architecture")
        if not (architecture and manifest.children):
            return f"{repository}@{manifest.digest}"
        digest = manifest.children.get(architecture)
        return f"{repository}@{digest}" if digest else None
