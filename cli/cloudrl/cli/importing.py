from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options

_KEYS = ("metrics_file", "metrics_pattern", "project", "store", "region")


@options.command("import", keys=_KEYS)
@click.argument("name")
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@options.output_options
def importing(name: str, patterns: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Make an experiment of logs from before cloudrl.

    Each folder or file that fits a pattern is a run, with the {values} in its path as parameters.

    \b
    Example:
      cloudrl import old 'runs/{env-id}__{algo}__{seed}__*'
    """
    from cloudrl.ui.terminal.status import err, print_json, print_status

    status = api.import_runs(name, *patterns, **flags)
    if as_json:
        print_json(status.to_json())
    else:
        print_status(status)
    err.print(f"Imported {status.started:,} new or changed runs. Next: cloudrl report {name}")
