"""Works out what `cloudrl build` should make, and where it goes."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from cloudrl.compute.aws.stack import find_stack
from cloudrl.compute.images import docker_cli
from cloudrl.compute.images.build import ARCHITECTURES, Build, Built
from cloudrl.compute.images.recipe import Recipe, Variant
from cloudrl.compute.images.reference import Reference
from cloudrl.core.aws import RegionChoice
from cloudrl.core.errors import Refused
from cloudrl.spec.load import load_build_settings
from cloudrl.spec.project import Project

log = logging.getLogger(__name__)


def build(
    project: Project,
    flags: Mapping[str, Any],
    region: RegionChoice,
    variant: Variant = "cpu",
    platforms: str | None = None,
    tag: str | None = None,
    push: bool = False,
    merge: bool = False,
    stack: str | None = None,
) -> Built:
    """Builds what is missing. `flags` are keys of cloudrl.yaml's `build` section, and beat it."""
    settings = load_build_settings(project, flags)
    recipe = Recipe.of(project.root, variant, settings)
    as_configured = Recipe.of(project.root, variant, load_build_settings(project, {}))
    architectures = _architectures(platforms, variant, to_registry=push or merge)
    recipe.check(settings)
    for doubt in recipe.warnings():
        log.warning("%s", doubt)

    # A bare word is a tag; anything with a slash or a colon names its own repository.
    named = Reference.parse(tag if re.search(r"[/:]", tag) else f"x:{tag}") if tag else None
    docker_cli.require_buildx()
    if named and tag != named.tag:
        repository = named.repository
    elif push or merge:
        found = find_stack(stack or project.setting("stack"), region)
        if found is None or not found[1].repository:
            problem = f"The stack '{found[0]}' has no repository." if found else region.no_stack()
            raise Refused(f"{problem} Or name a registry to push to: --tag REGISTRY/name.")
        repository = found[1].repository
    else:
        repository = local_repository(project)
    tags = [*([named.tag] if named and named.tag else []), recipe.tag, as_configured.latest_tag]
    plan = Build(recipe, settings, repository, tags)
    if merge:
        return plan.push(architectures, merge_only=True)
    if not push:
        docker_cli.require_engine()
    built = plan.push(architectures, merge_only=False) if push else plan.load(architectures)
    if here := docker_cli.local_image_id(plan.part(docker_cli.native_architecture())):
        for name in (recipe.tag, as_configured.latest_tag):  # for the docker queue
            docker_cli.run("tag", here, f"{local_repository(project)}:{name}")
    return built


def local_repository(project: Project) -> str:
    """Names the repository here: under localhost, so that nothing is looked for on Docker Hub."""
    slug = "-".join(re.findall("[a-z0-9]+", project.name.lower()))
    return f"localhost/cloudrl/{slug or 'project'}"


def _architectures(platforms: str | None, variant: Variant, to_registry: bool) -> list[str]:
    possible = ["amd64"] if variant == "gpu" else list(ARCHITECTURES)
    if platforms is None:
        return possible if to_registry or variant == "gpu" else [docker_cli.native_architecture()]
    asked = [name.strip().removeprefix("linux/") for name in platforms.split(",")]
    for name in asked:
        if name not in possible:
            choices = " or ".join(f"linux/{each}" for each in possible)
            raise Refused(f"--platform: a {variant.upper()} image is for {choices}, not '{name}'.")
    return list(dict.fromkeys(asked))
