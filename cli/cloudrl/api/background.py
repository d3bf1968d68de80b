"""Calls a function of the API in a process of its own, which goes on after this one has ended.

Until its runs have started, that process passes its questions, notes and errors to the caller.
"""

import contextlib
import functools
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar, cast

from cloudrl import api
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.spec.project import Project
from cloudrl.state.drivers import log_path
from cloudrl.state.status import Status

log = logging.getLogger("cloudrl")

_QUESTIONS = ("ask", "confirm", "approve")
# With the caller's import path, in which no file of the project's can shadow a module.
_START = "import sys; sys.path[:] = sys.argv[2:]; import {0} as it; it.serve(int(sys.argv[1]))"


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound=Status)


def detachable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a function that starts runs obey its keyword `detach`."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if kwargs.get("detach") and not kwargs.get("dry_run"):
            return cast(Result, _in_background(function.__name__, args, kwargs))
        return function(*args, **kwargs)

    return call


def _in_background(function: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Status:
    """Returns the status once the runs have started, or the last if nothing needs the process."""
    if keywords.get("wait"):
        raise Refused("--detach returns at once. Leave out --wait, and use `cloudrl wait NAME`.")
    if keywords.get("translate"):
        raise Refused("Only `submit`, `tune` and `resume` can detach. Leave it out.")
    questions = {key: keywords[key] for key in _QUESTIONS if callable(keywords.get(key))}
    plain = {k: v for k, v in keywords.items() if k not in (*questions, "progress", "detach")}
    ours, theirs = Pipe()
    # Runners inherit its stderr, and would keep a terminal or a pipe open.
    with ours, tempfile.NamedTemporaryFile("r", errors="replace") as printed:
        with theirs, open(printed.name, "ab") as stderr:
            starter = subprocess.Popen(
                [sys.executable, "-c", _START.format(__name__), str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            ours.send((function, args, plain, list(questions)))
            return _attend(ours, printed, questions)
        except (EOFError, ConnectionError):
            raise CloudrlError("The detached process died. Try this without --detach.") from None
        except BaseException:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(starter.pid, signal.SIGTERM)
            raise
        finally:
            starter.wait()


def _attend(
    process: Connection, printed: IO[str], questions: Mapping[str, Callable[[str], Any]]
) -> Status:
    while True:
        has_spoken = process.poll(0.2)
        for line in printed.read().splitlines():  # an image's build, or a traceback
            log.info("%s", line)
        if not has_spoken:
            continue
        kind, content = process.recv()
        if kind == "status":
            status: Status = content
            return status
        if kind == "error":
            raise content
        if kind == "note":
            log.log(content[0], "%s", content[1])
        else:
            process.send(questions[kind](content))


def serve(descriptor: int) -> None:
    """Is that process."""
    if os.fork():  # so that the caller has no child to wait for
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # runs get their grace period
    caller = _Caller(Connection(descriptor))
    log.addHandler(caller)
    log.setLevel(logging.INFO)
    function, args, keywords, questions = caller.connection.recv()
    keywords |= {key: functools.partial(caller.ask, key) for key in questions}
    try:
        caller.finish(getattr(api, function)(*args, **keywords, progress=caller.show))
    except CloudrlError as error:
        caller.fail(error)
    except KeyboardInterrupt:
        sys.exit("It was told to stop.")


class _Caller(logging.Handler):
    """Whoever gets the process's output: the caller at first, and then the log."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        self._show: Callable[[Status], None] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._show:
            print(record.getMessage(), file=sys.stderr)
        else:
            self.connection.send(("note", (record.levelno, record.getMessage())))

    def ask(self, key: str, question: str) -> Any:
        self.connection.send((key, question))
        return self.connection.recv()

    def show(self, status: Status) -> None:
        with self.lock or contextlib.nullcontext():  # runs' threads log too
            self._show = self._show or self._leave(status)
        self._show(status)

    def finish(self, status: Status) -> None:
        if self._show:
            from cloudrl.ui.terminal.status import print_outcome

            print_outcome(status, as_json=False, columns=())
        else:
            self.connection.send(("status", status))

    def fail(self, error: CloudrlError) -> None:
        if self._show:
            sys.exit(f"Error: {error}")
        self.connection.send(("error", error))

    def _leave(self, status: Status) -> Callable[[Status], None]:
        path = log_path(Project.around(Path.cwd()), status.experiment)
        path.parent.mkdir(parents=True, exist_ok=True)
        log.info("Process %d goes on in the background, and prints to %s.", os.getpid(), path)
        with path.open("a") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        started = sum(run.held for run in status.runs)
        with self.connection:
            self.connection.send(("status", replace(status, detached=True, started=started)))
        from cloudrl.ui.terminal.progress import Board  # only now, as it looks at where it prints

        return Board().update
