from typing import Any

import click

from cloudrl import api
from cloudrl.commands import options
from cloudrl.commands.base import WHERE, Command
from cloudrl.commands.launching import launch


@click.command(cls=Command, keys=(*WHERE, "parallel", "fail_fast", "max_cost"))
@click.argument("name", required=False, shell_complete=options.recent_names)
@options.launch_options
def resume(**flags: Any) -> int:
    """Start what did not finish, with the stored code and settings.

    \b
    Example:
      cloudrl resume ppo
    """
    return launch(api.resume, **flags)
