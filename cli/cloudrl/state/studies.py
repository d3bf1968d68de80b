"""Finds the experiments that make up a study. Each stage is one, and so is each of its searches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cloudrl.core.errors import Refused, did_you_mean
from cloudrl.core.records import changed, decode
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.spec.selectors import select
from cloudrl.state.cost import added
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.status import RequestStatus, Status


@dataclass(frozen=True)
class Part:
    """One experiment of a study."""

    experiment: str
    stage: str
    follows: str | None = None  # the stage that it takes picks or checkpoints from
    is_search: bool = False
    variant: str | None = None  # of a search
    task: dict[str, str] = field(default_factory=dict)  # of a search that is for one task

    @property
    def label(self) -> str | None:
        """Tells a search from the others of its stage."""
        return ".".join(filter(None, [self.variant, *self.task.values()])) or None


@dataclass(frozen=True)
class Stages:
    """A study as it was last submitted. Its request stores the parts, each after its sources."""

    reader: StateReader  # of the study's own name, which has requests and no runs
    parts: list[Part]

    @classmethod
    def of(cls, reader: StateReader, options: dict[str, Any]) -> "Stages":
        return cls(reader, [decode(Part, part) for part in options["parts"]])

    @classmethod
    def read(cls, reader: StateReader) -> "Stages | None":
        """Returns None if the name's latest request was no study's."""
        requests = Requests.read(reader)
        latest = next(requests.latest(), None)
        if latest and requests.markers[latest].policy == "study":
            return cls.of(reader, requests.options("study") or {"parts": []})
        return None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(part.stage for part in self.parts))

    def open(self, stage: str | None = None) -> dict[str, StateReader]:
        """Opens the experiments of one stage, or of all, by their names."""
        if stage is not None and stage not in self.names:
            hint = did_you_mean(stage, self.names) or f" It has {', '.join(self.names)}."
            raise Refused(f"'{self.reader.name}' has no stage '{stage}'.{hint}")
        chosen = (part.experiment for part in self.parts if stage in (None, part.stage))
        return {name: sibling(self.reader, name) for name in chosen}

    def status(self, statuses: Sequence[Status], request: RequestStatus | None) -> Status:
        """Joins the statuses of some of its parts into the study's."""
        parts = {part.experiment: part for part in self.parts}
        going = {parts[it.experiment].stage for it in statuses if _is_driven(it)}
        ended = {parts[it.experiment].stage for it in statuses} - going

        def as_part(status: Status) -> Status:
            part = parts[status.experiment]
            is_known = part.follows in going or not (part.follows in ended or status.runs)
            waits_for = part.follows if _is_driven(status) and is_known else None
            return replace(status, stage=part.stage, waits_for=waits_for, searched=part.label)

        whole = Status.of_several([*map(as_part, statuses)])
        spent = [each.spent for each in statuses if each.billed]
        whole = replace(whole, spent=added(spent), billed=bool(spent))
        return replace(whole, experiment=self.reader.name, request=request)

    def request(self) -> RequestStatus | None:
        """Tells how the study's own request stands, which is the last to end."""
        requests = Requests.read(self.reader)
        return next(map(requests.status, requests.latest()), None)


def every_part(study: StateReader) -> list[Part]:
    """Lists the parts that a study has or ever had, those of its latest submission first."""
    requests, found = Requests.read(study), dict[str, Part]()
    for record in filter(None, map(requests.record, requests.latest("study"))):
        for part in Stages.of(study, record.options).parts:
            found.setdefault(part.experiment, part)
    return list(found.values())


def _is_driven(status: Status) -> bool:
    return bool(status.request and status.request.state == "running")


def selected(
    views: Mapping[StateReader, Mapping[str, RunView]], names: Sequence[str], parts: Sequence[Part]
) -> dict[StateReader, dict[str, RunView]]:
    """Selects runs across experiments. A retired run is selected only by its id."""

    def counts(view: RunView) -> bool:
        return view.held or not view.run.retired or view.run.id.startswith(tuple(names))

    # A search's runs do not know which variant it is for.
    variants = {part.experiment: part.variant for part in parts if part.variant}
    runs = [
        changed(view.run, variant=variants[reader.name]) if reader.name in variants else view.run
        for reader, own in views.items()
        for view in filter(counts, own.values())
    ]
    if names and not runs:
        raise Refused(f"No run matches '{names[0]}', as there are no runs yet.")
    ranks = {
        run.id: rank
        for rank, run in enumerate(select(list({run.id: run for run in runs}.values()), names))
    }
    return {
        reader: {
            i: own[i] for i in sorted(own.keys() & ranks, key=ranks.__getitem__) if counts(own[i])
        }
        for reader, own in views.items()
    }


def sibling(reader: StateReader, name: str) -> StateReader:
    """Opens another experiment of the same project and store."""
    records = reader.records
    return StateReader(ExperimentStore(records.store, records.project, name), reader.root)
