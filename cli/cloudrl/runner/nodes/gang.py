"""Leads the nodes of one attempt. To the attempt, a `Gang` is what a `Command` is on one node."""

from __future__ import annotations

import contextlib
import hmac
import itertools
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any

from cloudrl.core.nodes import Invitation
from cloudrl.core.records import Run
from cloudrl.core.store.layout import MOUNT_USE, node_log
from cloudrl.runner.checkpoints.whole import Start
from cloudrl.runner.job import Job
from cloudrl.runner.nodes import failures
from cloudrl.runner.nodes.channel import Channel
from cloudrl.runner.nodes.files.receiver import Receiver
from cloudrl.runner.nodes.files.wire import PATIENCE
from cloudrl.runner.nodes.listener import Listener
from cloudrl.runner.nodes.peer import Ending, Peer
from cloudrl.runner.outputs.storage import FolderStorage
from cloudrl.runner.process import processes
from cloudrl.runner.process.exit_causes import Failure
from cloudrl.runner.process.log import Log

_TICK = 0.05
_SETTLE = 3  # seconds in which the other nodes may fail by themselves, and print why
_LONGEST_GRACE = 20  # after a failure, so that even a silent node's peers stop within a minute
_LONG_WAIT = 30
_ANSWER_WITHIN = 5
_LEAVE_WITHIN = 5
_LONGEST_REASON = 300


class Gang:
    """Takes its nodes through three steps: all arrive, all get ready, and all start."""

    def __init__(
        self, job: Job, storage: FolderStorage, log: Log, on_activity: Callable[[], None]
    ) -> None:
        self._job, self._shutdown, self._workspace = job, job.shutdown, storage.workspace
        ranks = range(1, job.plan.settings.node_count)
        logs = [log, *(Log(storage.attempt_folder / node_log(k), job.secrets) for k in ranks)]
        self._peers = [Peer(rank, each, on_activity) for rank, each in enumerate(logs)]
        self._log, self._on_activity = log, on_activity
        self._attempt_folder = storage.attempt_folder
        self._token = os.urandom(16).hex()
        self._starters: list[subprocess.Popen[bytes]] = []
        self._questions = itertools.count(1)
        self._sent: set[str] = set()
        self._orders: dict[str, Any] = {}
        self._began = time.monotonic()
        self._started_at: float | None = None
        self.returncode: int | None = None  # of the node that failed first, or 0

    def start(
        self,
        run: Run,
        attempt: int,
        start: Start | None,
        variables: dict[str, str],
        helpers: contextlib.ExitStack,
    ) -> None:
        """Invites the nodes. Whatever is left of them ends with `helpers`."""
        environment, address = self._job.environment, self._job.environment.address()
        landmark = self._attempt_folder / f"lead-{os.urandom(8).hex()}"
        landmark.touch()  # by which a node tells that it shares this folder
        helpers.callback(landmark.unlink, missing_ok=True)
        self._orders = {"start": start, "variables": variables, "landmark": landmark.name}
        helpers.callback(self._disband)
        listener = helpers.enter_context(contextlib.closing(Listener(address, self._serve)))
        invitation = Invitation(address, listener.port, self._token, run.key, attempt)
        self._starters = environment.start_nodes(invitation, self._job.plan.settings)

    @property
    def logs(self) -> list[Log]:
        return [peer.log for peer in self._peers]

    @property
    def finished_unprompted(self) -> bool:
        return not self.crashed and all(each.finished_unprompted for each in self._endings())

    @property
    def crashed(self) -> bool:
        return self._culprit() is not None

    @property
    def has_a_rank_failed(self) -> bool:
        """Whether the gang failed from within, and not for the loss of a node."""
        peer = self._culprit()
        return bool(peer and not peer.loss)

    @property
    def seconds(self) -> float:
        """For how long the command has run. The wait for the nodes does not count."""
        return time.monotonic() - self._started_at if self._started_at else 0

    @property
    def answered_sigterm(self) -> bool:
        return not self.crashed and all(each.answered_sigterm for each in self._endings())

    @property
    def torn_files(self) -> set[str]:
        names = (name for peer in self._peers if peer.ending for name in peer.ending.torn)
        return {os.path.realpath(self._workspace.path(name)) for name in names}

    @property
    def usage(self) -> dict[str, float]:
        """The most that any node has used, since resources are asked for by the node."""
        return dict(sorted(item for peer in self._peers for item in peer.usage.items()))

    @property
    def reads_elsewhere(self) -> list[str] | None:
        """The project's files that nodes read on their own disks, or None if some may be missed."""
        names: list[str] = []
        for peer in self._peers if "start" in self._sent else ():
            if peer.delivery and peer.delivery.reads is not None:
                names += peer.delivery.reads
            elif peer.receiver or peer.hello.get("host") != socket.gethostname():
                return None  # another host's read of a shared folder may leave no trace
        return names

    def failure(self) -> Failure:
        """Says why the gang failed. Call it after `end`, when every node has had its say."""
        peer = self._culprit() or self._peers[0]
        text = self._job.secrets.in_log.redact(failures.describe(peer).encode(errors="replace"))
        reason, lines = text.decode(errors="replace")[:_LONGEST_REASON], peer.log.last_lines()
        self._log.note(reason)
        comes_back = peer.loss not in (None, peer.problem) and self._job.environment.replaces_nodes
        return Failure("interrupted" if comes_back else "failed", reason, lines)

    def unfinished_files(self) -> set[str] | None:
        """Returns the files that are open or undelivered, or None unless every node is sound."""
        receivers = [peer.receiver for peer in self._peers if peer.receiver]
        answers = self._ask("list_unfinished")
        if None in answers or any(peer.loss for peer in self._peers):
            return None
        return set().union(*answers, *(each.overwritten() for each in receivers))

    def wait(self) -> None:
        """Waits a moment, and takes the nodes to their next step once all of them can."""
        self._shutdown.wait(_TICK)
        peers = self._peers
        if not all(peer.channel for peer in peers):
            self._give_up_on_absent()
        elif "prepare" not in self._sent:
            master = {key: peers[0].hello[key] for key in ("address", "port")}
            self._order("prepare", **master, **self._orders)
        elif all(peer.is_ready for peer in peers):
            self._started_at = self._started_at or time.monotonic()
            self._order("start")
        for peer in (peer for peer in peers if peer.delivery):  # which is not due yet
            peer.loss = peer.loss or peer.problem
        running = [peer for peer in peers if not (peer.exit or peer.is_service)]
        failed_at = min(
            (peer.exit.time for peer in peers if peer.exit and peer.exit.code), default=0
        )
        has_settled = failed_at and time.monotonic() - failed_at > _SETTLE
        if has_settled or not running or any(peer.loss for peer in peers):
            self._take_returncode()
        elif peers[0].exit and time.monotonic() - peers[0].exit.time > _LONG_WAIT:
            if "waiting" not in self._sent:
                self._log.note(f"node 0 has ended, and the run waits for node {running[0].rank}")
            self._sent.add("waiting")

    def await_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.returncode is None and time.monotonic() < deadline and not self._shutdown.reason:
            self.wait()

    def print_stacks(self, announce: Callable[[int], None]) -> bool:
        """Has every node print its stacks, which it announces in its own log."""
        return any(self._ask("print_stacks"))

    def end(self, grace: float) -> None:
        """Stops every node, and waits until each has ended or is lost."""
        kill_at = time.monotonic() + (min(grace, _LONGEST_GRACE) if self.returncode else grace)
        leave_at = float("inf")
        for peer in self._peers:
            peer.is_stopping = True
        self._order("stop")
        started = self._peers if "start" in self._sent else []
        while waited_for := [peer for peer in started if not (peer.ending or peer.has_hung_up)]:
            if self._shutdown.is_overdue:  # this host may have only seconds left
                leave_at = min(leave_at, time.monotonic() + _LEAVE_WITHIN)
            if self._shutdown.is_overdue or time.monotonic() > kill_at:
                self._order("kill")
            if time.monotonic() > leave_at:
                for peer in waited_for:
                    peer.loss = peer.loss or "did not stop in time"
                break
            self._shutdown.wait(_TICK)
        self._collect_files([peer for peer in started if peer.receiver])
        for peer in self._peers:
            peer.loss = peer.loss or peer.problem
        self._take_returncode()
        self._disband()

    def _collect_files(self, senders: list[Peer]) -> None:
        """Waits for the last files of the nodes that have their own disks."""
        senders = [peer for peer in senders if peer.ending and peer.ending.returncode is not None]
        self._order("deliver")
        leave_at = float("inf")
        while time.monotonic() < leave_at and not all(p.delivery or p.has_hung_up for p in senders):
            if self._shutdown.is_overdue:
                leave_at = min(leave_at, time.monotonic() + _LEAVE_WITHIN)
            self._shutdown.wait(_TICK)
        for peer in senders:
            if not peer.delivery:
                peer.loss = peer.loss or "was lost before all its files had arrived"
            elif peer.delivery.mount_use:
                with (self._attempt_folder / MOUNT_USE).open("ab") as notes:
                    notes.write(peer.delivery.mount_use.encode("latin-1"))

    def _serve(self, connection: socket.socket) -> None:
        channel = Channel(connection)
        messages = channel.messages()
        hello = next((message.fields for message in messages), {})
        if not hmac.compare_digest(ascii(hello.get("token")), ascii(self._token)):
            return
        peer = self._peers[hello["node"]]
        if hello.get("is_for_files"):
            channel.allow_silence(PATIENCE)
            drafts = self._attempt_folder / f"from-node-{peer.rank}"
            peer.receiver = Receiver(channel, self._workspace, peer.rank, drafts)
            peer.receiver.serve(messages, self._on_activity)
            return
        peer.hello, peer.channel = hello, channel
        try:
            for message in messages:
                peer.hear(message)
        finally:
            if not (peer.ending or (peer.is_stopping and "start" not in self._sent)):
                peer.loss = peer.loss or f"was lost ({hello['host']})"
            peer.has_hung_up = True

    def _give_up_on_absent(self) -> None:
        environment = self._job.environment
        codes = [code for each in self._starters if (code := each.poll()) is not None]
        for peer in (peer for peer in self._peers if not peer.channel):
            why = environment.why_absent(peer.rank)
            if codes:
                why = why or f"what starts the nodes ended with exit code {codes[0]}"
            elif time.monotonic() - self._began > environment.arrival_timeout:
                why = why or f"the others waited {environment.arrival_timeout:g} s"
            peer.loss = why and f"never arrived: {why}"

    def _order(self, kind: str, **fields: Any) -> None:
        """Gives every node an order, unless they have had it."""
        if kind not in self._sent:
            self._sent.add(kind)
            for peer in self._peers:
                peer.send(kind, **fields)

    def _ask(self, kind: str) -> list[Any]:
        """Returns each node's answer, or None where it gave none in time."""
        question, deadline = next(self._questions), time.monotonic() + _ANSWER_WITHIN
        present = [peer for peer in self._peers if peer.channel]
        for peer in present:
            peer.send(kind, question=question)
        while time.monotonic() < deadline and not all(
            question in peer.answers or peer.has_hung_up for peer in present
        ):
            time.sleep(0.005)
        return [peer.answers.pop(question, None) for peer in self._peers]

    def _culprit(self) -> Peer | None:
        trainers = [peer for peer in self._peers if not peer.is_service]
        has_succeeded = all(peer.exit and not peer.exit.code for peer in trainers)
        suspects = [peer for peer in self._peers if peer in trainers or peer.loss]
        return failures.first_failed(suspects if has_succeeded else self._peers)

    def _endings(self) -> list[Ending]:
        return [peer.ending or Ending() for peer in self._peers if not peer.is_service]

    def _take_returncode(self) -> None:
        peer = self._culprit()
        trainers = (each for each in self._peers if not each.is_service)
        codes = [each.returncode for each in ([peer] if peer else trainers)]
        # A lost node's processes die with its agent, and one that never started counts as stopped.
        unknown = -signal.SIGKILL if peer else -signal.SIGTERM
        codes = [unknown if code is None or (peer and not code) else code for code in codes]
        self.returncode = next(filter(None, codes), 0)

    def _disband(self) -> None:
        """Hangs up, and kills what is left on this machine once the agents have had time to go."""
        for peer in self._peers:
            if peer.channel:
                peer.channel.hang_up()
            if peer.receiver:
                peer.receiver.close()
        deadline = time.monotonic() + (_LEAVE_WITHIN if "prepare" in self._sent else 0)
        for process in self._starters:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        processes.kill_descendants()
        for peer in self._peers[1:]:
            peer.log.flush()
            peer.log.close()
