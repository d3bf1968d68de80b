import subprocess
import sys

import pytest

from tests.testbed import cache

# Poetry's many dependencies would constrain cloudrl's, so these get an environment of their own.
TOOLS = ["editables==0.6", "GitPython==3.2.1", "hatchling==1.33.0", "poetry==2.5.3", "uv==0.13.15"]


@pytest.fixture(scope="session")
def tools():
    """A folder of packages to put on PYTHONPATH, with their programs in `bin`."""

    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}"]
        subprocess.run([*pip, *TOOLS], check=True)

    return cache.cached(f"tools-{cache.fingerprint([TOOLS, sys.version, sys.executable])}", install)
