from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options
from cloudrl.cli.launching import launch


@options.command(keys=options.WHERE)
@click.argument("name", required=False, shell_complete=options.recent_names)
@options.columns_option
@options.output_options
def wait(**flags: Any) -> int:
    """Wait until the runs have ended, and exit as submit would.

    \b
    Example:
      cloudrl submit --detach && cloudrl wait ppo && cloudrl report ppo
    """
    return launch(api.wait, **flags)
