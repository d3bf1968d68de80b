"""Recognises an account on AWS's free plan, which launches only free-tier instance types."""

import logging

from cloudrl.core import aws

log = logging.getLogger(__name__)

UPGRADE = "Upgrade the account to the paid plan, in the Billing console."


def is_on_free_plan(region: str | None) -> bool:
    """Tells whether the account is on the free plan. It is False if the plan cannot be read."""
    client = aws.client("freetier", region)
    if not hasattr(client, "get_account_plan_state"):  # in an older botocore
        return False
    try:
        with aws.attempting("read the account's plan"):
            return bool(client.get_account_plan_state()["accountPlanType"] == "FREE")
    except (aws.AwsError, aws.AwsNotSetUp) as error:
        log.debug("%s", error)
        return False
