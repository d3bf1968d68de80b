"""The AWS resources of a cloudrl stack, as Pulumi components.

docs/platforms/aws.md shows their use. `settings`, `account` and `policies` work on plain values
and do not import Pulumi.
"""
