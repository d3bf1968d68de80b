import os
import sys
from pathlib import Path

import boto3
import pytest

from tests.testbed.environment import isolate

pytest.register_assert_rewrite("tests.compute.queues.contract")

pytest_plugins = [
    "pytester",
    "tests.testbed.fixtures",
    "tests.testbed.iac.fixtures",
    "tests.testbed.images.fixtures",
    "tests.testbed.skips",
    "tests.testbed.slurm_cluster",
    "tests.cli",
]

# Workers take a file at a time. One of these, started last, would leave the others idle.
LONGEST_FIRST = [
    "infra/test_deploying.py",
    "infra/test_command.py",
    "compute/images/test_dockerfiles.py",
    "test_install.py",
    "compute/queues/batch/test_chaos.py",
    "integrations/test_rllib_training.py",
    "compute/queues/ray/test_cluster.py",
    "compute/queues/slurm/test_jobs.py",
    "compute/queues/slurm/test_requeues.py",
    "compute/queues/batch/test_jobs.py",
    "control/policies/test_tune.py",
]


def pytest_configure():
    # Not a fixture, so that it also covers imports and fixtures of every scope.
    isolate(os.environ)
    # Otherwise each of thousands of processes compiles all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(autouse=True)
def _fresh_boto3_session():
    """boto3's default session would carry credentials from one test to the next."""
    boto3.DEFAULT_SESSION = None
