"""Recorded resources, spelled as Terraform's AWS provider spells them."""

import re
from typing import Any

from cloudrl_infra.account import Account
from cloudrl_infra.export.recording import REFERENCE, Resource, record
from cloudrl_infra.program import declare
from cloudrl_infra.settings import Settings

_IRREGULAR_TYPES = {"aws_iam_open_id_connect_provider": "aws_iam_openid_connect_provider"}
# Pulumi puts the names of these lists in the plural.
_SINGULAR = {
    "client_id_lists",
    "compute_environment_orders",
    "cost_filters",
    "ec2_configurations",
    "instance_types",
    "job_state_time_limit_actions",
    "notifications",
    "rules",
}


def terraform_json(settings: Settings, account: Account) -> dict[str, Any]:
    """Builds the content of a main.tf.json."""
    recording = record(lambda: declare(settings, account))
    resources: dict[str, dict[str, Any]] = {}
    for resource in recording.resources:
        resources.setdefault(_type(resource.type), {})[resource.name] = _block(resource)
    imports = [
        {"to": _address(each.type, each.name), "id": each.import_id}
        for each in recording.resources
        if each.import_id
    ]
    return {
        "terraform": {
            "required_version": ">= 1.5",
            "required_providers": {"aws": {"source": "hashicorp/aws", "version": "~> 6.40"}},
        },
        "provider": {
            "aws": {"region": account.names.region, "allowed_account_ids": [account.names.account]}
        },
        **({"import": imports} if imports else {}),
        "resource": resources,
        "output": {name: {"value": _value(value)} for name, value in recording.outputs.items()},
    }


def _block(resource: Resource) -> dict[str, Any]:
    block: dict[str, Any] = _value(resource.inputs)
    lifecycle: dict[str, Any] = {}
    if resource.ignore_changes and not resource.import_id:  # Terraform imports what differs too
        # A nested block is a list of one in Terraform.
        lifecycle["ignore_changes"] = [
            "[0].".join(map(_key, path.split("."))) for path in resource.ignore_changes
        ]
    if "name_prefix" in block:
        lifecycle["create_before_destroy"] = True  # as Pulumi does
    if lifecycle:
        block["lifecycle"] = lifecycle
    if resource.depends_on:
        block["depends_on"] = [_address(*other) for other in resource.depends_on]
    return block


def _value(value: Any, keys_are_data: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key if keys_are_data else _key(key): _value(item, keys_are_data=key == "tags")
            for key, item in sorted(value.items())
        }
    if isinstance(value, list):
        return [_value(item) for item in value]
    if isinstance(value, str):
        literal = value.replace("${", "$${").replace("%{", "%%{")
        return REFERENCE.sub(lambda ref: f"${{{_address(ref[1], ref[2])}.{_key(ref[3])}}}", literal)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _address(token: str, name: str) -> str:
    return f"{_type(token)}.{name}"


def _type(token: str) -> str:
    """`aws:s3/bucket:Bucket` is `aws_s3_bucket`, but EC2's types leave their service out."""
    _, module, kind = token.split(":")
    service = module.partition("/")[0]
    name = f"aws_{_snake(kind)}" if service == "ec2" else f"aws_{service}_{_snake(kind)}"
    return _IRREGULAR_TYPES.get(name, name)


def _key(name: str) -> str:
    key = _snake(name)
    return key.removesuffix("s") if key in _SINGULAR else key


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
