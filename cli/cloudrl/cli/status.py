from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options


@options.command(keys=options.WHERE)
@click.argument("name", required=False, shell_complete=options.recent_names)
@options.stage_option
@click.option("--watch", is_flag=True, help="Keep watching until the runs have ended.")
@click.option(
    "--all", "show_all", is_flag=True, help="Show every run, not only the 50 most urgent."
)
@options.columns_option
@options.output_options
def status(show_all: bool, columns: list[str], as_json: bool, **flags: Any) -> None:
    """Show each run's state, metrics, and why it waits or failed.

    \b
    Example:
      cloudrl status ppo --watch
    """
    from cloudrl.ui.status_text import MOST_ROWS
    from cloudrl.ui.terminal.progress import ProgressDisplay
    from cloudrl.ui.terminal.status import print_json, print_status
    from cloudrl.ui.terminal.study import print_study_status

    rows = None if show_all or as_json else MOST_ROWS
    with ProgressDisplay(columns) as display:
        found = api.status(**flags, progress=display.update, rows=rows)
    if as_json:
        print_json(found.to_json())
    elif found.is_study:
        print_study_status(found, rows, columns, in_full=show_all or bool(found.stage))
    else:
        print_status(found, most_rows=rows, columns=columns)
