# The text of this file is every job's command: it fetches the runner that the submitter stored.
import json
import os
import subprocess
import sys
import tempfile
from importlib import invalidate_caches, metadata

job = json.loads(os.environ.pop("CLOUDRL_JOB"))
os.environ.setdefault("AWS_DEFAULT_REGION", job["region"])
folder = tempfile.mkdtemp(prefix="cloudrl-runner-")
sys.path[0] = folder  # in place of the working directory
try:
    have = [int(part) for part in metadata.version("botocore").split(".")[:3]]
    usable = have >= [1, 35, 2] and bool(metadata.version("boto3"))  # for conditional writes
except metadata.PackageNotFoundError:
    usable = False
if not usable:
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder, "boto3>=1.35.2"]
    if subprocess.call(install):
        sys.exit("cloudrl: could not install boto3. Add boto3>=1.35.2 to the image.")
    invalidate_caches()

import boto3  # noqa: E402
from botocore.config import Config  # noqa: E402

bucket, _, key = job["runner"][len("s3://") :].partition("/")
runner = os.path.join(folder, "runner.zip")
patient = Config(retries={"mode": "standard", "max_attempts": 30})
boto3.client("s3", config=patient).download_file(bucket, key, runner)
sys.path.insert(0, runner)

from cloudrl.runner.worker import main  # noqa: E402

index = job["first"] + int(os.environ.get("AWS_BATCH_JOB_ARRAY_INDEX", "0"))
job_try = int(os.environ.get("AWS_BATCH_JOB_ATTEMPT", "1"))
sys.exit(main(job, index, os.environ["AWS_BATCH_JOB_ID"], job_try))
