from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options


@options.command(keys=("store", "stack", "region"))
@click.option(
    "--older-than", default="1d", metavar="TIME", help="Spare what is newer.  [default: 1d]"
)
@options.deleting_options
def gc(as_json: bool, **flags: Any) -> None:
    """Delete the stored snapshots and inputs that nothing uses.

    It covers the stores that this project has submitted to, or the one that --store or --stack
    names, and is safe beside a submission.

    \b
    Example:
      cloudrl gc --older-than 7d
    """
    from cloudrl.ui.terminal.management import garbage_text
    from cloudrl.ui.terminal.status import out, print_json

    found = api.gc(**flags)
    if as_json:
        print_json({"stores": [vars(garbage) for garbage in found]})
    else:
        out.print(garbage_text(found))
