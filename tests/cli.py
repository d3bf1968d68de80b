"""A user's project, and cloudrl run in it as a real process."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from tests.testbed.environment import closed_port
from tests.testbed.fork_server import ForkServer
from tests.testbed.waiting import wait_until

# Or an image's name would be looked up on Docker Hub. Loopback is not proxied.
_NO_WAY_OUT = dict.fromkeys(("https_proxy", "HTTPS_PROXY"), f"http://127.0.0.1:{closed_port()}")

# Scripts get these, to tell the test what happened and to wait for its word.
_PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path

seed, attempt = int(os.environ["CLOUDRL_SEED"]), int(os.environ["CLOUDRL_ATTEMPT"])

def tell(name, value=""):
    with open(Path(os.environ["BOARD"], name), "a") as file:
        file.write(f"{value}\\n")

def is_open(gate):
    return Path(os.environ["BOARD"], gate).exists()

def wait_for(gate):
    while not is_open(gate):
        time.sleep(0.02)

def log(**row):
    with open("metrics.jsonl", "a") as file:
        file.write(json.dumps(row) + "\\n")
"""


class Study:
    def __init__(self, root, board, fork_server=None):
        self.root = root
        self._board = board
        self._fork_server = fork_server
        self._processes = []

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def script(self, body):
        """Makes it the project's command, under the experiment name `train`."""
        self.write("train.py", _PRELUDE + textwrap.dedent(body))
        self.write("cloudrl.yaml", "project: study\ncommand: python train.py\n")

    def told(self, name):
        path = self._board / name
        return path.read_text().splitlines() if path.exists() else []

    def wait_until_told(self, name, count=1):
        wait_until(lambda: len(self.told(name)) >= count)
        return self.told(name)

    def open(self, gate):
        (self._board / gate).touch()

    def start(self, *arguments, cwd=None, **options):
        process = subprocess.Popen(
            [sys.executable, "-m", "cloudrl", *arguments],
            cwd=cwd or self.root,
            env=os.environ | _NO_WAY_OUT,
            encoding="utf-8",
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | options,
        )
        self._processes.append(process)
        return process

    def finish(self, process, code=0):
        stdout, stderr = process.communicate()
        ended = subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
        return _checked(ended, code)

    def run(self, *arguments, code=0, cwd=None, **options):
        """Runs a command to its end. Unlike `start`, it need not import cloudrl anew."""
        may_fork, env = self._fork_server and not options, os.environ | _NO_WAY_OUT
        if may_fork and (ended := self._fork_server.run(arguments, cwd or self.root, env)):
            return _checked(ended, code)
        return self.finish(self.start(*arguments, cwd=cwd, **options), code)

    def answer(self, reply, *arguments, code=0):
        """Runs it on a terminal, with a reply typed ahead. Returns what the terminal shows."""
        keyboard, terminal = pty.openpty()
        if reply:
            os.write(keyboard, f"{reply}\n".encode())
        process = self.start(*arguments, stdin=terminal, stderr=terminal)
        os.close(terminal)
        screen = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(keyboard, 4096):
                screen += chunk
        os.close(keyboard)
        self.finish(process, code)
        return screen.decode()

    def json(self, command, *arguments, **options):
        return json.loads(self.run(command, "--json", *arguments, **options).stdout)

    def states(self, *arguments):
        return [run["state"] for run in self.json("status", *arguments)["runs"]]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


def _checked(ended, code):
    assert ended.returncode == code, f"exit code {ended.returncode}\n{ended.stdout}\n{ended.stderr}"
    return ended


def outputs(run):
    """The files of a run in a folder store, with their text."""
    folder = Path(run["path"])
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text(errors="replace") for path in files}


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="session")
def fork_server():
    with contextlib.closing(ForkServer()) as server:
        yield server


@pytest.fixture
def study(tmp_path, monkeypatch, fork_server):
    root, board, scratch = (tmp_path / name for name in ("study", "board", "scratch"))
    for folder in (root, board, scratch):
        folder.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("BOARD", str(board))
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    study = Study(root, board, fork_server)
    yield study
    study.close()


# Text that a shell, a template or an encoding would spoil.
AWKWARD = [
    "two words",
    "",
    'it\'s "quoted"',
    "$HOME; `id` && $(id) | *",
    "{braces} {} {{x}} Ref::name",
    "héllo 世界 🙂",
    "line\nbreak\\",
    "[bold]-1",
]
