import sys
from pathlib import Path
from typing import Any, Literal

import click

from cloudrl.commands import options


class _WithUsersCommand(click.Command):
    """Keeps what follows `--` apart from the files before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = args[cut + 1 :] or None
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[FILE...]", "[OPTIONS]", "[-- COMMAND...]"]


@click.command(cls=_WithUsersCommand)
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--name", metavar="NAME", help="The experiment's name.  [default: the script's]")
@click.option("--seeds", metavar="N|A,B|A..B", help="5 means 1 to 5. Also 3,7,11 or 10..19.")
@click.option("--seed-start", metavar="N", help="The first of a count of seeds.  [default: 1]")
@click.option("--seed-step", metavar="N", help="The gap between them.  [default: 1]")
@click.option("--set", "grid", multiple=True, metavar="KEY=A,B", help="An axis of the grid.")
@click.option("--param", "params", multiple=True, metavar="KEY=VALUE", help="A fixed parameter.")
@click.option("--flag-style", metavar="STYLE", help="value (default), argparse, tyro or hydra.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the runs.")
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="A variable of yours.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=PATH", help="Appears as ./NAME.")
@click.option("--stop", multiple=True, metavar="RULE", help="Such as 'episodic_return >= 475'.")
@click.option("--stop-window", metavar="N", help="Points that a rule averages.  [default: 10]")
@click.option("--queue", metavar="NAME", help="local (default), docker, or an AWS Batch queue.")
@click.option("--image", metavar="IMAGE", help="[default: the one built for this project]")
@click.option("--build", is_flag=True, help="Build the image first, if it is missing.")
@click.option("--virtual-display/--no-virtual-display", default=None, help="An Xvfb for each run.")
@click.option("--code/--no-code", default=None, help="Whether runs get a snapshot of the project.")
@click.option("--cpus", metavar="N", help="For each run.  [default: 1]")
@click.option("--memory", metavar="SIZE", help="For each run, such as 2GiB.")
@click.option("--gpus", metavar="N", help="For each run; 0.25 puts four runs on a GPU.")
@click.option("--shared-memory", metavar="SIZE", help="In containers.  [default: half the memory]")
@click.option("--timeout", metavar="TIME", help="For each attempt.  [default: 16h on Batch]")
@click.option("--retries", metavar="N", help="Tries more after the command fails.  [default: 0]")
@click.option("--grace", metavar="TIME", help="Between SIGTERM and SIGKILL.  [default: 10s]")
@click.option("--sync-every", metavar="TIME", help="Between uploads to S3.  [default: 60s]")
@click.option("--pack", metavar="N", help="Runs side by side in one Batch job.")
@options.max_cost_option
@click.option("--wandb-project", metavar="NAME", help="For a script that logs to W&B.")
@click.option("--wandb-entity", metavar="NAME", help="The W&B team.")
@click.option("--wandb-tags", metavar="A,B", help="Beside the git commit.")
@click.option("--wandb-mode", metavar="MODE", help="online, offline or disabled.")
@click.option("--wandb-key-file", metavar="FILE", help="[default: your W&B login]")
@click.option("--job-role", metavar="ROLE", help="The IAM role of Batch jobs.")
@click.option("--execution-role", metavar="ROLE", help="The IAM role that starts them.")
@options.local_queue_options
@click.option("--reuse", is_flag=True, help="Keep finished runs although the code has changed.")
@click.option("--reset", is_flag=True, help="Archive the runs asked for, and start them over.")
@options.wait_option
@options.dry_run_option
@options.json_option
@options.where_options
def submit(
    files: tuple[Path, ...],
    build: bool,
    reuse: bool,
    reset: bool,
    wait: bool,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Start the runs that are missing or did not finish.

    Reads cloudrl.yaml unless files are given. Flags beat the file.

    \b
    Example:
      cloudrl submit --seeds 5 --set learning-rate=1e-3,3e-4 -- python ppo.py
    """
    from cloudrl.commands.launching import carry_out
    from cloudrl.operations.prepare import prepare

    can_ask = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and not as_json
    submissions = prepare(
        files,
        _settings(flags),
        build=build,
        reuse=reuse,
        reset=reset,
        dry_run=dry_run,
        ask=_ask if can_ask else None,
    )
    return carry_out(submissions, wait=wait, dry_run=dry_run, as_json=as_json)


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    from cloudrl.experiment.assignments import assignments, one_value, split_values

    parsed = {
        "grid": {k: split_values(v) for k, v in assignments("--set", flags["grid"]).items()},
        "params": {k: one_value(v) for k, v in assignments("--param", flags["params"]).items()},
        "env": assignments("--env", flags["env"]),
        "inputs": assignments("--input", flags["inputs"]),
        "secrets": list(flags["secrets"]),
        "stop": list(flags["stop"]),
    }
    return flags | {key: value or None for key, value in parsed.items()}


def _ask(news: str) -> Literal["reuse", "reset"]:
    click.echo(news, err=True)
    question = "Keep them (reuse), or archive them and start over (reset)?"
    answer = click.prompt(question, type=click.Choice(["reuse", "reset"]), err=True)
    return "reset" if answer == "reset" else "reuse"
