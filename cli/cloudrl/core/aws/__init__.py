"""Chooses a region, makes boto3 clients for it, and puts their failures into plain words."""

from cloudrl.core.aws.clients import AwsError, AwsNotSetUp, attempting, client
from cloudrl.core.aws.region import RegionChoice

__all__ = ["AwsError", "AwsNotSetUp", "RegionChoice", "attempting", "client"]
