import json
from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options


@options.command(keys=["stack", "region"])
@click.option(
    "--platform",
    "platforms",
    metavar="linux/amd64,linux/arm64",
    help="[default: both when pushing, else this machine's]",
)
@click.option("--variant", type=click.Choice(["cpu", "gpu"]), default="cpu", show_default=True)
@click.option("--tag", "-t", metavar="[REGISTRY/NAME:]TAG", help="[default: a hash of the inputs]")
@click.option("--file", "-f", metavar="FILE", help="[default: the project's Dockerfile, else ours]")
@click.option("--build-arg", "args", multiple=True, metavar="NAME=VALUE", help="As in Docker.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="A pyproject.toml extra.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="A dependency group.")
@click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="NAME|id=ID,src=FILE",
    help="A variable of yours, or a file, for RUN --mount=type=secret.",
)
@click.option("--network", metavar="MODE", help="For RUN steps, such as host.")
@click.option(
    "--registry-cache/--no-registry-cache",
    default=None,
    help="Share layers through the registry.  [default: on]",
)
@click.option("--push", is_flag=True, help="To the stack's repository, or the one in --tag.")
@click.option("--merge", is_flag=True, help="Only join the platforms that other machines pushed.")
@options.output_options
def build(args: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Build the image of the project's dependencies, if missing.

    \b
    Example:
      cloudrl build --push
    """
    from cloudrl.spec.assignments import assignments

    built = api.build(**flags, args=assignments("--build-arg", args))
    done = f"Built {', '.join(built.built)}." if built.built else "Nothing needed building."
    click.echo(done, err=True)
    click.echo(json.dumps(vars(built), indent=2) if as_json else built.image)
