from pathlib import Path
from typing import Any

import click

from cloudrl import api
from cloudrl.commands import options
from cloudrl.commands.base import WHERE, Command

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(cls=Command, keys=WHERE)
@click.argument("names", nargs=-1, metavar="[NAME...]", shell_complete=options.recent_names)
@click.option("--metric", metavar="NAME", help="[default: the return]")
@click.option("--mode", type=click.Choice(["max", "min"]), default="max", help="Which is better.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help="Points in a run's score.  [default: 10, or a common final stretch]",
)
@click.option(
    "--task",
    metavar="KEY",
    help="The parameter that is the task, or none.  [default: env-id or the like]",
)
@click.option(
    "--normalize",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Reference scores for each task.",
)
@click.option("--html", type=_FILE, help="Write a page with the curves.")
@click.option("--plot", type=_FILE, help="Write the curves as PDF, SVG or PNG.")
@click.option("--csv", type=_FILE, help="Write the data.")
@click.option(
    "--rows",
    type=click.Choice(["points", "runs"]),
    default="points",
    help="Of the CSV.  [default: points]",
)
@options.output_options
def report(names: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Compare configurations across seeds, and say whether one wins.

    \b
    Example:
      cloudrl report ppo dqn --html report.html
    """
    from cloudrl.render.report_text import report_text
    from cloudrl.render.terminal import out, print_json

    result = api.report(*names, **flags)
    if as_json:
        print_json(result.to_json())
    else:
        for part in report_text(result):
            out.print(part, soft_wrap=not out.is_terminal and not hasattr(part, "columns"))
