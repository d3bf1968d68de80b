"""The keys of cloudrl.yaml, which are also the flags and the Python API's keywords."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from cloudrl.experiment import parsing, types
from cloudrl.experiment.assignments import assignments, one_value, split_values
from cloudrl.experiment.keys import Heading, Key, Scope, Section
from cloudrl.experiment.types import Duration, Name, Size, Word
from cloudrl.model.stop_rule import StopRule

DEFAULT_QUEUE = "local"

_everyday = partial(Key, heading=Heading.EVERYDAY)
_training = partial(Key, heading=Heading.RUNS, scope=Scope.TRAINING)
_script = partial(Key, heading=Heading.RUNS, scope=Scope.SCRIPT)
_resource = partial(Key, heading=Heading.RESOURCES)
_environment = partial(Key, heading=Heading.ENVIRONMENT)
_place = partial(Key, scope=Scope.PLACE)
_wandb = partial(Key, heading=Heading.WANDB)


def _listed(flag: str, values: tuple[str, ...]) -> list[str]:
    return list(values)


class Resources(Section):
    """What each run gets."""

    cpus: Annotated[PositiveFloat | None, _resource("For each run.  [default: 1]", "N")] = None
    memory: Annotated[Size | None, _resource("For each run, such as 2GiB.", "SIZE")] = None
    gpus: Annotated[
        types.Gpus | None, _everyday("For each run; 0.25 puts four runs on a GPU.", "N")
    ] = None
    cpus_per_gpu: Annotated[PositiveFloat | None, _resource("In place of --cpus.", "N")] = None
    memory_per_gpu: Annotated[Size | None, _resource("In place of --memory.", "SIZE")] = None
    gpu_memory: Annotated[
        types.GpuMemory | None, _resource("The least that a GPU must have.", "SIZE")
    ] = None
    shared_memory: Annotated[
        Size | None, _resource("In containers.  [default: half the memory]", "SIZE", needs="images")
    ] = None

    @property
    def amounts(self) -> dict[str, Any]:
        """Gives them as `Settings` has them. An amount given outright beats one for each GPU."""
        gpus = self.gpus or 1
        per_gpu = {
            "cpus": self.cpus or (self.cpus_per_gpu and self.cpus_per_gpu * gpus),
            "memory": self.memory or (self.memory_per_gpu and int(self.memory_per_gpu * gpus)),
        }
        return self.model_dump(exclude={"cpus_per_gpu", "memory_per_gpu"}) | per_gpu


class BuildSettings(Section):
    """How the image is built."""

    file: Word | None = None
    args: dict[types.VariableName, types.Text] = {}
    secrets: types.Words = []
    network: Word | None = None
    registry_cache: bool = True


class CheckpointSettings(Section):
    """Which outputs are checkpoints, and how many of the best to keep."""

    glob: types.Glob
    keep: PositiveInt = 3
    metric: Word | None = None
    mode: Literal["max", "min"] = "max"


class Script(Section):
    """What runs the flat configs whose names have some prefix."""

    command: types.ScriptCommand
    launcher: types.Launcher | None = None


_ScriptEntry = Annotated[
    Script,
    BeforeValidator(lambda entry: entry if isinstance(entry, dict) else {"command": entry}),
    types.written_as("string", "array", "object"),
]


class Experiment(Section):
    """An experiment as it is asked for. A loaded one also has the keys of every queue."""

    command: Annotated[
        types.Command, _script("What a run executes.", "", flags=(), stored=True, identifies=True)
    ]
    seeds: Annotated[
        types.Seeds | None,
        _everyday("5 means 1 to 5. Also 3,7,11 or 10..19.", "N|A,B|A..B", scope=Scope.TRAINING),
    ] = None
    grid: Annotated[
        dict[types.ParameterName, types.Axis],
        _everyday(
            *("An axis of the grid.", "KEY=A,B"),
            scope=Scope.TRAINING,
            flags=("--set", "--search"),
            repeated=partial(assignments, parse=split_values),
        ),
    ] = {}
    params: Annotated[
        types.Params,
        _everyday(
            *("A fixed parameter.", "KEY=VALUE"),
            scope=Scope.TRAINING,
            flags=("--param",),
            repeated=partial(assignments, parse=one_value),
        ),
    ] = {}
    name: Annotated[
        Name | None,
        _everyday("The experiment's name.  [default: the script's]", "NAME", scope=Scope.TRAINING),
    ] = None
    queue: Annotated[Word, _everyday("local, docker, ray or a Batch queue.", "NAME")] = (
        DEFAULT_QUEUE
    )
    resources: Resources = Resources.model_construct()
    timeout: Annotated[
        Duration | None,
        _everyday("For each attempt.  [default: 16h if remote]", "TIME", stored=True),
    ] = None

    seed_start: Annotated[
        NonNegativeInt | None, _training("The first of a count of seeds.  [default: 1]", "N")
    ] = None
    seed_step: Annotated[
        PositiveInt | None, _training("The gap between them.  [default: 1]", "N")
    ] = None
    samples: Annotated[
        Annotated[int, Field(ge=1, le=parsing.MOST_RUNS)] | None,
        _training("Draws from axes like --set 'lr=loguniform(1e-5,1e-2)'.", "N"),
    ] = None
    stop: Annotated[
        types.Rules,
        _training("Such as 'episodic_return >= 475'.", "RULE", repeated=_listed, identifies=True),
    ] = []
    stop_window: Annotated[
        PositiveInt | None,
        _training("Points that a rule averages.  [default: 10]", "N", identifies=True),
    ] = None
    checkpoints: Annotated[
        CheckpointSettings | None,
        _training(
            *("Which outputs are checkpoints; the best 3 are kept.", "GLOB"),
            repeated=lambda _, globs: {"glob": globs[-1]},
            stored=True,
        ),
    ] = None
    restore: Annotated[
        Word | None, _training("A checkpoint to start from.", "PATH|[NAME:]RUN", stored=True)
    ] = None
    scripts: Annotated[
        dict[Word, _ScriptEntry], _script("What runs each kind of flat config.", "", flags=())
    ] = {}
    seed_flag: Annotated[
        types.SeedFlag, _script("The script's flag for the seed.", "NAME|none")
    ] = "seed"
    flag_style: Annotated[
        types.FlagStyle,
        _script("value, argparse, tyro, hydra, hf or equals.", "STYLE", identifies=True),
    ] = "value"
    launcher: Annotated[types.Launcher, _script("accelerate, torchrun or none.", "NAME")] = "none"
    accelerate_config: Annotated[Word | None, _script("For accelerate.", "FILE", is_path=True)] = (
        None
    )
    processes: Annotated[
        PositiveInt | None, _script("That the launcher starts.  [default: one a GPU]", "N")
    ] = None

    parallel: Annotated[
        PositiveInt | None, _resource("Runs at a time.  [default: what fits]", "N")
    ] = None
    pack: Annotated[
        Annotated[int, Field(ge=1, le=1000)] | None,
        _resource("Runs side by side in one Batch job.", "N", stored=True, needs="packs"),
    ] = None
    retries: Annotated[
        int, Field(ge=0, le=100), _resource("Tries more after the command fails.", "N", stored=True)
    ] = 0
    grace: Annotated[Duration, _resource("Between SIGTERM and SIGKILL.", "TIME", stored=True)] = 10
    fail_fast: Annotated[bool, _resource("Cancel the other runs when one fails.", None)] = False
    max_cost: Annotated[
        Annotated[float, Field(ge=0)] | None,
        _resource("Refuse if the estimate with every timeout and retry used is higher.", "USD"),
    ] = None

    env: Annotated[
        dict[types.VariableName, types.Text],
        _environment(
            "A variable for the runs.", "NAME=VALUE", repeated=assignments, identifies=True
        ),
    ] = {}
    secrets: Annotated[
        types.VariableNames,
        _environment(
            "A variable of yours.", "NAME", flags=("--secret",), repeated=_listed, stored=True
        ),
    ] = []
    inputs: Annotated[
        types.Inputs,
        _environment(
            "Appears as ./NAME.",
            "NAME=PATH",
            flags=("--input",),
            repeated=assignments,
            identifies=True,
        ),
    ] = {}
    image: Annotated[
        Word | None,
        _environment("[default: the project's own]", "IMAGE", stored=True, needs="images"),
    ] = None
    build: BuildSettings = BuildSettings.model_construct()
    virtual_display: Annotated[bool, _environment("An Xvfb for each run.", None, stored=True)] = (
        False
    )
    code: Annotated[bool, _environment("Whether runs get a snapshot of the project.", None)] = True

    project: Annotated[Name, _place("[default: the root folder's first name]", "NAME")]
    store: Annotated[
        Word | None, _place("The store.  [CLOUDRL_STORE]", "PATH|s3://...", is_path=True)
    ] = None
    stack: Annotated[Word | None, _place("Which stack, of several.  [CLOUDRL_STACK]", "NAME")] = (
        None
    )
    sync_every: Annotated[Duration, Key("Between uploads to S3.", "TIME", stored=True)] = 60

    wandb_project: Annotated[
        types.WandbProject | None, _wandb("For a script that logs to W&B.", "NAME")
    ] = None
    wandb_entity: Annotated[Word | None, _wandb("The W&B team.", "NAME")] = None
    wandb_tags: Annotated[types.Tags, _wandb("Beside the git commit.", "A,B")] = []
    wandb_mode: Annotated[
        Literal["online", "offline", "disabled", "shared"] | None,
        _wandb("online, offline or disabled.", "MODE"),
    ] = None
    wandb_key_file: Annotated[
        Word | None, _wandb("[default: your W&B login]", "FILE", is_path=True)
    ] = None
    wandb_fixed_id: Annotated[
        bool, _wandb("Turn off if the script calls wandb.init twice.", None)
    ] = True

    @property
    def stop_rules(self) -> list[StopRule]:
        return [parsing.stop_rule(text, self.stop_window) for text in self.stop]
