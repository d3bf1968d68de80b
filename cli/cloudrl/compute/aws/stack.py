"""What a stack publishes in its SSM parameter, /cloudrl/<stack>/config."""

import os
import re
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from cloudrl.core import aws
from cloudrl.core.errors import Refused, did_you_mean

if TYPE_CHECKING:
    from mypy_boto3_ssm import SSMClient

VERSION = 1


class StackQueue(BaseModel):
    job_queue: str
    job_definition: str
    architecture: str | None = None


class StackConfig(BaseModel):
    version: int
    bucket: str
    repository: str | None = None
    image_is_bare: bool = False  # the base definitions' image has Python and nothing more
    prefix: str = "cloudrl"  # of the job definitions that its researchers may register
    max_cost: float | None = None  # USD, for any one submission
    queues: dict[str, StackQueue]

    @property
    def store(self) -> str:
        return f"s3://{self.bucket}"


def find_stack(name: str | None, region: aws.RegionChoice) -> tuple[str, StackConfig] | None:
    """Finds the named stack, or else the region's only one. None if the region has none."""
    name = name or os.environ.get("CLOUDRL_STACK")
    ssm: SSMClient = aws.client("ssm", region.name)
    if name and (config := _read(ssm, name)):
        return name, config
    stacks = _published(ssm)
    listed = ", ".join(stacks) or "none"
    if name:
        raise Refused(
            f"There is no stack '{name}' in {region.name} (found: {listed})."
            + (did_you_mean(name, stacks) or " Check the name and the region.")
        )
    if len(stacks) > 1:
        raise Refused(
            f"There are several stacks: {listed}. Pick one with --stack or CLOUDRL_STACK."
        )
    config = _read(ssm, stacks[0]) if stacks else None
    return (stacks[0], config) if config else None


def read_stack(name: str, region: str) -> StackConfig | None:
    """Reads the stack that a stored plan names. None if it is gone."""
    return _read(aws.client("ssm", region), name)


def _published(ssm: "SSMClient") -> list[str]:
    # Not GetParametersByPath: the right to call that would open every stack's secrets.
    with aws.attempting("look for a stack"):
        pages = ssm.get_paginator("describe_parameters").paginate(
            ParameterFilters=[{"Key": "Name", "Option": "BeginsWith", "Values": ["/cloudrl/"]}],
            PaginationConfig={"PageSize": 50},
        )
        names = [parameter["Name"] for page in pages for parameter in page["Parameters"]]
    matches = (re.fullmatch(r"/cloudrl/([^/]+)/config", name) for name in names)
    return sorted(match[1] for match in matches if match)


def _read(ssm: "SSMClient", name: str) -> StackConfig | None:
    text = None
    with aws.attempting(f"read the stack '{name}'", ("ParameterNotFound", "ValidationException")):
        text = ssm.get_parameter(Name=f"/cloudrl/{name}/config")["Parameter"]["Value"]
    if text is None:
        return None
    try:
        config = StackConfig.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refused(
            f"The parameter /cloudrl/{name}/config cannot be read "
            f"({'.'.join(map(str, problem['loc'])) or 'JSON'}: {problem['msg']}). Publish it again."
        ) from None
    if config.version > VERSION:
        raise Refused(f"The stack '{name}' was made by a newer cloudrl. Upgrade cloudrl.")
    return config
