import os
from pathlib import Path
from typing import Any

import click

from cloudrl.commands import options, run_options
from cloudrl.errors import Refused

_COUNT = click.IntRange(min=1)
_SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "default": False}


@click.group(context_settings={"show_default": True})
def cleanrl() -> None:
    """CleanRL's launchers, with their own flags.

    \b
    Example:
      cloudrl cleanrl benchmark --env-ids CartPole-v1 --command "python ppo.py" --workers 2
    """


@cleanrl.command()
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
@click.option("--name", metavar="NAME", help="The experiment's name.  [default: the script's]")
@run_options.role_options
@options.max_cost_option
@run_options.how_to_submit
def submit(
    builds: bool,
    push: bool,
    archs: str,
    provider: str | None,
    exp_script: str,
    wandb_key: str | None,
    **flags: Any,
) -> int:
    """Run code that is baked into an image, as cleanrl_utils.submit_exp did.

    \b
    Example:
      cloudrl cleanrl submit --command "python ppo.py" --num-seed 5 --provider aws --job-queue gpu
    """
    from dataclasses import fields

    from cloudrl.commands.launching import launch
    from cloudrl.experiment.project import Project
    from cloudrl.images.reference import Reference
    from cloudrl.integrations.cleanrl import SubmitExp
    from cloudrl.queues import secrets
    from cloudrl.render.terminal import err, print_json
    from cloudrl.snapshot.own_files import remember_written

    asked = SubmitExp(**{each.name: flags.pop(each.name) for each in fields(SubmitExp)})
    Reference.parse(asked.docker_tag)
    project = Project.around(Path.cwd())
    if wandb_key:
        _warn("A command line is no place for a key: others can see it. Use `wandb login`.")
        os.environ[secrets.WANDB_KEY] = wandb_key
    if builds and not flags["dry_run"]:
        _build(asked.docker_tag, archs, push)
    if builds != push and (push or provider):
        _warn("Only --build with --push changes the image that the registry holds.")
    if provider:
        if wandb_key:
            flags["secrets"] = [secrets.WANDB_KEY]
        return launch(lambda settings: [asked.request(project, settings)], flags)

    script, text = Path(f"{exp_script}.docker.sh"), asked.docker_script(os.cpu_count() or 1)
    if not flags["dry_run"]:
        script.write_text(text, "utf-8")
        script.chmod(0o755)
        remember_written(project, script)
        err.print(f"Wrote {script}, and submitted nothing: that takes --provider aws.")
    if flags["as_json"]:
        print_json({"script": str(script), "started": 0})
    else:
        click.echo(text, nl=False)
    return 0


def _warn(message: str) -> None:
    import logging

    logging.getLogger(__name__).warning(message)


def _build(tag: str, platforms: str, push: bool) -> None:
    from cloudrl.experiment.project import Project
    from cloudrl.images.publish import build

    if not os.path.isfile("Dockerfile"):
        raise Refused("--build needs a Dockerfile in this folder, which copies the code in.")
    named = tag if ":" in tag.rpartition("/")[2] else f"{tag}:latest"
    build(Project(Path.cwd()), {"file": "Dockerfile"}, platforms=platforms, tag=named, push=push)


class _WithEnvIds(click.Command):
    """Takes `--env-ids A B`, as CleanRL's parser does and click's does not."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            is_another = spread[-2:-1] == ["--env-ids"] and not word.startswith("-")
            spread += ["--env-ids", word] if is_another else [word]
        return super().parse_args(ctx, spread)


@cleanrl.command(cls=_WithEnvIds)
@click.option("--env-ids", multiple=True, required=True, metavar="ID...", help="Each is a task.")
@click.option("--command", required=True, help="It gets --env-id and --seed.")
@click.option("--num-seeds", type=_COUNT, default=3)
@click.option("--start-seed", type=click.IntRange(min=0), default=1)
@click.option("--workers", type=click.IntRange(min=0), default=0, help="0 only prints the runs.")
@click.option("--name", metavar="NAME", help="The experiment's name.  [default: the script's]")
@click.option("--auto-tag/--no-auto-tag", expose_value=False, help="The commit is always a tag.")
@run_options.how_runs_are_made
def benchmark(
    env_ids: tuple[str, ...],
    command: str,
    num_seeds: int,
    start_seed: int,
    workers: int,
    **flags: Any,
) -> int:
    """Run a command for each environment and seed, as cleanrl_utils.benchmark does.

    \b
    Example:
      cloudrl cleanrl benchmark --env-ids CartPole-v1 --command "python ppo.py" --workers 2
    """
    from cloudrl.commands.launching import launch
    from cloudrl.experiment.project import Project
    from cloudrl.integrations import cleanrl

    if flags["queue"] in (None, "local", "docker") and not flags["ray_address"]:
        flags["parallel"] = workers or flags["parallel"]
        if not (flags["parallel"] or flags["dry_run"]):
            _warn("--workers is 0, so the runs are only printed.")
            flags["dry_run"] = True
    asked = (Project.around(Path.cwd()), command, list(env_ids), num_seeds, start_seed)
    return launch(lambda settings: [cleanrl.benchmark(*asked, settings)], flags)
