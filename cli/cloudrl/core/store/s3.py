"""The backend of a store under an S3 prefix."""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, cast

from boto3.s3.transfer import TransferConfig

from cloudrl.core import aws
from cloudrl.core.errors import Refused
from cloudrl.core.store.backend import Entry, Missing, Slice

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_PART_SIZE = 8 * 2**20
_MOST_PARTS = 9000  # S3 takes 10,000
_PARTS_IN_FLIGHT = 3
_DELETES_PER_REQUEST = 1000
_CONFLICT_TRIES = 8


class S3Backend:
    def __init__(self, url: str, region: aws.RegionChoice) -> None:
        self._bucket, _, prefix = url[len("s3://") :].partition("/")
        if not self._bucket:
            raise Refused(f"'{url}' names no bucket. Write s3://BUCKET or s3://BUCKET/PREFIX.")
        self._prefix = prefix.strip("/")
        self._region = region
        self._large_upload = threading.Lock()  # one at a time, since each holds over 50 MB

    @cached_property
    def _s3(self) -> S3Client:
        return cast("S3Client", aws.client("s3", self._region.name))

    def url(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._key(key)}".rstrip("/")

    def local_path(self, key: str) -> None:
        return None

    def exists(self, key: str) -> bool:
        return self.version(key) is not None

    def version(self, key: str) -> str | None:
        """Returns a text that changes with the key's content, or None if it has none."""
        # A reply to HEAD has no body, so botocore takes its status for the error's code.
        with aws.attempting(f"look for {self.url(key)}", ignore=("404",)):
            return str(self._s3.head_object(Bucket=self._bucket, Key=self._key(key))["ETag"])
        return None

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        return self._get(key, Range=f"bytes={start}-") if start else self._get(key)

    def read_range(self, key: str, start: int, end: int) -> bytes:
        with self._get(key, Range=f"bytes={start}-{end - 1}") as stream:
            return stream.read()

    def _get(self, key: str, **span: Any) -> IO[bytes]:
        action = f"read {self.url(key)}"
        try:
            with aws.attempting(action):
                reply = self._s3.get_object(Bucket=self._bucket, Key=self._key(key), **span)
        except aws.AwsError as error:
            if error.code == "NoSuchKey":
                raise Missing(f"{self.url(key)} is missing from the store.") from None
            if error.code == "NoSuchBucket":
                raise Refused(
                    f"There is no bucket '{self._bucket}'. Check the name, or create it."
                ) from None
            if error.code == "InvalidRange":
                return io.BytesIO()
            raise
        return io.BufferedReader(_Download(reply["Body"], action), 2**16)

    def read(self, key: str) -> bytes:
        with self.open(key) as stream:
            return stream.read()

    def keys(self, folder: str) -> list[str]:
        return [key for key, _ in self._list(folder, "Contents", "Key")]

    def versions(self, folder: str) -> dict[str, str]:
        return {key: item["ETag"] for key, item in self._list(folder, "Contents", "Key")}

    def folders(self, folder: str) -> list[str]:
        names = self._list(folder, "CommonPrefixes", "Prefix", Delimiter="/")
        return [name.rstrip("/") for name, _ in names]

    def entries(self, folder: str) -> Iterator[Entry]:
        for key, item in self._list(folder, "Contents", "Key"):
            yield Entry(key, item["Size"], item["LastModified"].timestamp())

    def write(self, key: str, data: bytes, **conditions: Any) -> None:
        with aws.attempting(f"write {self.url(key)}"):
            self._s3.put_object(Bucket=self._bucket, Key=self._key(key), Body=data, **conditions)

    def create(self, key: str, data: bytes) -> bool:
        conflicts = 0
        while True:
            try:
                self.write(key, data, IfNoneMatch="*")
                return True
            except aws.AwsError as error:
                if error.status == 412:
                    # After a lost reply, botocore's second copy finds our own first one.
                    with self.open(key) as stream:
                        return stream.read() == data
                conflicts += 1
                if error.status != 409 or conflicts == _CONFLICT_TRIES:
                    raise
                time.sleep(0.05 * 2**conflicts)

    def upload(self, key: str, stream: IO[bytes], size: int) -> None:
        if size <= _PART_SIZE:
            self.write(key, stream.read(size))
            return
        config = TransferConfig(
            multipart_chunksize=max(_PART_SIZE, size // _MOST_PARTS),
            max_concurrency=_PARTS_IN_FLIGHT,
        )
        config.max_in_memory_upload_chunks = _PARTS_IN_FLIGHT
        part = cast("IO[bytes]", Slice(stream, size))
        with self._large_upload, aws.attempting(f"write {self.url(key)}"):
            self._s3.upload_fileobj(part, self._bucket, self._key(key), Config=config)

    def copy(self, source: str, key: str) -> None:
        with aws.attempting(f"write {self.url(key)}"):
            self._s3.copy(
                {"Bucket": self._bucket, "Key": self._key(source)}, self._bucket, self._key(key)
            )

    def delete(self, keys: Iterable[str]) -> None:
        full_keys = [self._key(key) for key in keys]
        action = f"delete from {self.url()}"
        for first in range(0, len(full_keys), _DELETES_PER_REQUEST):
            batch = full_keys[first : first + _DELETES_PER_REQUEST]
            with aws.attempting(action):
                reply = self._s3.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": [{"Key": key} for key in batch]}
                )
            if reply.get("Errors"):
                raise aws.AwsError(f"Could not {action}: {reply['Errors'][0].get('Message')}")

    def delete_folder(self, folder: str) -> None:
        self.delete(f"{folder}/{key}" for key in self.keys(folder))

    def rehearse_delete(self, folder: str) -> bool:
        key = f"{folder}/.rehearsal"

        def delete() -> bool:
            with aws.attempting(f"delete from {self.url(folder)}"):
                reply = self._s3.delete_object(Bucket=self._bucket, Key=self._key(key))
            return bool(reply.get("DeleteMarker"))

        try:
            delete()  # before it is there, so that a refusal leaves nothing behind
        except aws.AwsError as error:
            if error.status != 403:
                raise
            raise Refused(
                f"You may not delete from {self.url(folder)}, so nothing was deleted. That takes "
                "s3:DeleteObject, which an older stack's researchers get once its administrator "
                "runs `cloudrl infra up` again."
            ) from error
        self.write(key, b"")
        return delete()

    def _key(self, key: str) -> str:
        return "/".join(part for part in (self._prefix, key) if part)

    def _list(
        self, folder: str, section: str, field: str, **options: Any
    ) -> Iterator[tuple[str, Any]]:
        prefix = self._key(folder) + "/" if self._key(folder) else ""
        with aws.attempting(f"list {self.url(folder)}"):
            pages: Iterable[Any] = self._s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, **options
            )
            items = (item for page in pages for item in page.get(section, []))
            yield from ((item[field][len(prefix) :], item) for item in items)


class _Download(io.RawIOBase):
    """Wraps a response body, so that a failure while it is read raises AwsError too."""

    def __init__(self, body: Any, action: str) -> None:
        self._body = body
        self._action = action

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with aws.attempting(self._action):
            data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._body.close()
        super().close()
