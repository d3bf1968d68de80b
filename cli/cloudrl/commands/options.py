"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])

# `main` looks for it among the arguments, so that it also covers errors in parsing them.
debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, help="Show a traceback for an error."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
wait_option = click.option("--wait", is_flag=True, help="On a remote queue, wait for the runs.")
stack_option = click.option(
    "--stack", metavar="NAME", help="Which stack, of several.  [CLOUDRL_STACK]"
)
max_cost_option = click.option(
    "--max-cost",
    type=click.FloatRange(min=0),
    metavar="USD",
    help="Refuse if the estimate with every timeout and retry used is higher.",
)
columns_option = click.option(
    "--columns",
    metavar="A,B",
    callback=lambda _, __, text: [name.strip() for name in (text or "").split(",") if name.strip()],
    help="The metrics to show.  [default: the return, and two more]",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show the runs and requests, and change nothing."
)


def together(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


local_queue_options = together(
    click.option(
        "--parallel",
        type=click.IntRange(min=1),
        metavar="N",
        help="Runs at a time on this machine.  [default: what fits]",
    ),
    click.option(
        "--fail-fast/--no-fail-fast", default=None, help="Cancel the other runs when one fails."
    ),
)
where_options = together(
    click.option("--project", metavar="NAME", help="[default: the root folder's first name]"),
    click.option("--store", metavar="PATH|s3://...", help="The store.  [CLOUDRL_STORE]"),
    stack_option,
    debug_option,
)


def recent_names(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """For the shell's completion: the experiments submitted from this project."""
    here = Path.cwd()
    notes = (path for up in (here, *here.parents) for path in up.glob(".cloudrl/_recent/*.json"))
    return sorted(note.stem for note in notes if note.stem.startswith(start))


def name_and_runs(name: str | None, runs: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """`logs seed=3` means that run of the latest experiment, since no name holds an `=`."""
    return (None, (name, *runs)) if name and "=" in name else (name, runs)
