from typing import Any

import click

from cloudrl import api
from cloudrl.commands import options
from cloudrl.commands.base import Command


@click.command(cls=Command, keys=("store", "stack", "region"))
@click.option(
    "--older-than", default="1d", metavar="TIME", help="Spare what is newer.  [default: 1d]"
)
@options.deleting_options
def gc(as_json: bool, **flags: Any) -> None:
    """Delete the stored snapshots and inputs that nothing uses.

    \b
    Example:
      cloudrl gc --older-than 7d
    """
    from cloudrl.render.clearing import garbage_text
    from cloudrl.render.terminal import out, print_json

    found = api.gc(**flags)
    if as_json:
        print_json({"stores": [vars(garbage) for garbage in found]})
    else:
        out.print(garbage_text(found))
