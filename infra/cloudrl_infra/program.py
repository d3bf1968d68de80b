"""The Pulumi program: stack config in, one Lab out."""

import json
from typing import Any

import boto3
import pulumi
from botocore.exceptions import BotoCoreError, ClientError
from pulumi.runtime.config import get_config_env

from cloudrl_infra.account import Account, look_up
from cloudrl_infra.lab import Lab
from cloudrl_infra.settings import Settings, SettingsError

# The look-ups use boto3, which would not see these and so might read another account.
_PROVIDER_ONLY = ("accessKey", "assumeRole", "assumeRoles", "assumeRoleWithWebIdentity")


def main() -> None:
    try:
        settings = Settings.parse(_stack_config())
        declare(settings, read_account(pulumi.get_stack(), settings))
    except SettingsError as error:
        raise pulumi.RunError(str(error)) from None


def declare(settings: Settings, account: Account) -> dict[str, Any]:
    """Declares the stack's resources, and returns its outputs."""
    outputs = Lab("cloudrl", settings, account).outputs
    for name, value in outputs.items():
        pulumi.export(name, value)
    return outputs


def _stack_config() -> dict[str, Any]:
    """Reads every key, not only the known ones, so that a misspelt one is refused."""
    given = {}
    for full_key, text in get_config_env().items():
        namespace, _, key = full_key.partition(":")
        if namespace == pulumi.get_project():
            try:
                given[key] = json.loads(text) if text.startswith(("[", "{")) else text
            except ValueError as error:
                raise SettingsError(
                    f"Stack config {key} is not JSON ({error}). "
                    f"Set one item at a time: pulumi config set --path '{key}[0]' VALUE"
                ) from None
    return given


def read_account(stack: str, settings: Settings) -> Account:
    """Reads the account, with the region and profile that Pulumi's default AWS provider has."""
    provider = pulumi.Config("aws")
    for key in _PROVIDER_ONLY:
        if provider.get(key):
            raise SettingsError(
                f"aws:{key} is not supported. Put it in a profile, and set aws:profile."
            )
    try:
        session = boto3.Session(
            region_name=provider.get("region"), profile_name=provider.get("profile")
        )
        if not session.region_name:
            raise SettingsError("No region is set. Run `pulumi config set aws:region us-east-1`.")
        return look_up(stack, settings, session)
    except (BotoCoreError, ClientError) as error:
        raise SettingsError(
            f"Could not read the AWS account: {error}. Check your credentials and their rights."
        ) from error
