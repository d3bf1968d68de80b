"""Uploads to a bucket: incremental, and always restorable as one whole."""

import os
import sys

import pytest

from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import Run
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.root import Store
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.masking import mask_file
from cloudrl.runner.outputs.mirror import Mirror
from cloudrl.runner.secrets import Secrets


class Host:
    """One attempt's folder, on a host of its own."""

    def __init__(self, files, attempt, home):
        self.folder = home / "files"
        self.folder.mkdir(parents=True)
        self.mirror = Mirror(files, attempt, Workspace(home))
        self.mirror.restore()

    def sync(self, unfinished=(), **texts):
        for name, text in texts.items():
            (self.folder / name.replace("_", ".")).write_text(text)
        names = [f"files/{path.name}" for path in self.folder.iterdir()]
        self.mirror.sync(names, [str(self.folder / name) for name in unfinished], join=True)

    def texts(self):
        return {path.name: path.read_text() for path in self.folder.iterdir()}


@pytest.fixture
def files(stack):
    return RunFiles(ExperimentStore(Store(f"s3://{stack.bucket}"), "p", "e"), Run("r", 1, {}, []))


@pytest.fixture
def host(files, tmp_path):
    return lambda attempt: Host(files, attempt, tmp_path / str(attempt))


def test_a_restore_has_the_last_upload_without_deleted_files(host):
    first = host(1)
    first.sync(model_pt="one", old_pt="old", train_log="a")
    (first.folder / "old.pt").unlink()
    first.sync(model_pt="two", train_log="ab")

    assert host(2).texts() == {"model.pt": "two", "train.log": "ab"}
    assert host(3).texts() == {"model.pt": "two", "train.log": "ab"}


def test_unchanged_and_restored_files_are_not_sent_again(host, aws):
    first = host(1)
    first.sync(model_pt="weights")
    first.sync(other_pt="more")
    host(2).sync(third_pt="most")

    assert sum(request.path.endswith("model.pt") for request in aws.requests("PutObject")) == 1


def test_a_growing_file_is_sent_from_where_it_was(host, files):
    first = host(1)
    first.sync(train_log="x" * 1000)
    first.sync(train_log="x" * 1000 + "tail", unfinished=["train.log"])

    assert [size for _, size in files.manifest(1)["files/train.log"].parts] == [1000, 4]


@pytest.mark.parametrize("dies_at", ["train.log", "manifest.json", None])
def test_joining_parts_loses_nothing_wherever_it_is_cut_off(host, files, aws, dies_at):
    first = host(1)
    for text in ("aaaaaaaa", "aaaaaaaabb", "aaaaaaaabbc"):
        first.sync(train_log=text)
    operation = "PutObject" if dies_at else "DeleteObjects"
    aws.fail(operation, status=403, code="AccessDenied", path=dies_at or "")

    if not dies_at:  # parts are deleted one sync after they were joined
        first.sync(train_log="aaaaaaaabbcddd")
    with pytest.raises(CloudrlError, match="AccessDenied"):
        first.sync(train_log="aaaaaaaabbcddde")

    assert host(2).texts() == {"train.log": "aaaaaaaabbc" if dies_at else "aaaaaaaabbcddde"}


def test_a_slow_reader_of_a_log_outlasts_any_number_of_joins(files, tmp_path):
    mirror, log = Mirror(files, 1, Workspace(tmp_path)), tmp_path / "1/log.txt"
    log.parent.mkdir()

    def grow(*sizes):
        for size in sizes:
            with log.open("ab") as stream:
                stream.write(os.urandom(size))
            mirror.sync(["log.txt"], join=True)

    grow(20, 5)
    reader, read = files.read(1, "log.txt"), b""
    for size in (100, 1000, 10_000):
        read += next(reader)
        grow(size, 5)

    assert read + b"".join(reader) == log.read_bytes()


def test_a_rewritten_csv_is_not_taken_for_a_longer_one(host):
    first = host(1)
    first.sync(progress_csv="a\n1\n")
    first.sync(progress_csv="a,b\n1,\n2,3\n")

    assert host(2).texts() == {"progress.csv": "a,b\n1,\n2,3\n"}


def test_a_file_being_written_keeps_its_last_version(host):
    first = host(1)
    first.sync(model_pt="whole")
    first.sync(model_pt="ha", new_pt="ha", unfinished=["model.pt", "new.pt"])

    assert host(2).texts() == {"model.pt": "whole"}


def test_an_upload_that_fails_leaves_the_one_before(host, aws):
    first = host(1)
    first.sync(actor_pt="1", critic_pt="1")
    aws.fail("PutObject", status=403, code="AccessDenied")

    with pytest.raises(CloudrlError, match="AccessDenied"):
        first.sync(actor_pt="2", critic_pt="2")

    assert host(2).texts() == {"actor.pt": "1", "critic.pt": "1"}


def test_what_a_failed_upload_did_send_is_not_sent_again(host, aws):
    first = host(1)
    aws.fail("PutObject", status=403, code="AccessDenied", path="manifest.json")
    with pytest.raises(CloudrlError, match="AccessDenied"):
        first.sync(model_pt="weights")

    first.sync()

    assert host(2).texts() == {"model.pt": "weights"}
    assert sum(request.path.endswith("model.pt") for request in aws.requests("PutObject")) == 1


def test_a_deleted_file_stays_away_though_its_commit_seemed_to_fail(host, aws):
    first = host(1)
    first.sync(model_pt="weights")
    aws.lose_reply("PutObject", path="manifest.json")
    aws.fail("PutObject", status=403, code="AccessDenied", path="manifest.json")
    with pytest.raises(CloudrlError, match="AccessDenied"):
        first.sync(lock="held")

    (first.folder / "lock").unlink()
    first.sync()

    assert host(2).texts() == {"model.pt": "weights"}


def test_a_restored_file_can_be_deleted_and_a_restored_log_grows_by_its_tail(host, files):
    host(1).sync(old_pt="old", train_log="x" * 1000)
    second = host(2)
    (second.folder / "old.pt").unlink()
    second.sync(train_log="x" * 1000 + "tail")

    assert [size for _, size in files.manifest(2)["files/train.log"].parts] == [1000, 4]
    assert host(3).texts() == {"train.log": "x" * 1000 + "tail"}


def test_checkpoints_that_rotate_after_the_scan_do_not_leave_none(host):
    first = host(1)
    first.sync(step1_pt="1")
    (first.folder / "step1.pt").unlink()
    (first.folder / "step3.pt").write_text("3")

    first.mirror.sync(["files/step2.pt"])

    assert host(2).texts() == {"step1.pt": "1"}
    first.sync()
    assert host(3).texts() == {"step3.pt": "3"}


def test_a_restore_that_is_tried_again_leaves_no_draft(host, files, aws, tmp_path):
    host(1).sync(model_pt="weights")
    mirror = Mirror(files, 2, Workspace(tmp_path / "2"))
    aws.fail("GetObject", status=403, code="AccessDenied", path="model.pt")
    with pytest.raises(CloudrlError, match="AccessDenied"):
        mirror.restore()

    mirror.restore()

    assert os.listdir(tmp_path / "2/files") == ["model.pt"]


def test_the_upload_before_the_last_can_still_be_read(host, files, tmp_path):
    first = host(1)
    first.sync(model_pt="1")
    first.sync(model_pt="2")
    being_read = files.manifest(1)
    first.sync(model_pt="3")

    files.download(being_read, tmp_path / "reader")

    assert (tmp_path / "reader/files/model.pt").read_text() == "2"
    assert "1/files/model.pt" not in files.backend.keys(files.key("")[:-1])


def test_in_the_end_each_file_is_whole_under_its_own_name(host, files):
    host(1).sync(restored_pt="r")
    second = host(2)
    second.sync(model_pt="1", train_log="a")
    second.sync(model_pt="2", train_log="ab")

    second.mirror.publish()

    keys = files.backend.keys(files.key("2"))
    stored = {key: files.backend.open(files.key(f"2/{key}")).read() for key in keys}
    del stored["manifest.json"]
    assert stored == {"files/restored.pt": b"r", "files/model.pt": b"2", "files/train.log": b"ab"}


@pytest.mark.parametrize(
    "manifest",
    [
        {"files/../../escaped": StoredFile()},
        {"files/up": StoredFile(link="../.."), "files/up/escaped": StoredFile(link="x")},
    ],
)
def test_a_stored_name_cannot_lead_out_of_the_folder(files, tmp_path, manifest):
    with pytest.raises(CloudrlError, match="leads out of"):
        files.download(manifest, tmp_path / "pulled")

    assert [path.name for path in tmp_path.iterdir() if path.name != "pulled"] == []


def test_a_checkpoint_replaced_during_its_upload_is_still_stored(host, files, monkeypatch):
    first, upload = host(1), files.backend.upload

    def upload_while_training_goes_on(*arguments):
        (first.folder / "next").write_text("newer")
        (first.folder / "next").replace(first.folder / "model.pt")
        upload(*arguments)

    monkeypatch.setattr(files.backend, "upload", upload_while_training_goes_on)
    first.sync(model_pt="whole")

    assert host(2).texts() == {"model.pt": "whole"}


def test_a_restore_keeps_modification_times_and_odd_names(host):
    first = host(1)
    names = [*(f"{'long' * 40}{n}" for n in range(8)), "new\nline", "\x01"]
    names += [os.fsdecode(b"\xff")] if sys.platform == "linux" else []
    for age, name in enumerate(names):
        (first.folder / name).write_text("x")
        os.utime(first.folder / name, (age, age))
    first.sync()
    first.mirror.publish()

    assert [path.name for path in sorted(host(2).folder.iterdir(), key=os.path.getmtime)] == names


def test_a_file_that_stays_open_is_stored_as_partial_and_grows_by_its_tail(host, files):
    first = host(1)
    for text in ("a", "ab", "abc"):
        first.sync(returns_txt=text, unfinished=["returns.txt"])

    stored = files.manifest(1)["files/returns.txt"]
    assert (stored.partial, [size for _, size in stored.parts]) == (True, [2, 1])
    assert host(2).texts() == {}
    first.sync()
    assert host(3).texts() == {"returns.txt": "abc"}


def test_taking_over_from_a_dead_runner_sends_the_new_and_spares_the_whole(host, files, aws):
    first = host(1)
    first.sync(old_pt="old", model_pt="whole", train_log="a")
    for name, text in {"model.pt": "ha", "new.pt": "new", "train.log": "ab"}.items():
        (first.folder / name).write_text(text)

    heir = Mirror(files, 1, Workspace(first.folder.parent))
    heir.adopt()
    names = [f"files/{path.name}" for path in first.folder.iterdir()]
    heir.sync(names, heir.cut_short(names))

    expected = {"old.pt": "old", "model.pt": "whole", "new.pt": "new", "train.log": "ab"}
    assert host(2).texts() == expected
    assert sum(request.path.endswith("old.pt") for request in aws.requests("PutObject")) == 1


def test_a_secret_that_two_uploads_split_is_masked_and_comes_back(files, host, tmp_path):
    secrets, log = Secrets(["madeUpHubToken"]), tmp_path / "1/files/train.log"
    log.parent.mkdir(parents=True)
    mirror = Mirror(files, 1, Workspace(tmp_path / "1"), secrets)
    for text in ("." * 99 + "madeUp", "HubToken", " madeUpHubToken"):
        with log.open("a") as stream:
            stream.write(text)
        mirror.sync(["files/train.log"])

    second = host(2)
    assert "madeUp" not in second.texts()["train.log"]
    mirror.publish()
    assert host(3).texts() == second.texts()
    mask_file(second.folder / "train.log", secrets, undo=True)
    assert second.texts() == {"train.log": log.read_text()}
