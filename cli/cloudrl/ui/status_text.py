"""Words how an experiment or a study stands, for the terminal and the live page alike."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cloudrl.core.group_by import group_by
from cloudrl.state.cost import NOT_COUNTED, span
from cloudrl.state.deletion_summary import counted
from cloudrl.state.status import RunStatus, Status
from cloudrl.state.tuning import Tuning
from cloudrl.ui import run_text, search_text

MOST_ROWS = 50  # of an experiment's runs, which `status` reads in full
_MOST_CAUSES = 8


@dataclass(frozen=True)
class Stage:
    """One stage of a study, with the status of each of its experiments."""

    name: str
    parts: list[Status]

    @classmethod
    def all_of(cls, study: Status) -> list["Stage"]:
        by_name = group_by(study.experiments, lambda part: part.stage or "")
        return [cls(name, parts) for name, parts in by_name.items()]

    @property
    def runs(self) -> list[RunStatus]:
        return [run for part in self.parts for run in part.runs]

    @property
    def states(self) -> Counter[str]:
        return Counter(run.state for run in self.runs)

    @property
    def standing(self) -> str:
        """Sums it up in a word or two."""
        runs, requests = self.runs, (part.request for part in self.parts)
        if any(run.held for run in runs):
            return "running"
        if self.waiting:
            return "waiting"
        if any(request and request.state == "running" for request in requests):
            return "running"
        if any(run.stale for run in runs):
            return "stale"
        if not runs:
            return "no runs"
        return "done" if all(part.succeeded for part in self.parts) else "unfinished"

    @property
    def troubles(self) -> list[str]:
        """Says why runs are stale or could not start, and why a search stopped."""
        problems = (line for part in self.parts if part.request for line in part.request.problems)
        stopped = (
            " ".join(filter(None, [_whose(part) + why, part.remedy]))
            for part in self.parts
            if isinstance(part, Tuning) and (why := search_text.why_stopped(part))
        )
        return list(dict.fromkeys([*stale_causes(self.parts), *problems, *stopped]))

    @property
    def waiting(self) -> str | None:
        source = self.parts[0].waits_for
        return source and f"waits for {'more of ' if self.runs else ''}'{source}'"

    @property
    def time_left(self) -> str | None:
        left = max(part.remaining or 0 for part in self.parts)
        return f"{run_text.time_left(left)} left" if left else None

    @property
    def searches(self) -> list[str]:
        return [
            _whose(part) + search_text.in_brief(part)
            for part in self.parts
            if isinstance(part, Tuning) and part.runs
        ]


def _whose(search: Tuning) -> str:
    return f"{search.searched}: " if search.searched else ""


def stale_causes(statuses: Sequence[Status]) -> list[str]:
    causes = Counter(run.stale for status in statuses for run in status.runs if run.stale)
    return [
        f"{counted(count, 'run')} {'is' if count == 1 else 'are'} stale: {cause}."
        for cause, count in causes.most_common(_MOST_CAUSES)
    ]


def stale_remedies(statuses: Sequence[Status]) -> list[str]:
    return list({remedy: 0 for status in statuses for remedy in status.stale_remedies})


def why_stopped(status: Status) -> str | None:
    if (request := status.request) and request.is_cut_short and not status.succeeded:
        return f"The work stopped: {request.reason}."
    return None


def cost_so_far(status: Status) -> str | None:
    so_far = f"{span(status.spent)}, without {NOT_COUNTED}" if status.spent else "unknown"
    return f"Cost so far: {so_far}." if status.billed else None


def when(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_time))
