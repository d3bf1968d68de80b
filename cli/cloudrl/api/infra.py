"""The stack on AWS. `output` gets Pulumi's lines, and `confirm` a question that it may refuse.

`config` is a YAML file of settings, by default those of the last `up`. `changes` sets some of them,
as in {"queues.gpu.maxVcpus": 64}.
"""

import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloudrl.api.guard import PathLike, guarded
from cloudrl.errors import Refused

if TYPE_CHECKING:
    from cloudrl.aws.deploy.deployment import Deployment
    from cloudrl.aws.deploy.engine import Engine

Output = Callable[[str], object]
Confirm = Callable[[str], bool]


@guarded
def up(
    *,
    stack: str | None = None,
    region: str | None = None,
    config: PathLike | None = None,
    changes: Mapping[str, Any] | None = None,
    preview_only: bool = False,
    output: Output | None = None,
    confirm: Confirm | None = None,
) -> dict[str, Any]:
    """Makes the stack, or brings it up to date. Returns its outputs."""
    deployment = _deployment(stack, region)
    settings = deployment.config(Path(config) if config else None, changes or {})
    _, account = deployment.check(settings)
    engine = _engine(deployment, output, create=True)
    name = deployment.names.stack
    if engine.is_up and not (deployment.saved or config):
        raise Refused(
            f"The stack '{name}' was made on another machine, and the defaults would undo its "
            "settings. Give them with --config."
        )
    if account.is_up and not (engine.is_up or deployment.saved):
        raise Refused(
            f"The stack '{name}' exists, but its state is not here. Change it from where it was "
            "made, set PULUMI_BACKEND_URL to its backend, or pick another --stack."
        )
    engine.configure(settings)
    if preview_only or confirm:
        engine.preview()
    if not preview_only and (confirm is None or confirm("Go ahead?")):
        deployment.save_config(settings)
        engine.up()
    return engine.outputs()


@guarded
def destroy(
    *,
    stack: str | None = None,
    region: str | None = None,
    output: Output | None = None,
    confirm: Confirm | None = None,
) -> None:
    """Removes the stack. Results and images stay, unless it has deleteDataOnDestroy."""
    deployment = _deployment(stack, region)
    engine = _engine(deployment, output)
    warning = f"This ends the jobs of the stack '{deployment.names.stack}'"
    if confirm and engine.outputs().get("deletes_data_on_destroy"):
        warning += ", and DELETES its results and images"
    if confirm is None or confirm(f"{warning}. Go ahead?"):
        engine.destroy()


@guarded
def outputs(*, stack: str | None = None, region: str | None = None) -> dict[str, Any]:
    """Returns the stack's bucket, repository, queues and policy."""
    return _engine(_deployment(stack, region), None).outputs()


@guarded
def export(
    folder: PathLike,
    *,
    stack: str | None = None,
    region: str | None = None,
    config: PathLike | None = None,
    changes: Mapping[str, Any] | None = None,
) -> Path:
    """Writes the same resources as JSON for Terraform or OpenTofu. Returns the file."""
    deployment = _deployment(stack, region, needs_cli=False)
    from cloudrl.aws.deploy.export import export

    settings = deployment.config(Path(config) if config else None, changes or {})
    return export(*deployment.check(settings), Path(folder))


def _deployment(stack: str | None, region: str | None, needs_cli: bool = True) -> "Deployment":
    if not all(map(importlib.util.find_spec, ("pulumi", "pulumi_aws"))):
        raise Refused("This needs cloudrl's `infra` extra. Run `pip install pulumi pulumi-aws`.")
    from cloudrl.aws.deploy.deployment import Deployment
    from cloudrl.aws.deploy.engine import require_pulumi

    if needs_cli:
        require_pulumi()
    return Deployment.find(stack, region)


def _engine(deployment: "Deployment", output: Output | None, create: bool = False) -> "Engine":
    from cloudrl.aws.deploy.engine import Engine

    return Engine(deployment, output, create=create)
