"""A lock that is free proves nothing about another machine."""

import json
import os
import signal
import socket
import time
from dataclasses import replace

import pytest

import cloudrl
from cloudrl.compute.queues import holder
from cloudrl.compute.queues.holder import locked, read_lock
from cloudrl.control import cancel
from tests.cli import is_alive
from tests.testbed.waiting import wait_until

pytestmark = pytest.mark.skipif(not os.path.exists("/proc"), reason="it needs a kernel's boot id")

ELSEWHERE = {"host": "login2", "boot": "another", "birth": None, "on_own_disk": False}


@pytest.mark.parametrize(
    ("facts", "is_our_disk", "expected"),
    [
        pytest.param(ELSEWHERE, False, None, id="another node"),
        pytest.param(ELSEWHERE, True, None, id="a client of this machine's disk"),
        pytest.param(ELSEWHERE | {"on_own_disk": True}, False, None, id="the disk's server"),
        pytest.param({"boot": "another", "since": time.time()}, False, None, id="a namesake"),
        pytest.param({"boot": "earlier", "since": 1}, False, False, id="rebooted"),
        pytest.param({"host": "3f2a9c"}, False, False, id="a container"),
        pytest.param(ELSEWHERE | {"on_own_disk": True}, True, False, id="renamed and rebooted"),
        pytest.param({"birth": "1"}, False, False, id="its process id is another's now"),
    ],
)
def test_a_free_lock_means_death_only_here(tmp_path, monkeypatch, facts, is_our_disk, expected):
    with locked(tmp_path / "lock"):
        ours = read_lock(tmp_path / "lock", "").holder
    dead = replace(ours, **{"birth": None, "on_own_disk": False} | facts)
    (tmp_path / "lock").write_text(json.dumps(vars(dead)))
    monkeypatch.setattr(holder, "_on_own_disk", lambda file: is_our_disk)

    assert read_lock(tmp_path / "lock", "").is_alive is expected


def test_a_process_that_can_be_seen_lives_whatever_its_lock_says(tmp_path):
    with locked(tmp_path / "lock"):
        pass
    assert read_lock(tmp_path / "lock", "").is_alive


@pytest.mark.parametrize(("text", "expected"), [("", False), ("7@login2 a1-2\n", None)])
def test_an_earlier_versions_file_is_judged_by_its_host(tmp_path, monkeypatch, text, expected):
    (tmp_path / "lock").write_text(text)
    monkeypatch.setattr(holder, "_on_own_disk", lambda file: False)

    lock = read_lock(tmp_path / "lock", socket.gethostname())

    assert (lock.is_alive, lock.words) == (expected, text.split()[1:])


def test_another_machines_runs_are_left_alone_until_they_are_cancelled(study, monkeypatch, caplog):
    study.script("tell('ran', os.getppid()); attempt == 1 and time.sleep(600)")
    command = study.start("submit")
    (runner,) = study.wait_until_told("ran")
    command.send_signal(signal.SIGSTOP)  # so that neither sees the other die
    os.kill(int(runner), signal.SIGKILL)
    command.kill()
    wait_until(lambda: not is_alive(runner) and command.poll())
    store = study.root / ".cloudrl"
    locks = [*store.glob("*/*/submissions/*/lock"), *store.glob("_driving/train/*")]
    for path in locks:
        first, _, rest = path.read_text().partition("\n")
        path.write_text(f"{json.dumps(json.loads(first) | ELSEWHERE, separators=',:')}\n{rest}")
    wait_until(lambda: all(read_lock(path, "").is_alive is None for path in locks))

    assert [run.state for run in cloudrl.status().runs] == ["running"]
    assert "`cloudrl cancel train` frees them" in caplog.text
    assert cloudrl.resume(dry_run=True).started == 0
    with pytest.raises(cloudrl.Refused, match="nothing was removed"):
        cloudrl.rm("train", confirm=True)

    monkeypatch.setattr(cancel, "_time_to_stop", lambda view: 0)
    assert [run.state for run in cloudrl.cancel("train").runs] == ["cancelled"]
    assert not cloudrl.wait("train").succeeded
    assert cloudrl.resume().succeeded
    assert len(study.told("ran")) == 2
