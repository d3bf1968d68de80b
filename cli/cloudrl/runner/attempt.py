"""One claimed attempt at a run: prepare its folder, watch its command, store what it made."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from cloudrl.errors import CloudrlError
from cloudrl.runner import processes, wandb
from cloudrl.runner.causes import OUT_OF_MEMORY, explained
from cloudrl.runner.checkpoints import Checkpoints
from cloudrl.runner.command import Command
from cloudrl.runner.display import Display, virtual_display
from cloudrl.runner.environment import environment, with_free_port, with_project_programs
from cloudrl.runner.job import Job
from cloudrl.runner.log import Log
from cloudrl.runner.metrics import is_metric_file
from cloudrl.runner.shutdown import Interrupted
from cloudrl.runner.stop import StopRule, StopWatch
from cloudrl.runner.storage import storage_for
from cloudrl.runner.timers import Timers
from cloudrl.runner.tracker import Tracker
from cloudrl.store.layout import EVERY_RUN, LOG, METRICS
from cloudrl.store.records import Report, Run, State, decode

_READ_METRICS_EVERY = 0.5


class Attempt:
    def __init__(self, job: Job, run: Run, number: int) -> None:
        self._job = job
        self._run = run
        self._number = number
        self._settings = job.plan.settings
        self._storage = storage_for(job, run, number)
        self._workspace = self._storage.workspace
        secrets = (os.environ.get(name, "") for name in self._settings.secrets)
        self._log = Log(self._storage.records / LOG, secrets)
        self._stop = StopWatch(decode(StopRule, rule) for rule in self._settings.stop)
        rule = self._settings.checkpoints
        self._checkpoints = Checkpoints(rule, self._workspace, self._log.note) if rule else None
        watchers = [each.see for each in (self._stop, self._checkpoints) if each]
        self._tracker = Tracker(self._storage.records / METRICS, watchers, self._log.note)
        self._cancelled: str | None = None
        # Outside a container of its own, the count would be of other runs too.
        self._earlier_kills = math.inf if job.root else processes.out_of_memory_kills()
        self._torn: set[str] = set()
        self._began = time.monotonic()

    def make(self) -> Report:
        """Returns once the outputs are stored."""
        try:
            with contextlib.ExitStack() as helpers:
                report = self._prepare_and_run(helpers)
            self._storage.finish(report.state, self._torn)
            return report
        finally:
            self._log.close()

    def _prepare_and_run(self, helpers: contextlib.ExitStack) -> Report:
        try:
            with self._job.shutdown.abruptly():
                self._storage.prepare(self._log.note)
                earlier = self._job.patiently(self._earlier_report)
                self._tracker.continue_from(earlier, self._metric_files(in_code_too=True))
                if self._checkpoints:
                    self._checkpoints.continue_from(earlier.checkpoints if earlier else [])
            wants_display = self._settings.virtual_display
            command = self._start(
                helpers.enter_context(virtual_display()) if wants_display else None
            )
        except Interrupted:
            return self._report("interrupted", self._job.shutdown.reason)
        except (CloudrlError, OSError) as error:
            self._log.note(f"could not start: {error}")
            return self._report("failed", f"could not start: {error}")

        timers = Timers(self._log.note)
        timers.every(_READ_METRICS_EVERY, self._read_metrics)
        timers.every(self._storage.poll_every, self._exchange_news)
        timers.every(self._settings.sync_every, self._sync)
        try:
            state, reason = self._watch(command, timers)
        finally:
            command.end(self._settings.grace)
            timers.stop()
            self._log.flush()
        self._torn = command.torn_files
        self._tracker.read(self._metric_files(), final=True)
        self._stop.see_time(self._seconds())
        if self._checkpoints:
            self._checkpoints.update(final=command.returncode == 0, torn=self._torn)
        if state == "succeeded":
            reason = self._success_note()
        return replace(self._report(state, reason), exit_code=command.returncode)

    def _start(self, display: Display | None) -> Command:
        root = self._job.root
        argv = with_free_port(self._run.argv(str(self._workspace.output)))
        folder = self._workspace.folder if self._settings.code else root or Path.cwd()
        for_wandb = self._job.patiently(lambda: wandb.variables(self._job, self._run, self._number))
        env = environment(self._run, self._number, self._settings, self._workspace, root, for_wandb)
        self._began = time.monotonic()
        return Command(
            with_project_programs(argv, root) if root else argv,
            str(folder),
            {**env, "DISPLAY": display.name} if display else env,
            self._log.write,
            self._job.shutdown,
            spared=display.pid if display else None,
        )

    def _watch(self, command: Command, timers: Timers) -> tuple[State, str | None]:
        timeout = self._settings.timeout
        while True:
            command.wait()
            if timers.crash:
                raise timers.crash
            if self._log.error:
                return "failed", f"its log could not be written: {self._log.error}"
            # Before the exit code: a script that is told to stop may well exit with 0.
            if self._job.shutdown.reason:
                return self._why_shut_down()
            if command.returncode == 0 or (self._stop.met and command.returncode is None):
                return "succeeded", None
            if self._cancelled:
                return "cancelled", self._cancelled
            if command.returncode is not None:
                return "failed", self._why_failed(command.returncode)
            if timeout is not None and self._seconds() >= timeout:
                return "timed_out", f"still running after its timeout of {timeout:g} s"
            timers.start_due()

    def _why_failed(self, returncode: int) -> str:
        # In a pack, the process that the kernel killed may have been another run's.
        is_suspect = (self._settings.pack or 1) == 1 or returncode in (-signal.SIGKILL, 137)
        if is_suspect and processes.out_of_memory_kills() > self._earlier_kills:
            return OUT_OF_MEMORY
        return _describe_exit(returncode)

    def _why_shut_down(self) -> tuple[State, str | None]:
        """A queue cancels a job with the same signal that a dying host sends."""
        try:
            cancelled = self._cancelled or self._cancel_reason()
        except CloudrlError as error:
            self._log.note(str(error))
            cancelled = None
        return ("cancelled", cancelled) if cancelled else ("interrupted", self._job.shutdown.reason)

    def _read_metrics(self) -> None:
        self._tracker.read(self._metric_files())
        self._stop.see_time(self._seconds())
        if self._checkpoints:
            self._checkpoints.update()

    def _exchange_news(self) -> None:
        self._cancelled = self._cancelled or self._cancel_reason()
        self._job.experiment.write_report(self._run, self._number, self._report("running"))

    def _sync(self) -> None:
        self._read_metrics()
        self._storage.sync()

    def _cancel_reason(self) -> str | None:
        return self._job.experiment.cancel_reason(self._job.plan.id, self._run.key, EVERY_RUN)

    def _earlier_report(self) -> Report | None:
        experiment = self._job.experiment
        for number in range(self._number - 1, 0, -1):
            mark = experiment.end_mark(self._run, number) or "running"
            report = experiment.report(self._run, number, mark)
            if report:
                return report
        return None

    def _metric_files(self, in_code_too: bool = False) -> list[str]:
        names = set(self._workspace.outputs(is_metric_file))
        names.update(filter(is_metric_file, self._workspace.code if in_code_too else ()))
        return sorted(os.path.join(self._workspace.folder, name) for name in names)

    def _success_note(self) -> str | None:
        notes = [f"reached {self._stop.met}"] if self._stop.met else []
        if missing := self._stop.never_seen():
            notes += [f"a stop rule had no effect: it wrote no metric named {', '.join(missing)}"]
        if notes:
            return "; ".join(notes)
        if self._checkpoints and not self._checkpoints.listed():
            return "it wrote nothing that matches the checkpoints' glob"
        return None

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _report(self, state: State, reason: str | None = None) -> Report:
        step, metrics = self._tracker.latest()
        lines = [] if state in ("running", "succeeded") else self._log.last_lines()
        if state == "failed" and reason:
            reason = explained(reason, *lines[-3:], from_script=True)
        kept = self._checkpoints.listed() if self._checkpoints else []
        seconds = round(self._seconds(), 3)
        return Report(state, seconds, step, metrics, None, reason, lines, checkpoints=kept)


def _describe_exit(returncode: int) -> str:
    if returncode > 0:
        return f"exit code {returncode}"
    if returncode == -signal.SIGKILL:
        return "killed by SIGKILL, which often means out of memory"
    return f"killed by signal {-returncode} ({signal.strsignal(-returncode)})"
