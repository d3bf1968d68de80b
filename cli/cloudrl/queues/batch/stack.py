"""What a stack publishes in its SSM parameter, /cloudrl/<stack>/config."""

import os
import re
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from cloudrl.errors import Refused, did_you_mean
from cloudrl.store import aws

if TYPE_CHECKING:
    from mypy_boto3_ssm import SSMClient

VERSION = 1


class StackQueue(BaseModel):
    job_queue: str
    job_definition: str


class StackConfig(BaseModel):
    version: int
    bucket: str
    queues: dict[str, StackQueue]

    @property
    def store(self) -> str:
        return f"s3://{self.bucket}"


def find_stack(name: str | None) -> tuple[str, StackConfig] | None:
    """The named stack, or else the region's only one. None if the region has none."""
    name = name or os.environ.get("CLOUDRL_STACK")
    ssm: SSMClient = aws.client("ssm")
    if name and re.fullmatch(r"[\w.-]+", name, re.ASCII):
        try:
            with aws.attempting(f"read the stack '{name}'"):
                parameter = ssm.get_parameter(Name=f"/cloudrl/{name}/config")["Parameter"]
            return name, _parse(name, parameter["Value"])
        except aws.AwsError as error:
            if error.code != "ParameterNotFound":
                raise

    stacks = _published(ssm)
    listed = ", ".join(sorted(stacks)) or "none"
    if name:
        raise Refused(
            f"There is no stack '{name}' in {ssm.meta.region_name} (found: {listed})."
            + (did_you_mean(name, stacks) or " Check the name and the region.")
        )
    if len(stacks) > 1:
        raise Refused(
            f"There are several stacks: {listed}. Pick one with --stack or CLOUDRL_STACK."
        )
    return next(((name, _parse(name, text)) for name, text in stacks.items()), None)


def _published(ssm: "SSMClient") -> dict[str, str]:
    with aws.attempting("look for a stack"):
        pages = ssm.get_paginator("get_parameters_by_path").paginate(
            Path="/cloudrl",
            Recursive=True,
            ParameterFilters=[{"Key": "Type", "Values": ["String"]}],
        )
        return {
            match[1]: parameter["Value"]
            for page in pages
            for parameter in page["Parameters"]
            if (match := re.fullmatch(r"/cloudrl/([^/]+)/config", parameter["Name"]))
        }


def _parse(name: str, text: str) -> StackConfig:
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
