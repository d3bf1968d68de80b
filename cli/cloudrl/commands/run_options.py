"""The options of the commands that submit runs."""

import click

from cloudrl.commands import options


class WithUsersCommand(click.Command):
    """Keeps what follows `--` apart from the arguments before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = args[cut + 1 :] or None
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


role_options = options.together(
    click.option("--job-role", metavar="ROLE", help="The IAM role of Batch jobs."),
    click.option("--execution-role", metavar="ROLE", help="The IAM role that starts them."),
)
how_to_submit = options.together(
    click.option(
        "--smoke", is_flag=True, help="One short run of each configuration, as NAME-smoke."
    ),
    click.option(
        "--reuse", is_flag=True, help="Keep finished runs although code or command changed."
    ),
    click.option("--reset", is_flag=True, help="Archive the runs asked for, and start them over."),
    options.columns_option,
    options.wait_option,
    options.dry_run_option,
    options.json_option,
    options.where_options,
)
how_runs_are_made = options.together(
    click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the runs."),
    click.option("--secret", "secrets", multiple=True, metavar="NAME", help="A variable of yours."),
    click.option(
        "--input", "inputs", multiple=True, metavar="NAME=PATH", help="Appears as ./NAME."
    ),
    click.option("--queue", metavar="NAME", help="local (default), docker, ray or a Batch queue."),
    click.option("--image", metavar="IMAGE", help="[default: the one built for this project]"),
    click.option("--build", is_flag=True, help="Build the image first, if it is missing."),
    click.option(
        "--virtual-display/--no-virtual-display", default=None, help="An Xvfb for each run."
    ),
    click.option(
        "--code/--no-code", default=None, help="Whether runs get a snapshot of the project."
    ),
    click.option("--cpus", metavar="N", help="For each run.  [default: 1]"),
    click.option("--memory", metavar="SIZE", help="For each run, such as 2GiB."),
    click.option("--gpus", metavar="N", help="For each run; 0.25 puts four runs on a GPU."),
    click.option("--cpus-per-gpu", metavar="N", help="In place of --cpus."),
    click.option("--memory-per-gpu", metavar="SIZE", help="In place of --memory."),
    click.option("--gpu-memory", metavar="SIZE", help="The least that a GPU must have."),
    click.option(
        "--shared-memory", metavar="SIZE", help="In containers.  [default: half the memory]"
    ),
    click.option("--timeout", metavar="TIME", help="For each attempt.  [default: 16h if remote]"),
    click.option(
        "--retries", metavar="N", help="Tries more after the command fails.  [default: 0]"
    ),
    click.option("--grace", metavar="TIME", help="Between SIGTERM and SIGKILL.  [default: 10s]"),
    click.option("--sync-every", metavar="TIME", help="Between uploads to S3.  [default: 60s]"),
    click.option("--pack", metavar="N", help="Runs side by side in one Batch job."),
    options.max_cost_option,
    click.option("--wandb-project", metavar="NAME", help="For a script that logs to W&B."),
    click.option("--wandb-entity", metavar="NAME", help="The W&B team."),
    click.option("--wandb-tags", metavar="A,B", help="Beside the git commit."),
    click.option("--wandb-mode", metavar="MODE", help="online, offline or disabled."),
    click.option("--wandb-key-file", metavar="FILE", help="[default: your W&B login]"),
    click.option(
        "--wandb-fixed-id/--no-wandb-fixed-id",
        default=None,
        help="Turn off if the script calls wandb.init twice.",
    ),
    role_options,
    click.option("--ray-address", metavar="URL", help="Its dashboard.  [default: $RAY_ADDRESS]"),
    options.local_queue_options,
    how_to_submit,
)
