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
    """Check Docker, logins and queues, and say how to fix them.

    \b
    Example:
      cloudrl doctor --queue gpu
    """
    from cloudrl.experiment.project import Project
    from cloudrl.render.tables import plain
    from cloudrl.render.terminal import out, print_json
    from cloudrl.setup.doctor import examine

    findings = []
    for finding in examine(Project.around(Path.cwd()), queue, stack):
        findings.append(finding)
        if not as_json:
            line = plain(f"{finding.verdict:<8} {finding.check}: {finding.message}")
            line.stylize(_STYLES[finding.verdict], end=len(finding.verdict))
            out.print(line, soft_wrap=not out.is_terminal)
    if as_json:
        print_json({"checks": [vars(finding) for finding in findings]})
    return int(any(finding.verdict == "failed" for finding in findings))
