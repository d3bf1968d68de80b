"""Options that several commands share."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from cloudrl.cli.base import Flag

Function = TypeVar("Function", bound=Callable[..., Any])


def _confirmer(
    ctx: click.Context, option: click.Parameter, yes: bool
) -> Callable[[str], bool] | None:
    """Returns a function that asks yes or no, or None with --yes or without a terminal."""
    from cloudrl.cli.process import printable

    if yes or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    return lambda question: click.confirm(printable(question), err=True)


flag = partial(click.option, cls=Flag)
# `main` looks for it among the arguments, so that it also covers errors in parsing them.
debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, help="Show a traceback for an error."
)
json_option = flag(
    "--json", "as_json", is_flag=True, heading="OTHER", help="Print one JSON object."
)
yes_option = flag(
    "--yes",
    "-y",
    "confirm",
    is_flag=True,
    heading="OTHER",
    callback=_confirmer,
    help="Ask no questions.",
)
columns_option = flag(
    "--columns",
    heading="OTHER",
    metavar="A,B",
    callback=lambda _, __, text: [name.strip() for name in (text or "").split(",") if name.strip()],
    help="The metrics to show.  [default: the return, and two more]",
)


def together(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Combines several decorators of options into one."""

    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


output_options = together(json_option, debug_option)
detach_option = flag(
    "--detach", is_flag=True, help="Go on in the background, even after a log-out."
)
launch_options = together(
    flag("--dry-run", is_flag=True, help="Show the runs and requests, and change nothing."),
    flag("--wait", is_flag=True, help="On a remote queue, wait for the runs."),
    detach_option,
    yes_option,
    output_options,
)
change_options = together(
    flag("--reuse", is_flag=True, help="Keep finished runs although code or command changed."),
    flag("--reset", is_flag=True, help="Archive the runs asked for, and start them over."),
    columns_option,
)
submit_options = together(
    flag("--smoke", is_flag=True, help="Run each configuration briefly, as NAME-smoke."),
    change_options,
    launch_options,
)
deleting_options = together(
    flag("--dry-run", is_flag=True, help="Say what would be freed, and delete nothing."),
    flag(
        "--yes",
        "-y",
        "confirm",
        is_flag=True,
        callback=lambda ctx, option, yes: yes or _confirmer(ctx, option, yes),
        help="Delete without asking.",
    ),
    output_options,
)
build_option = flag(
    "--build", is_flag=True, heading="ENVIRONMENT", help="Build the image first, if it is missing."
)


def recent_names(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """Lists this project's experiments whose names begin with `start`, for shell completion."""
    here = Path.cwd()
    notes = (path for up in (here, *here.parents) for path in up.glob(".cloudrl/_recent/*.json"))
    return sorted(note.stem for note in notes if note.stem.startswith(start))


def name_and_runs(name: str | None, runs: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """Reads `logs seed=3` as that run of the latest experiment, since no name holds an `=`."""
    return (None, (name, *runs)) if name and "=" in name else (name, runs)
