from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options


@options.command(keys=options.WHERE)
@click.argument("name", shell_complete=options.recent_names)
@click.argument("run")
@click.option("--to", type=click.Path(file_okay=False), required=True, help="A new folder.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="[default: its last]")
@click.option("--inputs", is_flag=True, help="Also its inputs, and any checkpoint that it got.")
@options.output_options
def checkout(name: str, run: str, as_json: bool, **flags: Any) -> None:
    """Write out a run's exact code, command and package list.

    \b
    Example:
      cloudrl checkout ppo seed=3 --to ../again
    """
    from cloudrl.ui.terminal.management import checkout_text
    from cloudrl.ui.terminal.status import out, print_json

    result = api.checkout(name, run, **flags)
    if as_json:
        print_json(result.to_json())
    else:
        for line in checkout_text(result):
            out.print(line)
