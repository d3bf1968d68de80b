"""AWS: clients, finding a stack, and deploying one. Only `clients` ships to workers."""

from cloudrl.aws.clients import AwsError, AwsNotSetUp, attempting, client

__all__ = ["AwsError", "AwsNotSetUp", "attempting", "client"]
