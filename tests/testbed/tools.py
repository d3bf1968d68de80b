"""Programs that some tests need and a machine may lack."""

import platform
import shutil

import pytest

NO_BUILD = "has no build for"


def require(tool, how_to_get_it, *, architectures=None):
    """Returns the path of `tool`, or skips the test.

    If the tool is built only for some `architectures` (as `uname -m` spells them), a skip on any
    other is accepted even in CI.
    """
    if path := shutil.which(tool):
        return path
    if architectures and platform.machine() not in architectures:
        pytest.skip(f"{tool} {NO_BUILD} {platform.machine()}")
    pytest.skip(f"{tool} is not installed: {how_to_get_it}")
