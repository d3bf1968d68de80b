"""The JSON records of the store. Readers ignore keys that they do not know."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, Union

State = Literal[
    "pending", "running", "succeeded", "failed", "timed_out", "cancelled", "interrupted", "pruned"
]
# What a key's name says of an attempt.
Mark = Union[State, Literal["retrying"]]
END_MARKS: tuple[Mark, ...] = (
    "succeeded",
    "failed",
    "retrying",
    "timed_out",
    "cancelled",
    "interrupted",
    "pruned",
)
FINISHED: tuple[State, ...] = ("succeeded", "pruned")  # nothing starts such a run again

Record = TypeVar("Record")
LAST_LINES = 15
RUN_ID = "WANDB_RUN_ID"
CHECKPOINT_PATH = "checkpoint-path"  # a parameter that says which of its parent's a run took
_ENCODER = json.JSONEncoder(default=vars, separators=(",", ":"), allow_nan=False)
_SORTING_ENCODER = json.JSONEncoder(sort_keys=True)
_BLANKS: dict[type, dict[str, None]] = {}


@dataclass(frozen=True)
class Parent:
    """The run whose checkpoint another starts from, as it stood then."""

    experiment: str  # of the same project; `NAME@N` if it was taken from an archive
    id: str
    generation: int
    attempts: int
    store: str | None = None  # if that is not the child's own
    checkpoint: str | None = None  # in a study, what chose it: best, latest, all or a glob
    step: int | None = None  # at which it was saved, if that is known

    @property
    def version(self) -> tuple[int, int]:
        return self.generation, self.attempts

    def origin(self, path: str) -> str:
        """Names one of its checkpoints, as an evaluation's id hashes it."""
        name = self.experiment.partition("@")[0]
        return f"{name}/{run_key(self.id, self.generation)}/{self.attempts}/{path}"


def run_key(id_: str, generation: int) -> str:
    return f"{id_}-{generation}" if generation else id_


@dataclass(frozen=True)
class Run:
    """One command with one set of parameters and one seed."""

    id: str
    seed: int | None
    params: dict[str, Any]
    # An argument that holds {output} is the list of the text around it. Filling it in later
    # by search and replace would also change parameters that happen to contain that word.
    command: list[str | list[str]]
    generation: int = 0  # how often it was reset
    after: int = 0  # attempts made before this submission
    checkpoint: list[str] | None = None  # to start from: its path, and an archive or s3:// URL
    companions: list[list[str]] = field(default_factory=list)  # its other files, given likewise
    variant: str | None = None  # its name, which is no part of the id
    base_params: dict[str, Any] | None = None  # what `params` were before overrides, if any fit
    template: list[str] | None = None  # its variant's own command, before substitution
    env: dict[str, str] = field(default_factory=dict)  # its variant's own variables
    role: str | None = None  # in a search: "tuning", or "confirming" on a fresh seed
    trial: int | None = None
    pruning: dict[str, Any] | None = None
    files: dict[str, str] = field(default_factory=dict)  # to write into its folder, by name
    parent: dict[str, Any] | None = None  # a Parent, if its checkpoint is another run's
    placement: dict[str, Any] = field(default_factory=dict)  # the `Placement` of its own, if any
    depends: list[str] | None = None  # globs of the files that it depends on, if the user said
    pick: dict[str, Any] | None = None  # the "experiment" of a search, and the "params" it picked
    retired: bool = False  # its study no longer asks for it
    withheld: list[str] | None = None  # in a study, the `params` that its script does not get

    @property
    def key(self) -> str:
        """The run's name in the store. A reset takes a new one, and so archives the old files."""
        return run_key(self.id, self.generation) if self.generation else self.id

    @property
    def labels(self) -> dict[str, Any]:
        """The fields that a later submission may change without repeating the run."""
        names = ("variant", "base_params", "depends", "pick", "retired")
        return {name: getattr(self, name) for name in names}

    @property
    def configuration(self) -> str:
        """A text that is equal for runs that differ only in their seed."""
        return _SORTING_ENCODER.encode([self.variant, self.params])

    @property
    def checkpoint_files(self) -> list[list[str]]:
        """The path and source of each file of the checkpoint that the run starts from."""
        return [self.checkpoint, *self.companions] if self.checkpoint else []

    def argv(self, output: str = "{output}") -> list[str]:
        return [word if isinstance(word, str) else output.join(word) for word in self.command]


@dataclass(frozen=True)
class Settings:
    """The settings that the runs of one submission share. Times are in seconds, sizes in MiB."""

    code: str | None = None  # an archive
    inputs: dict[str, str] = field(default_factory=dict)  # name -> an archive or s3:// URL
    image: str | None = None
    commit: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)  # names, never values
    stop: list[dict[str, Any]] = field(default_factory=list)
    cpus: float | None = None
    memory: int | None = None
    gpus: float | None = None
    shared_memory: int | None = None
    gpu_memory: int | None = None  # the least
    virtual_display: bool = False
    timeout: float | None = None
    retries: int = 0
    grace: float = 10
    sync_every: float = 60
    command: list[str] = field(default_factory=list)  # before substitution
    sources: dict[str, str] = field(default_factory=dict)  # of the inputs, as the user named them
    restore: str | None = None  # likewise
    checkpoints: dict[str, Any] | None = None
    pack: int | None = None  # runs in a job
    axes: list[str] = field(default_factory=list)  # the parameters that the grid varies
    wandb: dict[str, str] = field(default_factory=dict)  # its variables
    wandb_key_file: str | None = None
    experiment_files: list[str] = field(default_factory=list)  # in the snapshot, but no code
    typed_secrets: list[str] = field(default_factory=list)  # the variables of its references
    withheld: list[str] = field(default_factory=list)  # the first files left out as secrets
    found_secrets: list[str] = field(default_factory=list)  # those that nobody asked for
    repository: str | None = None  # an archive of the `.git` that a run gets
    folders: list[str] = field(default_factory=list)  # the empty ones of the code and inputs
    root: str | None = None  # where the project was when it was submitted
    max_cost: float | None = None  # USD; it binds whoever resumes too
    late_sync_every: float | None = None  # takes the place of `sync_every` in a long run
    metrics_file: list[str] = field(default_factory=list)  # globs
    metrics_pattern: list[str] = field(default_factory=list)
    file: str | None = None  # the experiment file; empty if there was none, and None if unknown
    flag_style: str | None = None
    seed_flag: str | None = None
    is_search: bool = False
    rounds: dict[str, list[int]] | None = None  # the seeds and looks of `max_seeds`
    scoring: dict[str, Any] = field(default_factory=dict)  # what a search or rounds judge by
    mounts: dict[str, str] = field(default_factory=dict)  # name -> a whole path where runs are
    named_output: bool = False  # {output} has a name of the run's own
    uncommitted: list[str] | None = None  # the first files that differ from `commit`, if known
    # Each metric and mode that the user stated for the checkpoints, or for a parent's runs.
    objectives: list[list[Any]] = field(default_factory=list)
    placement: dict[str, Any] = field(default_factory=dict)  # as in its runs
    stamps: dict[str, str] | None = None  # fingerprints of what runs read in place, by its name
    stage: str | None = None  # of a study
    continues: bool | None = None  # the runs' curves go on from their parents'; None if unsaid
    fallback: dict[str, Any] | None = None
    notify: dict[str, Any] | None = None
    resume_args: dict[str, list[str]] = field(default_factory=dict)  # by variant; "" for any other
    nodes: int | None = None  # each gets the CPUs, memory and GPUs
    launcher: str = "none"  # in an older plan, only the runs' commands show it
    processes: int | None = None  # that it starts on each node, if not one for each GPU

    @property
    def node_count(self) -> int:
        return self.nodes or 1

    @property
    def is_packed(self) -> bool:
        """Whether a job holds several runs."""
        return (self.pack or 1) > 1


@dataclass(frozen=True)
class Plan:
    """Runs that are handed to a queue together. It is written first, and never changed."""

    id: str
    created: float
    queue: dict[str, Any]  # "kind" and "name", then what that kind needs to find its jobs
    host: str
    lock: str | None  # on that host; None if it is in the store, beside the plan
    settings: Settings
    runs: list[Run]
    jobs: list[list[int]]  # the runs that each job holds, as indexes into `runs`
    hourly: list[float] | None = None  # USD for a job, on the cheapest and the dearest host
    owner: str | None = None  # who submitted it
    request: str | None = None  # the id of the request that it serves

    @property
    def start_order(self) -> list[int]:
        """The indexes of the runs, in the order in which they should start."""
        return [index for job in self.jobs for index in job]

    @classmethod
    def decode(cls, data: dict[str, Any], like: Settings | None = None) -> Plan:
        """Shares the settings `like` if its own are the same, as those of many plans are."""
        if not {"kind", "name"} <= data["queue"].keys():
            raise ValueError("it names no queue")
        is_same = like and vars(like) == data["settings"]
        settings = like if is_same else decode(Settings, data["settings"])
        runs = [decode(Run, run) for run in data["runs"]]
        return decode(cls, {**data, "settings": settings, "runs": runs})


@dataclass(frozen=True)
class Claim:
    """The job that executes an attempt."""

    submission: str
    job: str
    job_try: int
    host: str
    started: float


@dataclass(frozen=True)
class AttemptReport:
    """The progress of an attempt, or its outcome."""

    state: State
    seconds: float = 0
    step: int | None = None
    metrics: dict[str, float | str] = field(default_factory=dict)  # the last value of each
    exit_code: int | None = None
    reason: str | None = None
    last_lines: list[str] = field(default_factory=list)
    exception: str | None = None  # the uncaught one that ended it: its name and first line
    retrying: bool = False  # it failed, and the same job goes on to another attempt
    checkpoints: list[dict[str, Any]] = field(default_factory=list)  # the best first
    outputs: int | None = None  # how many files it left
    warnings: list[str] = field(default_factory=list)
    secondary: list[str] = field(default_factory=list)  # metrics that no primary format logged
    stepless: list[str] | None = None  # metrics whose steps are row numbers; None if not recorded
    software: str | None = None  # the digest of its record, so that like ones are read once
    usage: dict[str, float] = field(default_factory=dict)  # as in `RunStatus`
    steps_per_second: float | None = None  # in this attempt, while it runs
    full_disk: bool = False  # it failed while its disk had no room
    # The project's files that this attempt or an earlier one read; None if that is not known.
    # A name that ends in a slash is a folder that it listed.
    reads: list[str] | None = None

    def __post_init__(self) -> None:
        """Rejects a damaged report where it is read."""
        for number in (self.seconds, *self.metrics.values(), *self.usage.values()):
            float(number)
        if self.state not in (*END_MARKS, "pending", "running"):
            raise ValueError("it has no state")

    @property
    def mark(self) -> Mark:
        return "retrying" if self.retrying else self.state


@dataclass(frozen=True)
class JobState:
    """What a queue reports of a job. It decides a run's state where the runner left no report."""

    state: State  # pending or running while the job lives
    reason: str | None = None
    exit_code: int | None = None
    log: dict[str, str] | None = None  # where the queue keeps the job's own output
    since: float | None = None  # when it began to wait
    is_blocked: bool = False  # it waits, and no amount of waiting will start it

    @property
    def alive(self) -> bool:
        return self.state in ("pending", "running")


def encode(record: Any) -> bytes:
    return _ENCODER.encode(record).encode()


def decode(kind: type[Record], data: dict[str, Any]) -> Record:
    known = _blank(kind)
    # Under our own names: those that JSON gave are copies, and slow to look up.
    if len(data) == len(known) == len(fields := {**known, **data}):
        return _made(kind, fields)
    return kind(**{key: value for key, value in data.items() if key in known})


def changed(record: Record, **fields: Any) -> Record:
    """A faster `dataclasses.replace` for loops over every run, if a record holds only fields."""
    kind, merged = type(record), {**vars(record), **fields}
    return _made(kind, merged) if len(merged) == len(_blank(kind)) else kind(**merged)


def _blank(kind: Any) -> dict[str, None]:
    if kind not in _BLANKS:
        _BLANKS[kind] = dict.fromkeys(entry.name for entry in dataclasses.fields(kind))
    return _BLANKS[kind]


def _made(kind: type[Record], fields: dict[str, Any]) -> Record:
    """Fills a record at once, where a frozen dataclass would make a call for each field."""
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", fields)
    if check := getattr(record, "__post_init__", None):
        check()
    return record


def json_number(value: float) -> float | str:
    """Spells NaN and infinity, which JSON lacks, as `float()` reads them back."""
    return value if math.isfinite(value) else str(value)
