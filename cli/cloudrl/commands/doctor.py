from pathlib import Path

import click

from cloudrl.commands import options

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option(
    "--queue", metavar="NAME", help="[default: the project's, or else all of the stack's]"
)
@options.stack_option
@options.json_option
@options.debug_option
def doctor(queue: str | None, stack: str | None, as_json: bool) -> int:
    """Check Docker, logins, the stack and its queues, and say how to fix them.

    \b
    Example:
      cloudrl doctor --queue gpu
    """
    from cloudrl.commands.display import out, print_json
    from cloudrl.experiment.project import Project
    from cloudrl.operations.doctor import examine
    from cloudrl.results.tables import plain

    findings = []
    for finding in examine(Project.around(Path.cwd()), queue, stack):
        findings.append(finding)
        if not as_json:
            out.print(f"{finding.verdict:<8}", style=_STYLES[finding.verdict], end=" ")
            out.print(plain(f"{finding.check}: {finding.message}"))
    if as_json:
        print_json({"checks": [vars(finding) for finding in findings]})
    return int(any(finding.verdict == "failed" for finding in findings))
