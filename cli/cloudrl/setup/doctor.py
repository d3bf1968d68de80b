"""Checks this machine and the AWS account, and gives the fix for whatever is amiss."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cloudrl import aws
from cloudrl.aws.stack import find_stack
from cloudrl.errors import CloudrlError
from cloudrl.experiment.load import load_experiment
from cloudrl.experiment.project import Project
from cloudrl.experiment.spec import DOCKER, LOCAL, RAY, Experiment
from cloudrl.images import docker_cli
from cloudrl.images.build import ARCHITECTURES
from cloudrl.integrations.wandb.settings import with_wandb
from cloudrl.model.records import Settings
from cloudrl.queues.registry import find_queue
from cloudrl.queues.secrets import secret_values, wandb_key
from cloudrl.submit.image import ImageChoice

Verdict = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    message: str


def examine(project: Project, queue: str | None, stack: str | None) -> Iterator[Finding]:
    """Only what the queue needs can fail; the rest warns. With no queue set, all are checked."""
    flags = {"command": ["true"], "queue": queue, "stack": stack}
    experiment = load_experiment(project, project.file, flags)
    if experiment.queue == RAY:  # which needs neither Docker nor a stack, nor a login here
        yield _finding(f"queue {RAY}", partial(_ray, experiment, project), needed=True)
        return
    on_batch = experiment.queue not in (LOCAL, DOCKER)

    for name, check in (("Docker", _engine), ("buildx", _buildx), ("emulation", _emulation)):
        finding = _finding(name, check, needed=name == "Docker" and experiment.queue == DOCKER)
        yield finding
        if finding.verdict != "ok":
            break
    yield _finding("W&B login", partial(_wandb, experiment, project), needed=False)

    queues: list[str] = []

    def stack_() -> str:
        found = find_stack(experiment.stack)
        if found is None:
            raise CloudrlError("There is none in this region. Run `cloudrl infra up`.")
        queues.extend(found[1].queues)
        return f"{found[0]}, with the bucket {found[1].bucket}"

    yield (credentials := _finding("AWS credentials", _credentials, needed=on_batch))
    if credentials.verdict == "ok":
        yield _finding("stack", stack_, needed=on_batch and not experiment.store)
    chosen = bool(queue) or experiment.queue != LOCAL
    for name in [experiment.queue] if chosen else queues:
        on_it = experiment.model_copy(update={"queue": name})
        yield _finding(f"queue {name}", partial(_queue, on_it, project), needed=chosen)


def _finding(name: str, check: Callable[[], str], needed: bool) -> Finding:
    with _collecting_warnings() as warnings:
        try:
            message = check()
        except CloudrlError as error:
            return Finding(name, "failed" if needed else "warning", str(error))
    return (
        Finding(name, "warning", " ".join(warnings)) if warnings else Finding(name, "ok", message)
    )


@contextlib.contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger = logging.getLogger("cloudrl")
    usual, logger.handlers = logger.handlers, [Collector()]
    try:
        yield messages
    finally:
        logger.handlers = usual


def _engine() -> str:
    docker_cli.require_engine()
    return "the engine answers"


def _buildx() -> str:
    docker_cli.require_buildx()
    return "installed"


def _emulation() -> str:
    builder = docker_cli.Builder.current()
    for architecture in ARCHITECTURES:
        builder.require(architecture)
    return f"builds for {' and '.join(ARCHITECTURES)}"


def _wandb(experiment: Experiment, project: Project) -> str:
    here = experiment.model_copy(update={"queue": LOCAL, "wandb_mode": "offline"})
    if not wandb_key(with_wandb(Settings(env=here.env), here, project.root, {"kind": LOCAL})):
        raise CloudrlError("There is none. If your script logs to W&B, run `wandb login`.")
    return "a key was found (and not tried)"


def _credentials() -> str:
    region = aws.client("ssm").meta.region_name
    with aws.attempting("identify you to AWS"):
        return f"{aws.client('sts').get_caller_identity()['Arn']}, in {region}"


def _ray(experiment: Experiment, project: Project) -> str:
    queue, _ = find_queue(experiment, project)
    queue.check(Settings(**experiment.resources.amounts), count=1)
    return (
        f"{queue.description['address']} answers, and a run fits. "
        "Its nodes check the store and their secrets when you submit."
    )


def _queue(experiment: Experiment, project: Project) -> str:
    queue, _ = find_queue(experiment, project)
    asked = Settings(
        image=experiment.image,
        pack=experiment.pack,
        secrets=experiment.secrets,
        **experiment.resources.amounts,
    )
    settings = queue.resolve(with_wandb(asked, experiment, project.root, queue.description))
    secret_values(settings)
    queue.check(settings, count=10**6)  # enough to fill any pack
    if experiment.queue == LOCAL:
        return "a run fits"
    image = ImageChoice(project, queue.description, settings, experiment.image, False).pinned()
    return f"ready, with the image {image}"
