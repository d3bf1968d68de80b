"""Executes one claimed attempt: prepares its folder, watches its command and stores its files."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cloudrl.core.errors import CloudrlError
from cloudrl.core.failure_causes import explained
from cloudrl.core.metrics.points import Segment
from cloudrl.core.records import FINISHED, AttemptReport, Run, State
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import stored_segments
from cloudrl.core.store.root import Damaged
from cloudrl.runner import earlier_attempts, notes
from cloudrl.runner.checkpoints.whole import Start
from cloudrl.runner.job import Job
from cloudrl.runner.monitor import gpu_usage, usage
from cloudrl.runner.monitor.observers import Observers
from cloudrl.runner.monitor.reads import Reads
from cloudrl.runner.monitor.schedule import Backoff, Tasks, scheduled
from cloudrl.runner.monitor.stop import may_be_crashing
from cloudrl.runner.outputs.container import Container, rescue_outputs
from cloudrl.runner.outputs.full_disk import complains_of_room, has_room, is_full
from cloudrl.runner.outputs.storage import storage_for
from cloudrl.runner.outputs.summary import may_need_summary, summarise
from cloudrl.runner.process.command import Command
from cloudrl.runner.process.environment import environment
from cloudrl.runner.process.launch import prepare_launch
from cloudrl.runner.process.log import Log
from cloudrl.runner.process.software import SoftwareRecorder
from cloudrl.runner.salvage import no_room
from cloudrl.runner.shutdown import Interrupted

if TYPE_CHECKING:
    from cloudrl.runner.nodes.gang import Gang

_MONITOR_AFTER = 0.05  # seconds; a command that ends sooner needs no monitoring threads


class Attempt:
    def __init__(self, job: Job, run: Run, number: int, spent: float) -> None:
        """Makes the attempt's folder and log. Earlier attempts have `spent` part of the timeout."""
        self._job = job
        self._spent = spent
        self._run = run
        self._number = number
        self._settings = job.plan.settings
        self._secrets = job.secrets
        self._storage = storage = storage_for(job.records, run, number, job.secrets)
        storage.begin()
        self._workspace = storage.workspace
        self._log = log = Log(storage.log, job.secrets)
        self._observers = Observers(self._settings, run, storage, job.secrets, log.note)
        self._files = files = RunFiles(job.records, run)
        self._software = SoftwareRecorder(files, number, storage.attempt_folder)
        self._reads = Reads(self._workspace, number)
        self._gpus = gpu_usage.GpuMeter(self._settings, job.environment.owns_gpus, self._log.note)
        self._meter = usage.Meter(self._gpus)
        self._step_rate = usage.StepRate()
        self._backoff = Backoff()
        self._container: Container | None = None
        self._command: Command | Gang | None = None
        self._gang: Gang | None = None
        self._cancelled: str | None = None
        self._torn: set[str] = set()
        self._began = time.monotonic()

    def execute(self, may_retry: bool) -> AttemptReport:
        """Runs the command, and returns once the outputs and the report are stored."""
        with contextlib.closing(self._log), contextlib.ExitStack() as helpers:
            report = self._prepare_and_run(helpers)
            for warning in self._secrets.mask_outputs(self._workspace):
                report = replace(report, warnings=[*report.warnings, warning])
                self._log.note(warning)
        if may_retry and report.state == "failed":
            report = replace(report, retrying=True)
        self._storage.save_outcome(report, self._torn, self._observers.full_disk)
        needs_summary = may_need_summary(report, self._number, self._storage.attempt_folder)
        try:
            self._job.retry(lambda: self._storage.finish(report, self._torn))
        except OSError as error:
            if is_full(error):
                raise no_room(self._job.records, self._run) from error
            raise
        except CloudrlError as error:
            if not self._job.project:  # a worker's disk may not outlast its job
                raise
            raise CloudrlError(
                f"{str(error).rstrip('.')}. The outputs of run {self._run.id[:8]} are safe in "
                f"{self._workspace.folder} on this machine, where `cloudrl resume` uploads them."
            ) from error
        if needs_summary:
            summarise(self._job, self._run, self._number)
        return report

    def _prepare_and_run(self, helpers: contextlib.ExitStack) -> AttemptReport:
        try:
            with self._job.shutdown.interruptible():
                self._storage.prepare(self._job, self._log.note)
                earlier, points, saves = self._job.retry(self._history)
                self._observers.continue_from(self._number - 1, earlier, points, saves)
                start = self._observers.choose_start(saves, self._job.retry(self._endings))
                self._reads.names = earlier.reads if earlier else self._reads.names
                if self._observers.stop.met and self._job.retry(
                    lambda: earlier_attempts.was_crashing(self._files, self._number - 1)
                ):
                    self._observers.stop.forget()
                if not (start or self._observers.stop.met):
                    self._storage.restore_checkpoint(self._job, self._log.note)
            if self._observers.stop.met:  # by an attempt whose runner did not live to see it
                self._observers.read(final=True)
                note = notes.about_success(self._observers, self._settings, self._run)
                return self._report("succeeded", note)
            self._command = command = self._start(helpers, start)
        except Interrupted:
            return self._report("interrupted", self._job.shutdown.reason)
        except (CloudrlError, OSError) as error:
            self._log.note(f"could not start: {error}")
            return self._report("failed", f"could not start: {error}", full_disk=is_full(error))
        return self._supervise(command)

    def _monitored(self) -> contextlib.AbstractContextManager[None]:
        """Repeats the monitoring tasks on threads of their own, until the context ends."""
        tasks = Tasks(
            read_metrics=self._read_metrics,
            has_a_metric_file_changed=self._observers.has_a_file_changed,
            look_for_cancel=self._look_for_cancel,
            store_progress=self._store_progress,
            record_software=self._software.update,
            sync=self._sync,
            meter=self._meter,
            gpus=self._gpus,
        )
        context = (self._backoff, self._settings, self._run, self._storage, self._log.note)
        return scheduled(tasks, *context)

    def _supervise(self, command: Command | Gang) -> AttemptReport:
        with contextlib.ExitStack() as monitoring:
            try:
                is_monitored = False
                while not (ending := self._watch(command)):
                    if not is_monitored and self._seconds() >= _MONITOR_AFTER:
                        is_monitored = True
                        monitoring.enter_context(self._monitored())
                state, reason = ending
                if state == "timed_out":
                    self._log_stacks(command)
                is_crashing = may_be_crashing(self._last_lines_of_all())
                if state == "succeeded" and is_crashing:  # exit handlers may take seconds
                    command.await_exit(self._settings.grace)
                if state == "succeeded" and command.returncode != 0 and self._job.shutdown.reason:
                    state, reason = self._why_shut_down()
                if command.returncode is None:
                    self._observers.note_stop()
            finally:
                command.end(self._settings.grace)
                monitoring.close()
                self._meter.finish()
                self._log.flush()
        self._reads.finish(self._gang.reads_elsewhere if self._gang else ())
        lost = rescue_outputs(self._container) or self._lost_to_full_disk()
        self._torn = command.torn_files
        self._workspace.place.look_above()
        self._observers.read(final=True, finished=command.returncode == 0, torn=self._torn)
        # When the whole machine stops, the command gets a signal that we know nothing of.
        may_be_prompted = state == "interrupted" and self._job.shutdown.may_have_reached_command
        ended_well = command.finished_unprompted and not may_be_prompted
        answered = command.answered_sigterm and not self._torn
        self._observers.conclude(
            ended_well, answered, has_failed=bool(self._gang and self._gang.has_a_rank_failed)
        )
        self._observers.warnings += notes.about_outputs(self._workspace, self._secrets)
        self._record_software()
        crashed = is_crashing if state == "interrupted" else command.crashed
        lines = raised = None
        if ended_well or (self._observers.stop.met and not crashed):
            state = "succeeded"
        elif (state, reason) == ("failed", None) or (state == "succeeded" and crashed):
            state, reason, lines, raised = command.failure()
        if state == "succeeded" and lost:
            state, reason = "failed", lost
        if state == "succeeded":
            reason = notes.about_success(self._observers, self._settings, self._run)
        full_disk = state == "failed" and self._has_met_full_disk()
        exception = raised.as_printed(self._log.last_lines(None)) if raised else None
        return self._report(
            state, reason, lines, exception, exit_code=command.returncode, full_disk=full_disk
        )

    def _start(self, stack: contextlib.ExitStack, start: Start | None) -> Command | Gang:
        job = self._job
        if start:
            self._log.note(f"going on from the checkpoint {start.resumed}")
        if self._settings.node_count > 1:
            return self._start_gang(stack, start)
        launch = prepare_launch(job, self._run, self._number, self._workspace, start, stack)
        launch.env.update(self._software.variables(launch.env.get("PATH", "")))
        self._container = launch.container
        self._begin()
        return Command.start(launch, self._see_output, job.shutdown, self._meter.see_exit)

    def _start_gang(self, stack: contextlib.ExitStack, start: Start | None) -> Gang:
        from cloudrl.runner.nodes.gang import Gang  # most runs have one node, and start sooner

        job, run = self._job, self._run
        path = environment(job, run, self._number, self._workspace, job.root).get("PATH", "")
        self._begin()
        self._gang = Gang(job, self._storage, self._log, self._backoff.wake)
        self._gang.start(run, self._number, start, self._software.variables(path), stack)
        return self._gang

    def _begin(self) -> None:
        """Starts the clocks and the watch for reads, just before the command."""
        self._reads.watch(self._job.code.get(code)[1] if (code := self._settings.code) else ())
        if self._job.shutdown.is_due():  # preparing may have taken long
            raise Interrupted
        self._began = time.monotonic()
        self._meter.begin()
        self._backoff.wake()

    def _see_output(self, data: bytes) -> None:
        self._backoff.wake()
        self._log.write(data)

    def _watch(self, command: Command | Gang) -> tuple[State, str | None] | None:
        """Waits a moment. Returns the attempt's state and reason if it must end now."""
        timeout, stop = self._settings.timeout, self._observers.stop
        command.wait()
        if command.returncode is not None:
            self._job.shutdown.await_own_signal()
        seconds = self._gang.seconds if self._gang else self._seconds()
        stop.see_time(seconds)
        if self._log.error and self._settings.metrics_pattern:
            return "failed", f"its log could not be written: {self._log.error}"
        # Before the exit code: a script that is told to stop may well exit with 0.
        if self._job.shutdown.reason:
            return self._why_shut_down()
        if command.returncode == 0 or stop.met:
            return "succeeded", None
        if self._cancelled:
            return "cancelled", self._cancelled
        if command.returncode is not None:
            return "failed", None  # the reason is known once everything has ended
        if self._observers.pruner.reason:
            return "pruned", self._observers.pruner.reason
        if timeout is not None and self._spent + seconds >= timeout:
            return "timed_out", f"still running after its timeout of {timeout:g} s"
        return None

    def _log_stacks(self, command: Command | Gang) -> None:
        def announce(pid: int) -> None:
            self._log.note(f"timed out; the stack of Python process {pid} follows")

        with self._log.aside():  # the last lines stay the script's own
            if command.print_stacks(announce):
                self._observers.warnings.append("its log shows where Python was at the timeout")

    def _why_shut_down(self) -> tuple[State, str | None]:
        """Returns the state after a signal: cancelled if a marker exists, or else interrupted."""
        try:
            cancelled = self._cancelled or self._job.cancel_reason(self._run)
        except CloudrlError as error:
            self._log.note(str(error))
            cancelled = None
        return ("cancelled", cancelled) if cancelled else ("interrupted", self._job.shutdown.reason)

    def _read_metrics(self) -> None:
        self._observe()
        self._step_rate.see(self._observers.step_and_metrics()[0], self._seconds())

    def _look_for_cancel(self) -> None:
        self._cancelled = self._cancelled or self._job.cancel_reason(self._run)

    def _store_progress(self) -> None:
        self._job.records.write_report(self._run, self._number, self._report("running"))

    def _sync(self) -> bool:
        self._observe()
        return self._storage.sync()

    def _observe(self) -> None:
        if self._gang:
            self._observers.watch_nodes(self._gang.unfinished_files)
        else:
            self._observers.watch(self._has_closed)

    def _has_closed(self, names: Collection[str]) -> bool | None:
        paths = [os.path.realpath(self._workspace.path(name)) for name in names]
        return isinstance(self._command, Command) and self._command.has_closed(paths)

    def _endings(self) -> earlier_attempts.Endings:
        return earlier_attempts.endings(self._job.records, self._run, self._number - 1)

    def _history(self) -> tuple[AttemptReport | None, list[Segment], list[bytes]]:
        """Returns the last report and, if they are needed, earlier attempts' points and saves."""
        files, before = self._files, self._number - 1
        report = earlier_attempts.last_report(self._job.records, self._run, before)
        saves = earlier_attempts.saves(files, before) if self._settings.checkpoints else []
        segments = stored_segments(files, before)
        try:
            if self._settings.checkpoints or report is None or report.exit_code is None:
                return report, list(segments), saves
            self._observers.earlier_steps.learn(segments)  # which needs none of them kept
        except Damaged as error:
            self._log.note(str(error))
        return report, [], saves

    def _lost_to_full_disk(self) -> str | None:
        """Returns why the run must fail, if its files or its printed metrics may not be whole."""
        if error := next((log.error for log in self._logs if log.error), None):
            if self._log.error and self._settings.metrics_pattern:
                return f"its log could not be written: {error}"
            self._observers.warnings.append(f"part of its log could not be written: {error}")
        if complains_of_room(self._last_lines_of_all()) and self._has_met_full_disk():
            return "it could not write all its files, as the disk was full"
        return None

    @property
    def _logs(self) -> list[Log]:
        return self._gang.logs if self._gang else [self._log]

    def _last_lines_of_all(self) -> list[str]:
        return [line for log in self._logs for line in log.last_lines()]

    def _has_met_full_disk(self) -> bool:
        return is_full(self._log.error) or not has_room(self._storage.attempt_folder)

    def _record_software(self) -> None:
        try:
            self._software.finish()
        except (CloudrlError, OSError) as error:  # the outcome matters more
            self._log.note(f"its Python and packages could not be recorded: {error}")

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _report(
        self,
        state: State,
        reason: str | None = None,
        lines: list[str] | None = None,
        exception: str | None = None,
        **more: Any,
    ) -> AttemptReport:
        if lines is None:
            lines = [] if state in ("running", *FINISHED) else self._log.last_lines()
        if state == "failed" and reason:
            reason = explained(reason, exception or "", *lines[-3:], from_script=True)
        report = AttemptReport(
            state,
            round(self._seconds(), 3),
            reason=reason,
            last_lines=lines,
            exception=exception,
            usage=(self._gang or self._meter).usage,
            steps_per_second=self._step_rate.per_second if state == "running" else None,
            software=self._software.digest,
            reads=None if state == "running" else self._reads.names,
            **more,
        )
        return self._observers.describe(report)
