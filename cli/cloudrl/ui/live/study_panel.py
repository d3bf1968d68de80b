"""Describes a study for its panel, on the list and above the charts of any of its stages."""

from dataclasses import dataclass

from cloudrl.state.reader import StateReader
from cloudrl.ui import status_text
from cloudrl.ui.live.address import Named
from cloudrl.ui.live.kept import Kept
from cloudrl.ui.live.watched_study import StudyState, WatchedStudy


@dataclass(frozen=True)
class StudyPanel:
    named: Named
    state: StudyState | None
    problem: str | None

    @property
    def stages(self) -> list[tuple[status_text.Stage, Named]]:
        """Returns each stage, with the name that opens it."""
        stages = status_text.Stage.all_of(self.state.status) if self.state else []
        return [(stage, self.named._replace(stage=stage.name)) for stage in stages]

    @property
    def facts(self) -> list[str]:
        """Says how its controller stands, unless that has a line of its own, and what it cost."""
        if not self.state:
            return []
        status = self.state.status
        is_driven = status.request and status.request.state == "running"
        is_told = any(each.standing for each in self.state.controllers)
        driven = "Its controller is running." if is_driven and not is_told else None
        return list(filter(None, [driven, status_text.cost_so_far(status)]))

    @property
    def notices(self) -> list[str]:
        notices = [self.problem]
        if status := self.state and self.state.status:
            notices += [status_text.why_stopped(status)]
            notices += status.request.problems if status.request else []
            notices += status_text.stale_remedies(status.experiments)
        return list(dict.fromkeys(filter(None, notices)))


class Studies(Kept[WatchedStudy]):
    """Follows each study once, however many pages show it."""

    def panel(self, named: Named, study: StateReader) -> StudyPanel:
        key = study.records.store.url, study.records.key()
        watched = self.get(key, lambda: WatchedStudy(study))
        return StudyPanel(named, watched.look(), watched.problem)
