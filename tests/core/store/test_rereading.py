"""A folder store on a file system that fails for a moment, as NFS does."""

import errno
import os

import pytest

import cloudrl
from cloudrl.core.errors import CloudrlError
from cloudrl.core.store import rereading
from cloudrl.core.store.backend import Missing
from cloudrl.core.store.root import open_backend

CALLS = ["open", "read", "readv", "stat", "fstat", "scandir", "link", "replace", "unlink"]


@pytest.fixture
def fail(monkeypatch):
    """Has these calls of one of `os`'s functions fail, counted from 0. Gives all its calls."""
    monkeypatch.setattr(rereading, "_PAUSES", (0, 0))
    real = {name: getattr(os, name) for name in CALLS}

    def fail(name, numbers, code=errno.ESTALE):
        calls = []

        def call(*args, **keywords):
            calls.append(args)
            is_due = len(calls) - 1 in numbers
            if is_due and name in ("link", "replace"):  # only the reply is lost
                real[name](*args, **keywords)
            if is_due:
                raise OSError(code, os.strerror(code))
            return real[name](*args, **keywords)

        monkeypatch.setattr(os, name, call)
        return calls

    return fail


def use(backend):
    backend.write("a/b", b"first")
    claims = backend.create("a/claim", b"ours"), backend.create("a/claim", b"theirs")
    backend.copy("a/b", "a/deep/c")
    backend.delete(["a/b"])
    with backend.open("a/deep/c", 1) as whole, backend.open("a/claim") as parts:
        texts = whole.read(), parts.read(2), parts.read(2)
    names = sorted(backend.keys("a")), sorted(backend.versions("a")), backend.folders("a")
    return claims, texts, names, backend.exists("a/claim")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
def test_no_single_error_changes_an_answer(tmp_path, fail, name, code):
    backend = open_backend(str(tmp_path))
    backend.url()  # the first use opens the folder, and no later one repeats that
    calls = fail(name, ())
    expected = use(backend)
    assert expected[:2] == ((True, False), (b"irst", b"ou", b"rs"))
    assert calls

    for number in range(len(calls)):
        fail(name, ())
        backend.delete_folder("a")
        fail(name, [number], code)
        assert use(backend) == expected, number


@pytest.mark.parametrize(
    ("name", "action"), [("open", "open"), ("stat", "exists"), ("scandir", "keys")]
)
def test_an_error_that_lasts_is_an_outage_and_no_missing_file(tmp_path, fail, name, action):
    backend = open_backend(str(tmp_path))
    fail(name, range(100))

    with pytest.raises(CloudrlError, match="keeps failing") as caught:
        getattr(backend, action)("a")

    assert caught.value.transient
    assert not isinstance(caught.value, Missing)


def test_a_file_that_was_replaced_is_not_joined_to_its_successor(tmp_path, fail):
    backend = open_backend(str(tmp_path))
    backend.write("a", b"x" * 2**20)
    with backend.open("a") as stream:
        stream.read(1)
        backend.write("a", b"y" * 2**20)
        fail("readv", [0])
        with pytest.raises(CloudrlError, match="was replaced"):
            stream.read(2**19)


def test_no_single_error_ends_a_reading_of_logs_or_metrics(study, fail, monkeypatch):
    study.script("""Path("metrics.jsonl").write_text('{"step": 1, "return": 7}\\n')""")
    study.run("submit", "--seeds", "3")
    real, seen = os.stat, set()

    def stat(path, **keywords):
        if "/runs/" in str(path) and str(path).endswith((".jsonl", ".txt")) and path not in seen:
            seen.add(path)
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(path, **keywords)

    monkeypatch.setattr(os, "stat", stat)
    for command in (cloudrl.status, cloudrl.report):  # `wait` reads a search as `report` does
        seen.clear()
        command("train")
        assert len(seen) >= 3
