"""Answers polls for jobs that cannot be reached. They may live, so only a cancel frees them."""

import logging
from collections.abc import Mapping

from cloudrl.compute.queues.base import Poll
from cloudrl.core.records import JobState, Plan, Run
from cloudrl.core.store.layout import EVERY_RUN, ExperimentStore

log = logging.getLogger(__name__)


class UnreachableJobs:
    """Shows such runs with `reason`, and warns once. `if_gone` begins the warning's advice."""

    def __init__(self, reason: str, if_gone: str) -> None:
        self._unknown, self._if_gone = JobState("running", reason), if_gone
        self._has_warned = False

    def poll(
        self,
        records: ExperimentStore,
        plan: Plan,
        runs: list[Run],
        why: Exception,
        known: Mapping[str, JobState] = {},
    ) -> Poll:
        """Returns each run as running, unless it is cancelled or `known` has its state."""
        cancelled = records.submissions()[plan.id].cancelled
        states = {
            run.key: known.get(run.key)
            or (JobState("cancelled") if {run.key, EVERY_RUN} & cancelled else self._unknown)
            for run in runs
        }
        ended = not any(state.alive for state in states.values())
        if not ended and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s. Unfinished runs are shown as last stored. %s, "
                "`cloudrl cancel %s` frees them to be submitted again.",
                *(why, self._if_gone, records.name),
            )
        return Poll(ended, states)
