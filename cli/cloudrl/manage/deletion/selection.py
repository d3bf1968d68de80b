"""Works out which runs, plans and files `rm` takes of an experiment."""

from collections.abc import Sequence

from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan, Run
from cloudrl.core.store.layout import EVERY_RUN, SUBMISSION_ID, ExperimentStore
from cloudrl.manage.deletion.ownership import list_files, written_by_cloudrl
from cloudrl.spec.selectors import select
from cloudrl.state.deletion_summary import Removal
from cloudrl.state.reader import StateReader
from cloudrl.state.removed_runs import RemovedRuns


class Selection:
    """The named runs in every generation, or else the whole experiment. It changes nothing."""

    def __init__(self, reader: StateReader, names: Sequence[str], only_archived: bool) -> None:
        self.reader, self.records = reader, reader.records
        listing = list_files(self.records)  # first: a file is only ever written after its plan
        self.views, self.markers = reader.read(), self.records.submissions()
        self.plans = [plan for plan in reader.plans if plan.id in self.markers]
        # By key, each run that still shows, with the last plan that asked for it.
        self.shown = {run.key: (run, plan) for plan in self.plans for run in self.still_in(plan)}
        self._current = {view.run.key for view in self.views.values()}
        unread = self.markers.keys() - {plan.id for plan in self.plans}
        for id_ in filter(SUBMISSION_ID.fullmatch, unread):
            self.records.plan(id_)  # which says how it is damaged
            raise submitted_to(self.records)
        self.stored = written_by_cloudrl(self.records, listing, self.plans)
        self._check_exists()
        with_files = self.stored["runs"].keys() | self.stored["state"].keys() - {""}
        self._leftovers = with_files - self.shown.keys()  # of a removal that was killed
        self.keys = self._choose(names, only_archived)
        self.is_whole = self.shown.keys() <= self.keys
        if self.is_whole:
            self.keys |= self._leftovers
        self.emptied = list(filter(self._is_emptied, self.plans))

    def preview(self) -> Removal:
        records, going = self.records, self.going()
        size = sum(
            entry.size
            for folder, children in self.stored.items()
            for child, entries in children.items()
            if self.is_whole or child in going.get(folder, ())
            for entry in entries
        )
        ids = [id_ for id_, view in self.views.items() if view.run.key in self.keys]
        archived = len(self.keys & self.shown.keys() - self._current)
        where = records.name, records.project, records.store.url
        return Removal(*where, ids, archived, size, self.is_whole, dry_run=True)

    def going(self) -> dict[str, set[str]]:
        """Names what goes from each folder, unless the whole experiment does."""
        plans = {plan.id for plan in self.emptied}
        return {"runs": self.keys, "state": self.keys, "submissions": plans, "jobs": plans}

    def marks(self) -> list[tuple[str, str]]:
        """Pairs each plan with the runs to hide in it, oldest plan first."""
        emptied = {plan.id for plan in self.emptied}
        return [
            (plan.id, key)
            for plan in self.plans
            for key in ([EVERY_RUN] if plan.id in emptied else self._chosen_in(plan))
        ]

    def still_in(self, plan: Plan) -> list[Run]:
        return [run for run in plan.runs if not self.markers[plan.id].hides(run.key)]

    def _chosen_in(self, plan: Plan) -> list[str]:
        return [run.key for run in self.still_in(plan) if run.key in self.keys]

    def _choose(self, names: Sequence[str], only_archived: bool) -> set[str]:
        """Finds the keys of the named runs, in every generation."""
        planned = {run.key: run for plan in self.plans for run in plan.runs}
        runs = [run for key, run in planned.items() if key in self.shown or key in self._leftovers]
        by_id = {run.id: run for run in runs} | {i: view.run for i, view in self.views.items()}
        if names and not by_id:
            name = self.records.name
            raise Refused(f"'{name}' has no runs. `cloudrl rm {name}` removes what is left of it.")
        ids = {run.id for run in select(list(by_id.values()), names)}
        keys = {run.key for run in runs if run.id in ids}
        return keys - self._current if only_archived else keys

    def _is_emptied(self, plan: Plan) -> bool:
        """Returns whether the plan has ended, and all of its runs are being removed."""
        needed = {run.key for run in self.still_in(plan)}
        needed |= self._leftovers.intersection(run.key for run in plan.runs)
        return needed <= self.keys and self.reader.has_ended(plan)

    def _check_exists(self) -> None:
        """Refuses a folder that is no experiment. A removal that was killed may leave one empty."""
        records = self.records
        if not any(self.stored.values()) and (
            self.has_files() or not RemovedRuns.read(records).keys
        ):
            raise Refused(
                f"There is no experiment '{records.name}': cloudrl wrote nothing that is in "
                f"{records.backend.url(records.key())}."
            )

    def has_files(self) -> bool:
        return any(self.records.backend.entries(self.records.key()))


def submitted_to(records: ExperimentStore) -> Refused:
    return Refused(f"'{records.name}' was submitted to meanwhile, so `rm` stopped. Try again.")
