# The text of this file starts every job. It fetches the runner that the submitter stored, and
# hands it the job that CLOUDRL_JOB describes. A queue's helper programs name another "entry".
import errno
import importlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from importlib import metadata, util

CANNOT_WORK = 91  # as in core/exit_codes.py, which is yet to be fetched
CREDENTIAL_TRIES = 120  # a second apart; a host's endpoint answers 429 when many jobs start at once


def fail(message: str, for_good: bool) -> None:
    print(message, file=sys.stderr)
    sys.exit(CANNOT_WORK if for_good else 1)


def provide_boto3(folder: str) -> None:
    try:
        have = [int(part) for part in metadata.version("botocore").split(".")[:3]]
        if have >= [1, 35, 2] and metadata.version("boto3"):  # for conditional writes
            return
    except metadata.PackageNotFoundError:
        print("There is no boto3 here, so one is installed aside.", flush=True)
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder, "boto3>=1.35.2"]
    if subprocess.call(install):
        problem = f"cloudrl: {socket.gethostname()} needs boto3>=1.35.2. Add it to its Python."
        fail(problem, for_good=not util.find_spec("pip"))
    importlib.invalidate_caches()


def fetch(url: str, path: str, tries: int) -> None:
    if not url.startswith("s3://"):
        for left in reversed(range(tries)):
            try:
                shutil.copyfile(url, path)
                return
            except OSError as error:  # as NFS gives while another submission replaces the file
                if not left or error.errno not in (errno.ESTALE, errno.EIO):
                    raise
                time.sleep(0.5)
    provide_boto3(os.path.dirname(path))
    import boto3
    from botocore.config import Config
    from botocore.utils import ContainerMetadataFetcher

    # botocore has no setting for this. It holds for the runner too, and for each refresh.
    ContainerMetadataFetcher.RETRY_ATTEMPTS = CREDENTIAL_TRIES
    bucket, _, key = url[len("s3://") :].partition("/")
    config = Config(retries={"mode": "standard", "max_attempts": tries})
    boto3.client("s3", config=config).download_file(bucket, key, path)


def cannot_reach(store: str, error: Exception) -> str:
    return (
        f"cloudrl: the node {socket.gethostname()} cannot reach the store {store} ({error}). "
        "Give --store a bucket or a shared folder that every node can use."
    )


if __name__ == "__main__":
    job = json.loads(os.environ.pop("CLOUDRL_JOB"))
    if "region" in job:
        os.environ.setdefault("AWS_DEFAULT_REGION", job["region"])
    with tempfile.TemporaryDirectory(prefix="cloudrl-runner-") as scratch:
        bundle = os.path.join(scratch, "runner.zip")
        sys.path[:1] = [bundle, scratch]  # in place of the working directory
        try:
            fetch(job["runner"], bundle, job.get("fetch_tries", 4))
        except Exception as error:  # noqa: BLE001 (boto3's errors have no common base)
            reply = getattr(error, "response", None) or {}
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            fail(cannot_reach(job["store"], error), for_good=status in (403, 404))
        sys.path_importer_cache.pop(bundle, None)  # it was not there when boto3 was imported
        module, function = job.get("entry", "cloudrl.runner.worker:main").split(":")
        sys.exit(getattr(importlib.import_module(module), function)(job))
