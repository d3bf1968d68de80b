"""Shares a stack's state and settings between its administrators, through a bucket.

Pulumi works in a folder on this machine, of which the bucket holds the latest copy. It is not the
store's bucket: researchers can write to that, and it comes and goes with the stack.
"""

import contextlib
import fcntl
import io
import json
import os
import secrets
import shutil
import socket
import zipfile
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from cloudrl.compute.aws.deploy.deployment import Deployment
from cloudrl.core import aws
from cloudrl.core.aws import DESTROYED
from cloudrl.core.errors import Refused

_SHARED = ("settings.json", DESTROYED, "Pulumi.*.yaml", ".pulumi/meta.*", ".pulumi/stacks/**/*")
_ABSENT = ("NoSuchBucket", "NoSuchKey")


class SharedState:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._folder = deployment, deployment.folder
        names = deployment.names
        self._bucket = f"cloudrl-{names.account}-{names.region}-state"
        self._where = {"Bucket": self._bucket, "ExpectedBucketOwner": names.account}
        self._copy, self._lock = f"{names.stack}.zip", f"{names.stack}.lock"
        self._synced = self._folder / "synced"  # the ETag of the copy that the folder started from
        self._fetched: str | None = None
        self._attempting = partial(aws.attempting, f"use the stack's state in s3://{self._bucket}")

    @cached_property
    def _s3(self) -> Any:
        return aws.client("s3", self._deployment.names.region)

    def fetch(self) -> None:
        """Brings this machine's folder up to date. It keeps what a killed command left unshared."""
        self._fetched, archive = self._read(self._copy)
        if self._fetched == (self._synced.read_text() if self._synced.exists() else None):
            return
        if not self._fetched and self._deployment.is_published:
            return  # the copy was lost, and the next change shares this machine's
        settings = self._deployment.saved
        last_up = settings.stat().st_mtime if settings else 0
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._folder / ".pulumi/stacks")  # Pulumi's history is beside it
        if not self._fetched:  # someone destroyed the stack, and its data with it
            (self._folder / DESTROYED).touch()
            self._synced.unlink()
            return
        (self._folder / DESTROYED).unlink(missing_ok=True)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(self._folder)
        if settings := self._deployment.saved:
            os.utime(settings, (last_up, last_up))  # only an `up` from here moves the region
        self._synced.write_text(self._fetched)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Keeps other administrators out, and shares the outcome even of a change that fails.

        The lock stays until the outcome is shared, and only this machine can take it up again.
        """
        with (self._folder / "holder").open("a+") as holder:
            try:
                fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refused("Another command here is changing the stack. Wait for it.") from None
            holder.seek(0)
            if not (name := holder.read()):
                name = f"{socket.gethostname()} ({secrets.token_hex(4)})"
                print(name, end="", file=holder, flush=True)
            self._acquire(name.encode())
            if self._read(self._copy)[0] != self._fetched:
                self._release()
                raise Refused("Another administrator has just changed the stack. Run this again.")
            self._drop_dead_locks()
            try:
                yield
            finally:
                self._share()
                self._release()

    def remove(self) -> None:
        """Deletes the shared copy, and the bucket unless another stack has one there."""
        with self._attempting(ignore=("BucketNotEmpty",)):
            self._s3.delete_object(**self._where, Key=self._copy)
            self._synced.unlink()
            self._s3.delete_bucket(**self._where)

    def _share(self) -> None:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as files:
            for path in (path for pattern in _SHARED for path in self._folder.glob(pattern)):
                files.write(path, path.relative_to(self._folder))
        with self._attempting():
            reply = self._s3.put_object(**self._where, Key=self._copy, Body=archive.getvalue())
        self._synced.write_text(reply["ETag"])

    def _acquire(self, name: bytes) -> None:
        region = self._deployment.names.region
        place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        if not self._fetched:
            with self._attempting(ignore=("BucketAlreadyOwnedByYou",)):
                self._s3.create_bucket(
                    Bucket=self._bucket, **({} if region == "us-east-1" else place)
                )
        with self._attempting(ignore=("PreconditionFailed", "ConditionalRequestConflict")):
            self._s3.put_object(**self._where, Key=self._lock, Body=name, IfNoneMatch="*")
        if (holder := self._read(self._lock)[1]) != name:
            raise Refused(
                f"The stack is being changed from {holder.decode(errors='replace')}. If that was "
                "cut off, run it again there. If the machine is gone, run "
                f"`aws s3 rm s3://{self._bucket}/{self._lock}`."
            )

    def _drop_dead_locks(self) -> None:
        """Deletes the locks that a killed Pulumi left, which would block every later change."""
        for lock in self._folder.glob(".pulumi/locks/**/*.json"):
            try:
                os.kill(json.loads(lock.read_bytes())["pid"], 0)
            except (ProcessLookupError, PermissionError, ValueError):  # or the id is another's now
                lock.unlink()

    def _release(self) -> None:
        with self._attempting():
            self._s3.delete_object(**self._where, Key=self._lock)

    def _read(self, key: str) -> tuple[str | None, bytes]:
        with self._attempting(ignore=_ABSENT):
            reply: Any = self._s3.get_object(**self._where, Key=key)
            return reply["ETag"], reply["Body"].read()
        return None, b""
