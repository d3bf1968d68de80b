"""Starts and stops the command on one node of a gang, as the lead says."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from typing import Any

from cloudrl.core.errors import CloudrlError
from cloudrl.core.nodes import Invitation, Node
from cloudrl.core.store.manifest import RunFiles
from cloudrl.runner.checkpoints.whole import Start
from cloudrl.runner.job import Job
from cloudrl.runner.monitor import activity, gpu_usage, usage
from cloudrl.runner.nodes.channel import HEARTBEAT_EVERY, LONGEST_SILENCE, Channel, Message
from cloudrl.runner.nodes.files.own_disk import OwnDisk
from cloudrl.runner.nodes.files.wire import PATIENCE
from cloudrl.runner.nodes.ranks import Ranks
from cloudrl.runner.outputs.container import rescue_outputs
from cloudrl.runner.outputs.storage import BucketStorage, storage_for
from cloudrl.runner.process import lone_ranks, processes
from cloudrl.runner.process.command import Command
from cloudrl.runner.process.environment import free_port
from cloudrl.runner.process.launch import Launch, prepare_launch
from cloudrl.runner.shutdown import Interrupted

_TICK = 0.02


class Agent:
    """Serves one attempt. If it loses the lead, it kills the command at once."""

    def __init__(self, job: Job, invitation: Invitation) -> None:
        self._job, self._shutdown, self._invitation = job, job.shutdown, invitation
        self._rank = job.environment.node
        self._run = next(run for run in job.plan.runs if run.key == invitation.run)
        self._storage = storage_for(job.records, self._run, invitation.attempt, job.secrets)
        self._workspace = self._storage.workspace
        self._gpus = gpu_usage.GpuMeter(job.plan.settings, job.environment.owns_gpus, self._note)
        self._meter = usage.Meter(self._gpus)
        self._orders: dict[str, dict[str, Any]] = {}  # the latest of each kind
        self._command: Command | None = None
        self._has_lost_lead = threading.Event()
        self._credentials: dict[str, Any] = {"token": invitation.token, "node": self._rank}
        self._disk: OwnDisk | None = None  # if this node does not see the lead's folder

    def serve(self) -> None:
        """Returns once the command has ended. Raises OSError if the lead cannot be reached."""
        self._channel = self._connect()
        where: dict[str, Any] = {"host": socket.gethostname(), "address": self._channel.own_address}
        self._channel.send("hello", **self._credentials, port=free_port(), **where)
        for task in (self._listen, self._beat):
            threading.Thread(target=task, daemon=True).start()
        with contextlib.ExitStack() as helpers:
            helpers.callback(self._channel.hang_up)
            try:
                launch = self._prepare(self._await("prepare"), helpers)
                self._channel.send("ready", is_service=launch.is_service)
                self._await("start")
                self._meter.begin()
                command = Command.start(launch, self._pass_on, self._shutdown, self._meter.see_exit)
            except Interrupted:
                self._tell_of_signal()
            except (CloudrlError, OSError) as error:
                self._note(f"could not start: {error}")
                self._channel.send("exited", code=1, reason=f"could not start: {error}")
                self._channel.send("ended")
            else:
                self._command = command
                if self._disk:
                    threading.Thread(target=self._deliver, args=[self._disk], daemon=True).start()
                self._supervise(command)
                self._channel.send("ended", **self._ending(command, launch))
            while not self._has_lost_lead.wait(_TICK):  # which may have yet to read, or to ask
                if self._shutdown.is_overdue if self._disk else self._shutdown.reason:
                    break

    def _connect(self) -> Channel:
        lead = self._invitation
        return Channel(socket.create_connection((lead.address, lead.port), LONGEST_SILENCE))

    def _find_folder(self, landmark: str, helpers: contextlib.ExitStack) -> None:
        """Works in the lead's folder if this node sees it, or else in a copy."""
        storage = self._storage
        if not isinstance(storage, BucketStorage) or (storage.attempt_folder / landmark).exists():
            self._workspace.adopt_leftovers()
            return
        channel = self._connect()
        channel.allow_silence(PATIENCE)
        channel.send("hello", **self._credentials, is_for_files=True)
        self._disk = helpers.enter_context(contextlib.closing(OwnDisk(self._job, storage, channel)))
        files = RunFiles(self._job.records, self._run)
        with self._shutdown.interruptible():
            self._disk.stage(files, self._invitation.attempt, self._open_files)

    def _deliver(self, disk: OwnDisk) -> None:
        delivery: dict[str, Any] = {"problem": "stopped sending its files to node 0"}
        try:
            delivery = disk.deliver(self._note)
        finally:
            self._channel.send("delivered", **delivery)

    def _prepare(self, orders: dict[str, Any], helpers: contextlib.ExitStack) -> Launch:
        self._find_folder(orders["landmark"], helpers)
        nodes, own_address = self._job.plan.settings.node_count, self._channel.own_address
        node = Node(self._rank, nodes, orders["address"], orders["port"], own_address)
        start = Start(*orders["start"]) if orders["start"] else None
        attempt = (self._job, self._run, self._invitation.attempt, self._workspace)
        launch = prepare_launch(*attempt, start, helpers, node, self._invitation.token)
        ranks = Ranks(lambda end: self._channel.send("rank", end=end))
        helpers.callback(ranks.close)
        launch.env.pop("CLOUDRL_WATCHED_RANK", None)  # if it is a run that has submitted this one
        launch.env.update(orders["variables"], **ranks.variables)
        return launch

    def _supervise(self, command: Command) -> None:
        """Waits for the order to stop. Until then, other nodes may need what the command left."""
        has_told = False
        try:
            while not self._must_stop():
                command.wait()
                if command.returncode is not None and not has_told:
                    has_told = True
                    self._shutdown.await_own_signal()
                    if not self._shutdown.reason:  # or the exit may be its answer to that signal
                        reason = command.failure().reason if command.returncode else None
                        self._channel.send("exited", code=command.returncode, reason=reason)
                if question := self._orders.pop("print_stacks", None):
                    self._answer(question, command.print_stacks(self._announce_stack))
            self._tell_of_signal()
        finally:
            command.end(self._job.plan.settings.grace, is_overdue=self._is_overdue)
            self._meter.finish()

    def _ending(self, command: Command, launch: Launch) -> dict[str, Any]:
        if self._disk:
            self._disk.see_end()
        problem = rescue_outputs(launch.container) if self._rank == 0 or self._disk else None
        return {
            "returncode": command.returncode,
            "finished_unprompted": command.finished_unprompted,
            "crashed": command.crashed,
            "answered_sigterm": command.answered_sigterm,
            "torn": self._names(command.torn_files),
            "usage": self._meter.usage,
            "problem": problem,
        }

    def _await(self, order: str) -> dict[str, Any]:
        while not self._must_stop():
            if order in self._orders:
                return self._orders[order]
            self._shutdown.wait(_TICK)
        raise Interrupted

    def _must_stop(self) -> bool:
        return bool("stop" in self._orders or self._shutdown.reason or self._is_overdue())

    def _is_overdue(self) -> bool:
        return "kill" in self._orders or self._has_lost_lead.is_set()

    def _tell_of_signal(self) -> None:
        if self._shutdown.reason:
            self._channel.send("signalled", reason=self._shutdown.reason)

    def _listen(self) -> None:
        try:
            for message in self._channel.messages():
                self._obey(message)
        finally:
            self._has_lost_lead.set()

    def _obey(self, message: Message) -> None:
        if message.kind == "list_unfinished":  # which takes a walk, and no order may wait for that
            threading.Thread(target=self._tell_unfinished, args=[message], daemon=True).start()
        elif message.kind == "deliver" and self._disk:
            self._disk.finish()
        else:
            self._orders[message.kind] = message.fields

    def _tell_unfinished(self, question: Message) -> None:
        """Answers with the files that are open or undelivered, or None if the command failed."""
        names = self._open_files() | (self._disk.undelivered() if self._disk else set())
        command = self._command
        is_sound = command and (command.has_closed(()) is not False or command.returncode == 0)
        self._answer(question.fields, list(names) if is_sound and not self._must_stop() else None)

    def _open_files(self) -> set[str]:
        return set(self._names(processes.open_for_writing(processes.descendants())))

    def _answer(self, question: dict[str, Any], answer: object) -> None:
        self._channel.send("answer", question=question["question"], answer=answer)

    def _beat(self) -> None:
        """Shows that this node lives. The measuring has its own thread, as it may get stuck."""
        signs = activity.Activity()
        threading.Thread(target=self._measure, daemon=True).start()
        with contextlib.closing(signs):
            while not self._has_lost_lead.wait(HEARTBEAT_EVERY):
                self._channel.send("heartbeat", usage=self._meter.usage, is_active=signs.look())

    def _measure(self) -> None:
        while not self._has_lost_lead.wait(gpu_usage.SAMPLE_EVERY):
            if self._command and not self._must_stop():
                self._meter.sample()
                self._gpus.sample()
                if lone_ranks.has_lone_rank(processes.descendants()):
                    self._channel.send("exited", code=1, reason=lone_ranks.CAUSE)

    def _names(self, real_paths: set[str]) -> list[str]:
        return list(filter(None, map(self._workspace.name_of, filter(os.path.isabs, real_paths))))

    def _pass_on(self, output: bytes) -> None:
        self._channel.send("output", output)

    def _note(self, text: str) -> None:
        self._channel.send("note", text=text)

    def _announce_stack(self, pid: int) -> None:
        self._note(f"timed out; the stack of Python process {pid} follows")
