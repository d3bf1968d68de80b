from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options
from cloudrl.cli.launching import launch


@options.command(keys=options.WHERE, marked="on_resume")
@click.argument("name", required=False, shell_complete=options.recent_names)
@click.argument("runs", nargs=-1, metavar="[RUN...]")
@options.launch_options
def resume(name: str | None, runs: tuple[str, ...], **flags: Any) -> int:
    """Start what did not finish, with the stored code and settings.

    Flags beat the stored settings. It needs no copy of the project. With another whole number of
    --gpus, the CPUs and memory scale too. On another queue, runs keep their resources and image.

    \b
    Example:
      cloudrl resume ppo seed=3 --memory 8GiB
    """
    name, runs = options.name_and_runs(name, runs)
    return launch(api.resume, name, *runs, **flags)
