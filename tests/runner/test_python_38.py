"""Workers may have nothing newer than Python 3.8."""

import io
import subprocess
import zipfile

from cloudrl.compute.queues.bundle import runner_bundle
from tests.testbed.tools import require

# That Python has neither boto3 nor Ray, and importing a module calls neither.
IMPORT = """
import importlib, sys
from unittest.mock import MagicMock

sys.modules.update(dict.fromkeys(sys.argv[1].split(), MagicMock()))
for name in sys.argv[2:]:
    importlib.import_module(name)
"""
LIBRARIES = """
    boto3 boto3.exceptions boto3.s3.transfer botocore botocore.config botocore.exceptions
    ray ray.cloudpickle ray.util.scheduling_strategies
"""


def test_every_module_of_the_bundle_imports_on_python_38(tmp_path):
    python = require("python3.8", "run .ci/install-tools", architectures=["x86_64"])
    _, bundle = runner_bundle()
    (tmp_path / "runner.zip").write_bytes(bundle)
    paths = zipfile.ZipFile(io.BytesIO(bundle)).namelist()
    modules = [p.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for p in paths]
    assert "cloudrl.runner.attempt" in modules

    env = {"PYTHONPATH": tmp_path / "runner.zip"}
    subprocess.run([python, "-c", IMPORT, LIBRARIES, *modules], env=env, cwd=tmp_path, check=True)
