import os
from typing import Any

import click

from cloudrl import api
from cloudrl.commands import options
from cloudrl.commands.base import WHERE, Command


@click.command(cls=Command, keys=WHERE)
@click.argument("name", required=False, shell_complete=options.recent_names)
@click.argument("runs", nargs=-1, metavar="[RUN...]")
@click.option(
    "--to",
    type=click.Path(file_okay=False),
    help="Where the runs' folders go.  [default: cloudrl-results/NAME]",
)
@options.output_options
def pull(name: str | None, runs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Copy runs' outputs, logs and metrics to this machine.

    \b
    Example:
      cloudrl pull ppo seed=3 --to best
    """
    from cloudrl.render.terminal import err, out, print_json

    told: list[api.Status] = []

    def show(so_far: api.Status) -> None:
        told.append(so_far)
        if so_far.runs:
            (err if as_json else out).print(so_far.runs[-1].path)

    name, runs = options.name_and_runs(name, runs)
    api.pull(name, *runs, **flags, progress=show)
    pulled = [vars(run) | {"path": os.path.abspath(run.path)} for run in told[-1].runs]
    if as_json:
        print_json({"experiment": told[-1].experiment, "runs": pulled})
    elif not pulled:
        out.print(f"{told[-1].experiment}: nothing to pull; no run has started yet.")
