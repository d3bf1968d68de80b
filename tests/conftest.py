import os

import boto3
import pytest

from tests.testbed.environment import isolate

pytest_plugins = [
    "pytester",
    "tests.testbed.fixtures",
    "tests.testbed.iac.fixtures",
    "tests.testbed.images.fixtures",
    "tests.testbed.skips",
    "tests.cli",
]


def pytest_configure():
    # Not a fixture, so that it also covers imports and fixtures of every scope.
    isolate(os.environ)


@pytest.fixture(autouse=True)
def _fresh_boto3_session():
    """boto3's default session would carry credentials from one test to the next."""
    boto3.DEFAULT_SESSION = None
