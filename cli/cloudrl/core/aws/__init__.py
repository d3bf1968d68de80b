"""Makes boto3 clients for a region, and puts their failures into plain words."""

from cloudrl.core.aws.clients import AwsError, AwsNotSetUp, attempting, client, no_stack

__all__ = ["AwsError", "AwsNotSetUp", "attempting", "client", "no_stack"]
