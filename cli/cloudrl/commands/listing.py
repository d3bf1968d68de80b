from typing import Any

import click

from cloudrl import api
from cloudrl.commands import options
from cloudrl.commands.base import WHERE, Command


@click.command("list", cls=Command, keys=WHERE)
@options.output_options
def listing(as_json: bool, **where: Any) -> None:
    """List the project's experiments, the latest last.

    \b
    Example:
      cloudrl list --stack prod
    """
    from cloudrl.render.tables import experiments_table
    from cloudrl.render.terminal import out, print_json

    experiments = api.experiments(**where)
    if as_json:
        print_json({"experiments": [vars(experiment) for experiment in experiments]})
    elif experiments:
        out.print(experiments_table(experiments), soft_wrap=False)
    else:
        out.print("There are no experiments yet. Start one with `cloudrl submit`.")
