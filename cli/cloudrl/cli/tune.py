from functools import partial
from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options
from cloudrl.cli.launching import launch

_search = partial(options.flag, heading="SEARCH")


@options.command(scope="TRAINING", report_keys=options.SCORING, takes_command=True)
@click.argument("file", required=False, type=click.Path())
@_search("--budget", type=float, metavar="RUNS", help="In full-length runs, such as 64.")
@_search(
    "--confirm", "fresh", default=5, metavar="N", help="Fresh seeds for the pick.  [default: 5]"
)
@_search("--against-defaults", is_flag=True, help="Compare the pick with no axis set.")
@_search("--prune/--no-prune", default=True, help="Whether hopeless runs end early.")
@_search(
    "--max-step",
    type=float,
    metavar="N",
    help="A full run's last step.  [default: the first to finish]",
)
@_search("--sweep", type=click.Path(), metavar="FILE", help="A W&B sweep file to run.")
@options.build_option
@options.change_options
@options.launch_options
def tune(fresh: int, wait: bool, **flags: Any) -> int:
    """Search for the best parameters, and confirm them on fresh seeds.

    It takes submit's file and flags, and waits unless detached. The same command goes on
    after a stop.

    \b
    Example:
      cloudrl tune --budget 64 --set 'lr=loguniform(1e-5,1e-2)' -- python ppo.py
    """

    def start(confirm: Any, **keywords: Any) -> "api.Tuning":
        return api.tune(confirm=fresh, approve=confirm, **keywords)

    return launch(start, **flags)
