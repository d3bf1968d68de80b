"""A folder and a bucket keep the same promises."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cloudrl.core.aws import AwsNotSetUp
from cloudrl.core.errors import Refused
from cloudrl.core.store.backend import Missing
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import FORMAT_KEY, Store, open_backend


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def backend(request, tmp_path):
    if request.param == "folder":
        return open_backend(str(tmp_path / "store"))
    request.getfixturevalue("aws").client("s3").create_bucket(Bucket="bucket")
    return open_backend("s3://bucket/some/prefix/")


def read(backend, key, start=0):
    with backend.open(key, start) as stream:
        return stream.read()


def test_reading_listing_and_deleting(backend):
    for key in ("a/b/é ü.txt", "a/c", "ab/d"):
        backend.write(key, b"content")

    assert sorted(backend.keys("a")) == ["b/é ü.txt", "c"]
    assert (sorted(backend.folders("")), backend.keys("none")) == (["a", "ab"], [])
    assert (read(backend, "a/c", 3), read(backend, "a/c", 7)) == (b"tent", b"")
    backend.delete(["a/c", "a/never"])
    assert (backend.exists("a/c"), backend.exists("ab/d")) == (False, True)
    with pytest.raises(Missing):
        backend.open("a/c")


def test_create_never_replaces(backend):
    assert (backend.create("claim", b"first"), backend.create("claim", b"second")) == (True, False)
    assert read(backend, "claim") == b"first"


@pytest.mark.parametrize("size", [0, 5, 9 * 2**20])
def test_part_of_a_file_is_uploaded_and_copied(backend, tmp_path, size):
    (tmp_path / "file").write_bytes(b"<" + b"x" * size + b">")

    with (tmp_path / "file").open("rb") as stream:
        stream.seek(1)
        backend.upload("part", stream, size)
    backend.copy("part", "copy")

    assert read(backend, "copy") == b"x" * size


def test_of_many_creating_at_once_in_a_folder_one_wins(tmp_path):
    backend = open_backend(str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: backend.create(f"claim{n // 8}", b"%d" % n), range(400)))

    assert sum(won) == len(backend.keys("")) == 50


def test_a_claim_in_s3_survives_a_lost_reply_and_a_conflict(aws, stack):
    backend = open_backend(f"s3://{stack.bucket}")

    aws.lose_reply("PutObject")
    assert backend.create("one", b"ours")
    aws.fail("PutObject", status=409, code="ConditionalRequestConflict")
    assert backend.create("two", b"ours")


def test_a_store_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / FORMAT_KEY).write_text('{"format": 2}')

    store = Store(str(tmp_path))
    records = ExperimentStore(store, "study", "train")
    uses = store.projects, store.prepare, records.submissions, lambda: store.write("key", {})

    for use in (*uses, lambda: Store.open(str(tmp_path))):
        with pytest.raises(Refused, match="Upgrade cloudrl"):
            use()
    assert [each.name for each in tmp_path.iterdir()] == [FORMAT_KEY]


def test_a_bucket_needs_no_credentials_until_it_is_used(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "missing")
    records = ExperimentStore(Store("s3://bucket/runs/"), "study", "train")

    assert records.store.url == "s3://bucket/runs"
    with pytest.raises(AwsNotSetUp):
        records.submissions()
