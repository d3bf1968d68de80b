import importlib.util
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cloudrl.commands import options
from cloudrl.errors import Refused

if TYPE_CHECKING:
    from cloudrl.aws.deploy.deployment import Deployment
    from cloudrl.aws.deploy.engine import Engine

_which_stack = options.together(
    click.option("--stack", metavar="NAME", help="[default: CLOUDRL_STACK, or else dev]"),
    click.option("--region", metavar="REGION", help="[default: your AWS profile's]"),
    options.debug_option,
)
_settings = options.together(
    click.option(
        "--config",
        "file",
        type=click.Path(path_type=Path),
        help="A YAML file of settings.  [default: those of the last `up`]",
    ),
    click.option(
        "--set", "changes", multiple=True, metavar="KEY=VALUE", help="As in queues.gpu.maxVcpus=64."
    ),
)
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


@click.group()
def infra() -> None:
    """Make, change or remove the stack on AWS.

    \b
    Example:
      cloudrl infra up --region us-east-1
    """


@infra.command()
@_settings
@_yes
@options.json_option
@_which_stack
def up(yes: bool, as_json: bool, **asked: Any) -> None:
    """Make the stack, or bring it up to date.

    \b
    Example:
      cloudrl infra up --set maxVcpus=64
    """
    deployment, config, engine = _configured(**asked)
    if not yes and sys.stdin.isatty():
        engine.preview()
        click.confirm("Go ahead?", abort=True, err=True)
    deployment.save_config(config)
    engine.up()
    _print_outputs(engine, as_json)


@infra.command()
@_settings
@_which_stack
def preview(**asked: Any) -> None:
    """Show what `up` would change.

    \b
    Example:
      cloudrl infra preview --set queues.gpu.spillOver=true
    """
    *_, engine = _configured(**asked)
    engine.preview()


@infra.command()
@_yes
@_which_stack
def destroy(yes: bool, stack: str | None, region: str | None) -> None:
    """Remove the stack. Results and images stay, unless it has deleteDataOnDestroy.

    \b
    Example:
      cloudrl infra destroy --stack trial
    """
    deployment, engine = _existing(stack, region)
    if not yes:
        warning = f"This ends the jobs of the stack '{deployment.names.stack}'"
        if engine.outputs().get("deletes_data_on_destroy"):
            warning += ", and DELETES its results and images"
        if not sys.stdin.isatty():
            raise Refused(f"{warning}. Add --yes to go ahead.")
        click.confirm(f"{warning}. Go ahead?", abort=True, err=True)
    engine.destroy()


@infra.command()
@options.json_option
@_which_stack
def outputs(as_json: bool, stack: str | None, region: str | None) -> None:
    """Print the stack's bucket, repository, queues and policy.

    \b
    Example:
      cloudrl infra outputs --json
    """
    _, engine = _existing(stack, region)
    _print_outputs(engine, as_json)


@infra.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@_settings
@_which_stack
def export(folder: Path, **asked: Any) -> None:
    """Write the same resources as JSON for Terraform or OpenTofu.

    \b
    Example:
      cloudrl infra export terraform --config lab.yaml
    """
    _require_extra()
    from cloudrl.aws.deploy import export

    deployment, config = _asked_for(**asked)
    click.echo(export.export(*deployment.check(config), folder))


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("pulumi", "pulumi_aws"))):
        raise Refused("This needs cloudrl's `infra` extra. Run `pip install pulumi pulumi-aws`.")


def _asked_for(
    stack: str | None, region: str | None, file: Path | None, changes: tuple[str, ...]
) -> "tuple[Deployment, dict[str, Any]]":
    from cloudrl.aws.deploy.deployment import Deployment
    from cloudrl.experiment.assignments import assignments

    deployment = Deployment.find(stack, region)
    return deployment, deployment.config(file, assignments("--set", changes))


def _configured(**asked: Any) -> "tuple[Deployment, dict[str, Any], Engine]":
    _require_extra()
    from cloudrl.aws.deploy.engine import Engine, require_pulumi

    require_pulumi()
    deployment, config = _asked_for(**asked)
    _, account = deployment.check(config)
    engine = Engine(deployment, _show, create=True)
    stack = deployment.names.stack
    if engine.is_up and not (deployment.saved or asked["file"]):
        raise Refused(
            f"The stack '{stack}' was made on another machine, and the defaults would undo its "
            "settings. Give them with --config."
        )
    if account.is_up and not (engine.is_up or deployment.saved):
        raise Refused(
            f"The stack '{stack}' exists, but its state is not here. Change it from where it was "
            "made, set PULUMI_BACKEND_URL to its backend, or pick another --stack."
        )
    engine.configure(config)
    return deployment, config, engine


def _existing(stack: str | None, region: str | None) -> "tuple[Deployment, Engine]":
    _require_extra()
    from cloudrl.aws.deploy.deployment import Deployment
    from cloudrl.aws.deploy.engine import Engine, require_pulumi

    require_pulumi()
    deployment = Deployment.find(stack, region)
    return deployment, Engine(deployment, _show)


def _show(line: str) -> None:
    click.echo(line, err=True)


def _print_outputs(engine: "Engine", as_json: bool) -> None:
    values = engine.outputs()
    if as_json:
        click.echo(json.dumps(values, indent=2))
        return
    for name, value in values.items():
        click.echo(f"{name}: {', '.join(value) if isinstance(value, list) else value}")
