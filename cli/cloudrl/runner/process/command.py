"""Starts the user's command, passes on its output, and ends every process that it started."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from cloudrl.runner.process import orphans, processes
from cloudrl.runner.process.exit_causes import ExitCauses, Failure
from cloudrl.runner.process.launch import Launch
from cloudrl.runner.shutdown import Shutdown

_TICK = 0.1
_KILL_TIMEOUT = 10  # a process stuck in a driver outlasts even SIGKILL
_MOST_STACKS = 8
_STACK_TIMEOUT = 0.5


@dataclass
class Command:
    _process: subprocess.Popen[bytes]
    _pipes: contextlib.ExitStack
    _output: int | None  # the descriptor of what it prints, until that ends
    _on_output: Callable[[bytes], None]
    _shutdown: Shutdown
    _spared: int | None  # a child of the runner's that must outlast the command
    _on_exit: Callable[[int, resource.struct_rusage], None]
    _exit_causes: ExitCauses
    _is_runtime: bool
    _open_when_signalled: set[str] = field(default_factory=set)
    _open_in_the_dying: set[str] = field(default_factory=set)
    _escaped: set[int] = field(default_factory=set)  # processes that have left its group
    _was_prompted: bool = False
    _was_signalled: bool = False

    @classmethod
    def start(
        cls,
        launch: Launch,
        on_output: Callable[[bytes], None],
        shutdown: Shutdown,
        on_exit: Callable[[int, resource.struct_rusage], None],
    ) -> Command:
        argv, folder, env, spared = launch.argv, launch.folder, launch.env, launch.display_server
        with contextlib.ExitStack() as stack:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
            process = orphans.spawn_group(argv, stack, cwd=folder, env=env, **pipes)
            assert process.stdout
            output = stack.enter_context(process.stdout).fileno()
            given = (on_output, shutdown, spared, on_exit, launch.exit_causes, launch.is_runtime)
            return cls(process, stack.pop_all(), output, *given)

    @property
    def returncode(self) -> int | None:
        """The exit code: negative after a signal, and None while it runs."""
        return self._process.returncode

    @property
    def finished_unprompted(self) -> bool:
        """Whether the command exited with 0 by itself, and not in answer to the runner's signal."""
        return self.returncode == 0 and not self._was_prompted

    @property
    def crashed(self) -> bool:
        """Whether the command failed by itself, and not because of the runner's signal."""
        was_stopped = self._was_prompted or (self._was_signalled and self._was_killed)
        return bool(self.returncode) and not was_stopped

    @property
    def answered_sigterm(self) -> bool:
        """Whether the command ended in good order, as one that handles SIGTERM does."""
        return self.returncode in (0, 128 + signal.SIGTERM)

    @property
    def torn_files(self) -> set[str]:
        """The files that the command was writing when the runner's signal killed it."""
        return self._open_when_signalled if self._was_killed else self._open_in_the_dying

    @property
    def _was_killed(self) -> bool:
        return self.returncode in (-signal.SIGTERM, -signal.SIGKILL)

    def failure(self) -> Failure:
        """Says why the command, which has exited with an error, did so."""
        return self._exit_causes.failure(self.returncode or 0)

    def has_closed(self, paths: Iterable[str]) -> bool | None:
        """Tells whether the command has closed these real paths and lives on. Only Linux tells."""
        if sys.platform != "linux":
            return None
        if not processes.open_for_writing(self._descendants()).isdisjoint(paths):
            return False
        try:  # a death closes them too, and so may a signal that reached it before us
            has_ended = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return not (has_ended or self._shutdown.reason)

    def wait(self) -> None:
        """Waits a moment, passing on any output."""
        if self._shutdown.wait(_TICK, self._output):
            self._read()
        self._reap()

    def await_exit(self, seconds: float) -> None:
        """Waits this long for the command to end by itself, unless the runner must stop."""
        deadline = time.monotonic() + seconds
        while self.returncode is None and time.monotonic() < deadline and not self._shutdown.reason:
            self.wait()

    def print_stacks(self, announce: Callable[[int], None]) -> bool:
        """Makes each Python process print its stack in turn. Returns whether there was any."""
        pids = list(filter(processes.shows_stack, self._descendants()))[:_MOST_STACKS]
        for pid in pids:
            announce(pid)
            _send(pid, processes.STACK_SIGNAL)
            self._await_stack()
        # Any signal ends a wait such as `signal.pause()`, and the script may then run to its end.
        self._was_prompted = bool(pids) and self.returncode is not None
        return bool(pids)

    def end(self, grace: float, is_overdue: Callable[[], bool] = bool) -> None:
        """Ends every process: SIGTERM, the grace period unless that is cut short, then SIGKILL."""
        try:
            if is_alive := self._anything_alive():
                self._was_prompted |= self.returncode is None and self._could_answer_sigterm()
                self._signal(signal.SIGTERM)
                deadline = time.monotonic() + grace
                while time.monotonic() < deadline and not self._shutdown.is_overdue:
                    if is_overdue() or not self._anything_alive():
                        break
                    self.wait()
            deadline = time.monotonic() + _KILL_TIMEOUT
            while is_alive and self._anything_alive() and time.monotonic() < deadline:
                self._signal(signal.SIGKILL)
                self.wait()
            while self._output is not None and self._shutdown.wait(0, self._output):
                self._read()
        finally:
            self._pipes.close()

    def _await_stack(self) -> None:
        """Passes on output until some has come and then paused."""
        deadline, has_begun = time.monotonic() + _STACK_TIMEOUT, False
        while time.monotonic() < deadline and not self._shutdown.reason:
            if self._shutdown.wait(_TICK, self._output):
                self._read()
                has_begun = True
            elif has_begun:
                break
        self._reap()

    def _read(self) -> None:
        assert self._output is not None
        data = os.read(self._output, 2**16)
        if data:
            self._on_output(data)
        else:
            self._output = None

    def _reap(self) -> bool:
        """Collects the children that have ended, adopted ones too. Returns whether any is left."""
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self._on_exit(pid, used)
            if pid == self._process.pid:
                self._process.returncode = processes.exit_code(status)

    def _anything_alive(self) -> bool:
        has_children = self._reap() and (self._spared is None or bool(self._descendants()))
        self._escaped = {pid for pid in self._escaped if _send(pid, 0)}
        return has_children or bool(self._escaped) or _send(-self._process.pid, 0)

    def _could_answer_sigterm(self) -> bool:
        if processes.reaction_to_sigterm(self._process.pid) == "dies":
            return False
        return any(processes.reaction_to_sigterm(pid) != "ignores" for pid in self._descendants())

    def _descendants(self) -> dict[int, int]:
        groups = processes.descendants()
        return {pid: group for pid, group in groups.items() if group != self._spared}

    def _signal(self, number: int) -> None:
        groups = self._descendants()
        self._open_when_signalled = processes.open_for_writing(groups) or self._open_when_signalled
        if self.returncode is None:  # a launcher such as `uv run` outlives the script that it runs
            self._was_signalled = True
            may_survive = groups if number == signal.SIGTERM else {}
            survivors = {pid for pid in may_survive if processes.reaction_to_sigterm(pid) != "dies"}
            dying = processes.open_for_writing(groups.keys() - survivors)
            self._open_in_the_dying |= dying - processes.open_for_writing(survivors)
        # Those that left the group are remembered: macOS hides them once their parent is gone.
        self._escaped |= {pid for pid, group in groups.items() if group != self._process.pid}
        targets = [-self._process.pid, *self._escaped]
        if self._is_runtime and number == signal.SIGTERM:
            # Its children are the command, which it signals, and what keeps the image mounted.
            targets = [pid for pid in groups if processes.parent_of(pid) != self._process.pid]
        for target in targets:
            _send(target, number)


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):  # macOS answers EPERM for a group of zombies
        return False
    return True
