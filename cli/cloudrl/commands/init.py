import os
import shlex
from pathlib import Path

import click

from cloudrl.commands import options


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@options.debug_option
def init(folder: Path) -> None:
    """Write cloudrl.yaml, a Dockerfile and an example trainer. Overwrites nothing.

    \b
    Example:
      cloudrl init my-study
    """
    from cloudrl.operations import init

    for name, written in init.init(folder).items():
        click.echo(f"wrote {folder / name}" if written else f"kept  {folder / name}, which exists")
    click.echo("\nNext:")
    if folder != Path():
        click.echo(f"  cd {shlex.quote(str(folder))}")
    if not init.example_can_run(dict(os.environ)):
        click.echo("  pip install gymnasium   # ppo.py needs it; it is cloudrl's `example` extra")
    click.echo("  cloudrl submit --seeds 5")
