from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options
from cloudrl.cli.launching import launch


@options.command(scope="TRAINING", report_keys=options.SCORING, takes_command=True)
@click.argument("file", nargs=-1, metavar="[FILE...]", type=click.Path())
@options.flag(
    "--config", multiple=True, metavar="FILE", heading="RUNS", help="A flat file of parameters."
)
@options.build_option
@options.submit_options
def submit(**flags: Any) -> int:
    """Start the runs that are missing or did not finish.

    Reads cloudrl.yaml unless files are given. Flags beat the file.

    \b
    Example:
      cloudrl submit --seeds 5 --set learning-rate=1e-3,3e-4 -- python ppo.py
    """
    return launch(api.submit, **flags)
