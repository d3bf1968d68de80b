"""The `cloudrl rllib` commands, which take the flags of `rllib train` and `rllib evaluate`."""

import json
from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options
from cloudrl.cli.launching import launch


class _JsonObject(click.ParamType):  # type: ignore[type-arg]
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parsed = json.loads(value)
        except ValueError as error:
            self.fail(f"not JSON ({error}). Write it like '{{\"key\": 1}}'.", param, ctx)
        if not isinstance(parsed, dict):
            self.fail("write a JSON object, like '{\"key\": 1}'.", param, ctx)
        return parsed


# `--env` is RLlib's environment here, so a variable for the runs is `--env-var`.
_RLLIB: dict[str, Any] = {"cls": options.Command, "scope": "RUN", "renamed": {"env": "--env-var"}}
_SEEDS = ("seeds", "seed_start", "seed_step")
_JSON = _JsonObject()
_COUNT = click.IntRange(min=1)
_AMOUNT = click.IntRange(min=0)

_env = click.option("--env", "-e", "env_id", metavar="ID", help="The environment.")
_training = options.together(
    _env,
    click.option("--config", "-c", type=_JSON, help="RLlib's settings; they beat a file's."),
    click.option("--stop", "-s", type=_JSON, help="Such as '{\"timesteps_total\": 1e5}'."),
    click.option(
        "--experiment-name", "-n", "--name", "name", metavar="NAME", help="The experiment's name."
    ),
    click.option("--num-samples", type=_COUNT, metavar="N", help="Repeats the grid."),
    click.option("--framework", type=click.Choice(["torch", "tf", "tf2"]), help="torch is used."),
    click.option("--checkpoint-freq", type=_AMOUNT, metavar="N", help="[default: by the clock]"),
    click.option("--checkpoint-at-end/--no-checkpoint-at-end", default=None, help="Always on."),
    click.option("--keep-checkpoints-num", type=_COUNT, metavar="N", help="[default: all]"),
    click.option("--checkpoint-score-attr", metavar="[min-|max-]METRIC", help="Ranks checkpoints."),
    click.option("--resume/--no-resume", default=None, help="Always on; --reset starts over."),
    click.option("--upload-dir", metavar="s3://...", help="The store."),
    click.option("--local-dir", metavar="PATH", help="The store, if there is no --upload-dir."),
    click.option("--resources-per-trial", type=_JSON, help='Such as \'{"cpu": 4, "gpu": 1}\'.'),
    click.option("--scheduler", metavar="NAME", help="FIFO, ASHA, HyperBand, PBT, MedianStopping."),
    click.option("--scheduler-config", type=_JSON, help="The scheduler's arguments."),
    click.option("-v", "--log-info", "verbosity", count=True, help="RLlib's INFO log."),
    click.option("--log-debug", is_flag=True, help="RLlib's DEBUG log; also -vv."),
    click.option("--wandb-key", metavar="KEY", help="Better: `wandb login` or --wandb-key-file."),
    click.option("--wandb-run-name", metavar="NAME", help="[default: the grid's values]"),
    click.option("--ray-num-cpus", type=_COUNT, metavar="N", help="For all trials together."),
    click.option("--ray-num-gpus", type=_AMOUNT, metavar="N", help="For all trials together."),
    click.option("--ray-num-nodes", type=_COUNT, metavar="N", help="Multiplies CPUs and GPUs."),
    click.option("--ray-object-store-memory", type=_COUNT, metavar="BYTES", help="For each run."),
    click.option("--ray-ui/--no-ray-ui", help="Has no effect."),
    click.option("--local-mode/--no-local-mode", help="Has no effect."),
    click.option("--trace/--no-trace", help="Has no effect."),
    click.option("--check/--no-check", default=True, help="Build each config here first."),
    options.build_option,
    options.submit_options,
)


@click.group()
def rllib() -> None:
    """Run the files and flags of `rllib train` on today's RLlib.

    \b
    Example:
      cloudrl rllib file cartpole-ppo.yaml --seeds 3
    """


@rllib.command(**_RLLIB, keys=[*_SEEDS, "restore"])
@click.argument("source", metavar="FILE|URL")
@click.option("--only", multiple=True, metavar="NAME", help="Train this experiment; repeatable.")
@_training
def file(**flags: Any) -> int:
    """Train the experiments of a YAML file, or of a Python file with `config` and `stop`.

    \b
    Example:
      cloudrl rllib file cartpole-ppo.yaml --seeds 3
    """
    return launch(api.rllib.train, **flags)


@rllib.command(**_RLLIB, keys=[*_SEEDS, "restore"])
@click.option("--algo", "--run", "-a", "-r", required=True, metavar="NAME", help="Such as PPO.")
@_training
def run(**flags: Any) -> int:
    """Train an experiment that the flags describe.

    \b
    Example:
      cloudrl rllib run --algo PPO --env CartPole-v1 --stop '{"episode_reward_mean": 150}'
    """
    return launch(api.rllib.train, **flags)


@rllib.command(**_RLLIB, keys=_SEEDS)
@click.argument("checkpoint", metavar="PATH|NAME[:RUN]")
@click.option("--algo", "--run", "-a", "-r", metavar="NAME", help="[default: the checkpoint's]")
@_env
@click.option("--config", "-c", type=_JSON, help="Settings that beat the checkpoint's.")
@click.option("--episodes", type=_AMOUNT, default=0, metavar="N", help="[default: 10]")
@click.option("--steps", type=_AMOUNT, default=0, metavar="N", help="Ends the episode under way.")
@click.option("--name", metavar="NAME", help="[default: NAME-eval, or rllib-eval]")
@options.build_option
@options.submit_options
def evaluate(**flags: Any) -> int:
    """Play episodes with a checkpoint, or with the best of each run of an experiment.

    \b
    Example:
      cloudrl rllib evaluate cartpole-ppo --episodes 20
    """
    return launch(api.rllib.evaluate, **flags)
