# The text of this file starts the driver and every runner: it fetches them from the store.
import importlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib import metadata


def provide_boto3(folder: str) -> None:
    try:
        have = [int(part) for part in metadata.version("botocore").split(".")[:3]]
        if have >= [1, 35, 2] and metadata.version("boto3"):  # for conditional writes
            return
    except metadata.PackageNotFoundError:
        print("There is no boto3 here, so one is installed aside.", flush=True)
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder, "boto3>=1.35.2"]
    if subprocess.call(install):
        sys.exit(f"cloudrl: the node {socket.gethostname()} needs boto3>=1.35.2. Install it there.")
    importlib.invalidate_caches()


def fetch(url: str, path: str) -> None:
    if url.startswith("s3://"):
        provide_boto3(os.path.dirname(path))
        import boto3

        bucket, _, key = url[len("s3://") :].partition("/")
        boto3.client("s3").download_file(bucket, key, path)
    else:
        shutil.copyfile(url, path)


if __name__ == "__main__":
    job = json.loads(os.environ.pop("CLOUDRL_JOB"))
    with tempfile.TemporaryDirectory(prefix="cloudrl-runner-") as scratch:
        bundle = os.path.join(scratch, "runner.zip")
        sys.path[:1] = [bundle, scratch]  # in place of the working directory
        try:
            fetch(job["runner"], bundle)
        except Exception as error:  # noqa: BLE001 (boto3's errors have no common base)
            sys.exit(
                f"cloudrl: the node {socket.gethostname()} cannot reach the store {job['store']} "
                f"({error}). Give --store a bucket or a shared folder that every node can use."
            )
        sys.path_importer_cache.pop(bundle, None)  # it was not there when boto3 was imported
        role = importlib.import_module(f"cloudrl.queues.ray.cluster.{job['role']}")
        sys.exit(role.main(job))
