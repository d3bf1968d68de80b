from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options
from cloudrl.cli.launching import launch

_COUNT = click.IntRange(min=1)
_SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "default": False}


@click.group(context_settings={"show_default": True})
def cleanrl() -> None:
    """Run CleanRL's launchers, with their own flags.

    \b
    Example:
      cloudrl cleanrl benchmark --env-ids CartPole-v1 --command "python ppo.py" --workers 2
    """


@cleanrl.command(cls=options.Command, scope="PLACE", keys=["name", "max_cost"])
@click.option("--command", default="uv run python cleanrl/ppo.py", help="A line for bash.")
@click.option("--num-seed", type=_COUNT, default=1, help="Seeds, from 1.")
@click.option("--job-queue", default="m6gd-medium", help="The Batch queue.")
@click.option("--docker-tag", default="vwxyzjn/cleanrl:latest", help="The image, with the code.")
@click.option("--num-vcpu", type=_COUNT, default=1)
@click.option("--num-memory", type=_COUNT, default=2000, help="MiB.")
@click.option("--num-gpu", type=click.IntRange(min=0), default=0)
@click.option("--num-hours", type=click.FloatRange(min=0, min_open=True), default=16.0)
@click.option("--aws-num-retries", type=_COUNT, default=1, help="Tries in all; lost hosts aside.")
@click.option("-b", "--build", "builds", **_SWITCH, help="Build ./Dockerfile as --docker-tag.")
@click.option("-p", "--push", **_SWITCH, help="Push what --build builds.")
@click.option("--archs", default="linux/amd64", help="For --build.")
@click.option("--provider", type=click.Choice(["aws", ""]), help="Without it, only write a script.")
@click.option("--exp-script", default="debug.sh", help="That script is this and .docker.sh.")
@click.option("--wandb-key", help="Better: `wandb login`.")
@options.submit_options
def submit(
    builds: bool, push: bool, archs: str, provider: str | None, exp_script: str, **flags: Any
) -> int:
    """Run code that is baked into an image, as cleanrl_utils.submit_exp did.

    \b
    Example:
      cloudrl cleanrl submit --command "python ppo.py" --num-seed 5 --provider aws --job-queue gpu
    """
    from dataclasses import fields

    from cloudrl.integrations.cleanrl.submit_exp import SubmitExp
    from cloudrl.ui.terminal.status import err, print_json

    asked = SubmitExp(**{each.name: flags.pop(each.name) for each in fields(SubmitExp)})
    if builds and not flags["dry_run"]:
        api.cleanrl.build(asked.docker_tag, platforms=archs, push=push)
    if builds != push and (push or provider):
        err.print("Warning: Only --build with --push changes the image that the registry holds.")
    if provider:
        return launch(api.cleanrl.submit, asked, **flags)

    if flags["wandb_key"]:
        err.print("Warning: A command line is no place for a key. The script takes WANDB_API_KEY.")
    script = f"{exp_script}.docker.sh"
    text = api.cleanrl.docker_script(asked, to=None if flags["dry_run"] else script)
    if not flags["dry_run"]:
        err.print(f"Wrote {script}, and submitted nothing: that takes --provider aws.")
    if flags["as_json"]:
        print_json({"script": script, "started": 0})
    else:
        click.echo(text, nl=False)
    return 0


class _WithEnvIds(options.Command):
    """A command that accepts `--env-ids A B`, as CleanRL's parser does and click's does not."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            is_another = spread[-2:-1] == ["--env-ids"] and not word.startswith("-")
            spread += ["--env-ids", word] if is_another else [word]
        return super().parse_args(ctx, spread)


@cleanrl.command(cls=_WithEnvIds, scope="RUN", keys=["name"])
@click.option("--env-ids", multiple=True, required=True, metavar="ID...", help="Each is a task.")
@click.option("--command", required=True, help="It gets --env-id and --seed.")
@click.option("--num-seeds", type=_COUNT, default=3)
@click.option("--start-seed", type=click.IntRange(min=0), default=1)
@click.option("--workers", type=click.IntRange(min=0), default=0, help="0 only prints the runs.")
@click.option("--auto-tag/--no-auto-tag", expose_value=False, help="The commit is always a tag.")
@click.option("--slurm-template-path", metavar="FILE", help="Submit to Slurm, as it asks.")
@click.option("--slurm-gpus-per-task", type=click.IntRange(min=0), help="For the template.")
@click.option("--slurm-total-cpus", type=_COUNT, help="For the template; those of one run.")
@click.option("--slurm-ntasks", type=_COUNT, help="For the template.")
@click.option("--slurm-nodes", type=_COUNT, help="For the template; a run has one.")
@options.build_option
@options.submit_options
def benchmark(**flags: Any) -> int:
    """Run a command for each environment and seed, as cleanrl_utils.benchmark does.

    \b
    Example:
      cloudrl cleanrl benchmark --env-ids CartPole-v1 --command "python ppo.py" --workers 2
    """
    return launch(api.cleanrl.benchmark, **flags)
