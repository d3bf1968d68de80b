from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@options.command(keys=["stack", "region"])
@click.option(
    "--queue", metavar="NAME", help="[default: the project's, or else all of the stack's]"
)
@options.output_options
def doctor(as_json: bool, **flags: Any) -> int:
    """Check Docker, logins and queues, and say how to fix them.

    It exits with 1 only if the project's queue, or the one named, cannot work.

    \b
    Example:
      cloudrl doctor --queue gpu
    """
    from cloudrl.ui.terminal.status import out, print_json
    from cloudrl.ui.terminal.tables import plain

    def show(finding: api.Finding) -> None:
        line = plain(f"{finding.verdict:<8} {finding.check}: {finding.message}")
        line.stylize(_STYLES[finding.verdict], end=len(finding.verdict))
        out.print(line, soft_wrap=not out.is_terminal)

    findings = api.doctor(**flags, progress=None if as_json else show)
    if as_json:
        print_json({"checks": [vars(finding) for finding in findings]})
    return int(any(finding.verdict == "failed" for finding in findings))
