"""Runs `python -m cloudrl` as a fork of a process that has already imported it.

Imports take most of a short command's time, and the tests give thousands of commands. Each is
still a process of its own, with its own folder, variables, session and pipes.
"""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_LIBRARIES = ["boto3", "jinja2", "optuna", "rich.progress", "scipy.special"]
# These are programs, or need a library that reads the user's settings when it is imported.
_NOT_IMPORTED = ("__main__", ".cluster", ".deploy", ".paper", ".starter", ".startup", ".trainer")
_READ_AT_START = ("LANG", "LC_", "LD_", "PYTHON", "TZ")


def _inherited():
    """Describes what a new Python would take from this thread, and a fork could not."""
    thread = Path("/proc/thread-self")
    return [
        {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_START)},
        (thread / "ns/net").readlink(),
        (thread / "limits").read_text(),
        os.sched_getaffinity(0),
    ]


class ForkServer:
    """A test's handle on the server, which starts with the first command."""

    def __init__(self):
        self._usual = sys.platform == "linux" and _inherited()
        self._env = dict(os.environ)  # before any test has changed it
        self._busy = threading.Lock()
        self._process = None

    def run(self, arguments, cwd, env):
        """Returns the `CompletedProcess`, or None if the command needs a new Python."""
        if not (self._usual and self._usual == _inherited() and self._busy.acquire(blocking=False)):
            return None
        try:
            return self._run([os.fsdecode(each) for each in arguments], os.path.abspath(cwd), env)
        finally:
            self._busy.release()

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._socket.close()
            self._process = None

    def _start(self):
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                cwd=Path(__file__).parents[2],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # Python notes at its start what kind of file these are
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def _run(self, arguments, cwd, env):
        if not self._process:
            self._start()
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._socket, [b"."], writers)
        for writer in writers:
            os.close(writer)
        pid, threads = None, ThreadPoolExecutor()
        try:
            self._socket.sendall(json.dumps([arguments, cwd, env]).encode() + b"\n")
            pid = self._read_number()
            stdout, stderr = threads.map(_read_to_end, readers)
            return subprocess.CompletedProcess(arguments, self._read_number(), stdout, stderr)
        except BaseException:  # such as the test's timeout
            if pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.close()
            raise
        finally:
            threads.shutdown(wait=False)

    def _read_number(self):
        with contextlib.suppress(ConnectionError):
            if number := self._socket.recv(4, socket.MSG_WAITALL):
                return int.from_bytes(number, "big", signed=True)
        raise RuntimeError(f"The fork server has ended:\n{self._process.stderr.read().decode()}")


def _read_to_end(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def _import_all(name):
    module = importlib.import_module(name)
    for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        if not inner.name.endswith(_NOT_IMPORTED):
            _import_all(inner.name)


def _serve(connection):
    """Forks for each request. It returns only in the fork, with that request."""
    while pipes := socket.recv_fds(connection, 1, 2)[1]:
        with connection.makefile("rb") as lines:
            request = json.loads(lines.readline())
        if not (pid := os.fork()):
            return pipes, *request
        for pipe in pipes:
            os.close(pipe)
        connection.sendall(pid.to_bytes(4, "big"))
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        connection.sendall(code.to_bytes(4, "big", signed=True))
    sys.exit()


def main():
    _import_all("cloudrl")
    for library in _LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        pipes, arguments, cwd, env = _serve(connection)
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, pipe in enumerate(pipes, start=1):
        os.dup2(pipe, number)
        os.close(pipe)
    sys.path[0], sys.argv[1:], tempfile.tempdir = cwd, arguments, None
    runpy.run_module("cloudrl", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
