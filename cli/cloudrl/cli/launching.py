"""What the commands that start runs print, and the exit code that they give."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cloudrl.state.status import Status


def launch(
    start: Callable[..., "Status"],
    *args: Any,
    as_json: bool,
    columns: Sequence[str] = (),
    **keywords: Any,
) -> int:
    """Calls a function of the API that starts or waits for runs, and shows how they go."""
    from cloudrl.state.status import Status
    from cloudrl.ui.status_text import MOST_ROWS
    from cloudrl.ui.terminal import status as terminal
    from cloudrl.ui.terminal.progress import ProgressDisplay
    from cloudrl.ui.terminal.study import print_study_outcome

    def show(status: Status) -> None:
        (print_study_outcome if status.is_study else terminal.print_outcome)(
            status, as_json, columns
        )

    if keywords.get("confirm") and "reuse" in keywords and not as_json:
        keywords["ask"] = _ask
    display = ProgressDisplay(columns)
    try:
        with display:
            rows = None if as_json else MOST_ROWS
            status = start(*args, **keywords, progress=display.update, rows=rows)
    except KeyboardInterrupt:
        if display.latest:
            show(Status.joined(display.latest))
        raise
    show(status)
    parts = [status] if status.is_study else status.experiments or [status]
    waited = [each for each in parts if not each.detached]
    return 0 if status.dry_run or all(each.succeeded for each in waited) else 1


def _ask(problem: str) -> str:
    """Asks what becomes of the stale runs."""
    click.echo(problem, err=True)
    question = "Redo them (rerun), keep them (reuse), or start all runs over (reset)?"
    return str(click.prompt(question, type=click.Choice(["rerun", "reuse", "reset"]), err=True))
