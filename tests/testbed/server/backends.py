"""The parts of moto that jobs and their definitions lean on. Callers hold the lock."""

import time

from moto.batch.models import batch_backends
from moto.logs.models import logs_backends
from moto.ssm.models import ssm_backends

from tests.testbed.environment import ACCOUNT, REGION


def batch():
    return batch_backends[ACCOUNT][REGION]


def logs():
    return logs_backends[ACCOUNT][REGION]


def ssm():
    return ssm_backends[ACCOUNT][REGION]


def batch_arn(resource):
    return f"arn:aws:batch:{REGION}:{ACCOUNT}:{resource}"


def now():
    """The time as AWS gives it, in milliseconds."""
    return int(time.time() * 1000)
