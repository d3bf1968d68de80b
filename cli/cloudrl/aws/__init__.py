"""AWS: clients, finding a stack, and deploying one. `clients` and `region` ship to workers."""

from cloudrl.aws.clients import AwsError, AwsNotSetUp, attempting, client, no_stack

__all__ = ["AwsError", "AwsNotSetUp", "attempting", "client", "no_stack"]
