"""Plans what did not finish, with the code and settings that it was submitted with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cloudrl.compute.queues.base import Queue
from cloudrl.compute.queues.registry import find_queue, full_spec, open_queue
from cloudrl.compute.queues.secrets import WANDB_KEY
from cloudrl.control.cost import stated_limit
from cloudrl.control.planning import checks
from cloudrl.control.planning.draft import resolved
from cloudrl.control.planning.fallbacks import fallback_queues
from cloudrl.control.planning.image import ImageChoice
from cloudrl.control.planning.plan import to_start
from cloudrl.control.planning.resume_args import with_resume_flags
from cloudrl.control.planning.snapshot import stamps_of
from cloudrl.control.submission import Lane, Submission, link, own_lanes
from cloudrl.core.errors import Refused
from cloudrl.core.group_by import group_by
from cloudrl.core.records import Plan, Settings, encode
from cloudrl.integrations.wandb.settings import with_resumers_key
from cloudrl.spec.experiment import Experiment, Resources
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.selectors import select
from cloudrl.state.owners import current_owner, others_runs
from cloudrl.state.reader import StateReader
from cloudrl.state.removed_runs import RemovedRuns
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.studies import Stages

_PACING = {"parallel", "fail_fast"}


def plan_resume(reader: StateReader, names: Sequence[str], flags: Mapping[str, Any]) -> Submission:
    """Plans a lane for each queue and settings. `flags` are keys that beat the stored ones."""
    project, planned, requests = Project(reader.root), reader.read(), Requests.read(reader)
    views = {k: it for k, it in requests.with_unplanned(planned).items() if not it.run.retired}
    latest = [] if names else _last_growing_plans(reader, requests)
    growing = latest[0] if latest else None
    if growing and any(_replaces(view.plan, growing) for view in views.values()):
        growing = None
    is_search, parallel = growing and growing.settings.is_search, flags.get("parallel")
    if is_search:
        flags = {**flags, "parallel": None, "fail_fast": None}  # the tuner does the pacing
    changes = load_experiment(full_spec(), project, None, {**flags, "command": "-"})
    plans = {view.plan.id: view.plan for view in views.values()}
    keys = {plan.id: encode([plan.queue, plan.settings]) for plan in plans.values()}
    alike: dict[bytes, list[RunView]] = {}
    for run in select([view.run for view in views.values()], names):
        alike.setdefault(keys[views[run.id].plan.id], []).append(views[run.id])

    owner, lanes, latest_limit = current_owner(project.root), [], _latest_limit(requests)
    groups = [(runs[0].plan, runs) for runs in alike.values()]
    if growing:
        lane_of = {repr(plan.settings.placement): plan for plan in latest[1:]}
        own = group_by(views.values(), lambda it: lane_of.get(repr(it.run.placement), growing).id)
        groups = [(plan, own.get(plan.id, [])) for plan in (growing, *lane_of.values())]
    for plan, runs in groups:
        due = [view.continued(view.run) for view in runs if view.can_start]
        queue, settings = reader.queue(plan), plan.settings
        if due or growing:
            queue = _queue(reader, plan, changes)
            settings = _settings(reader, plan, changes, queue)
        lanes.append(Lane(reader.records, owner, queue, settings, [v.run for v in runs], due))
        if due or growing or any(view.held for view in runs):
            _amend(lanes[-1], reader, plan, changes, latest_limit)
        else:
            lanes[-1].settings = replace(settings, max_cost=None, **_given_notify(changes))
    submission = Submission(project, reader, planned, RemovedRuns.read(reader.records), lanes)
    submission.known_requests = requests.markers
    if others := others_runs((views[run.id] for run in submission.to_start), owner):
        submission.ownership_warning = f"This takes up {others} in '{reader.records.name}'."
    if is_search:
        from cloudrl.control.policies.search.plan import resumed_search  # which loads NumPy

        return resumed_search(submission, requests, parallel)
    if growing:
        submission.policy, submission.options = "rounds", requests.options("rounds") or {"runs": []}
    return submission


def resume_study(stages: Stages, flags: Mapping[str, Any]) -> list[Submission]:
    """Takes up the latest request of each part of a study, and the study's own."""
    submissions: list[Submission] = []
    for reader in (*stages.open().values(), stages.reader):
        requests = Requests.read(reader)
        records = map(requests.record, requests.latest("search", "stage", "study"))
        if not (record := next(records, None)):
            raise Refused(f"'{reader.name}' has been removed. Submit the study again.")
        if not {*record.options.get("sources", ())} <= {it.reader.name for it in submissions}:
            raise Refused(f"'{reader.name}' now follows another stage. Submit the study again.")
        submission = Submission.of(record, reader)
        is_search, redo = record.policy == "search", record.options.get("redo", ())
        pacing = dict.fromkeys(_PACING) if is_search else {}  # which the tuner does
        given = {**flags, **pacing, "command": "-"}
        changes = load_experiment(full_spec(), submission.project, None, given)
        for lane, plan in zip(submission.lanes, own_lanes(record), strict=True):
            lane.queue, lane.owner = _queue(reader, plan, changes), current_owner(reader.root)
            lane.settings = _settings(reader, plan, changes, lane.queue)
            _amend(lane, reader, plan, changes, _latest_limit(requests))
            due = (to_start(run, submission.views.get(run.id), redo) for run in lane.asked)
            lane.to_start = list(filter(None, due))
        submission.known_requests = requests.markers
        submissions.append(submission)
    link(submissions)
    return submissions


def _last_growing_plans(reader: StateReader, requests: Requests) -> list[Plan]:
    """Finds the queues and settings of the latest search or rounds, if the experiment has any."""
    if (id_ := next(requests.latest("search", "rounds"), None)) and (it := requests.record(id_)):
        return own_lanes(it)
    return [plan for plan in reader.plans if plan.settings.is_search or plan.settings.rounds][-1:]


def _replaces(plan: Plan, growing: Plan) -> bool:
    """Tells whether a plain `submit` has changed the code or settings since rounds were begun."""
    own = growing.settings
    is_alike = replace(plan.settings, rounds=own.rounds, scoring=own.scoring) == own
    return bool(own.rounds and plan.id > growing.id and not (plan.settings.rounds or is_alike))


def _latest_limit(requests: Requests) -> float | None:
    return stated[1] if (stated := stated_limit(requests)) else None


def _amend(
    lane: Lane, reader: StateReader, plan: Plan, changes: Experiment, latest_limit: float | None
) -> None:
    """Sets a lane's limit, fallbacks and messages, which hold for its live runs too."""

    def find(name: str) -> Queue:
        return _queue(reader, plan, changes.model_copy(update={"queue": name}))

    limit, fallback = changes.max_cost, plan.settings.fallback
    if limit is None and plan.settings.max_cost is not None:
        limit = plan.settings.max_cost if latest_limit is None else latest_limit
    if changes.fallback:
        fallback = (fallback or {}) | changes.fallback.model_dump(exclude_unset=True)
    fallback = fallback if lane.queue.can.moves else None
    notify = _given_notify(changes)
    lane.settings = replace(lane.settings, max_cost=limit, fallback=fallback, **notify)
    lane.fallbacks = fallback_queues(lane.queue, lane.settings, find)
    for queue in lane.fallbacks:  # which refuses an image that its hosts cannot run
        ImageChoice(Project(reader.root), queue, lane.settings, lane.settings.image, False).pinned()


def _given_notify(changes: Experiment) -> dict[str, Any]:
    return changes.model_dump(include={"notify"} & changes.model_fields_set)


def _queue(reader: StateReader, plan: Plan, changes: Experiment) -> Queue:
    given = changes.model_fields_set
    stays = "queue" not in given or changes.queue == plan.queue["name"]
    own = given & reader.queue(plan).Options.model_fields.keys()
    if stays and not own:
        return open_queue(plan.queue | changes.model_dump(include=_PACING & given), reader.root)
    # Its stack, and the keys that are the queue's own, stay unless they are given.
    dropped = given if stays else given | _PACING
    kept = {k: v for k, v in plan.queue.items() if k in dict(changes).keys() - dropped}
    kept |= {k: v | getattr(changes, k) for k in own if isinstance(v := plan.queue.get(k), dict)}
    kept |= {"queue": plan.queue["name"]} if stays else {}
    store = reader.records.store
    region = replace(store.region, recorded=reader.queue(plan).region or store.region.recorded)
    queue = find_queue(changes.model_copy(update=kept), reader.root, region)
    checks.check_store(queue, store.url, region)
    return queue


def _settings(reader: StateReader, plan: Plan, changes: Experiment, queue: Queue) -> Settings:
    project, old = Project(reader.root), _with_found_secrets(reader, plan)
    asked = changes.resources
    if asked.gpus is None and (asked.cpus_per_gpu or asked.memory_per_gpu):
        asked = Resources(**dict(asked) | {"gpus": old.gpus})
    given = {key: amount for key, amount in asked.amounts.items() if amount is not None}
    given |= changes.model_dump(include={"timeout", "pack"}, exclude_none=True)
    if (factor := _gpu_factor(old.gpus, given.get("gpus"))) != 1:
        for key in {"cpus", "memory"} - given.keys():
            if amount := getattr(old, key):
                given[key] = type(amount)(amount * factor)
    is_moved = queue.name != plan.queue["name"]
    # What the queue worked out from the old amounts is worked out again.
    if is_moved or given.keys() & {"cpus", "gpus", "nodes"}:
        given.setdefault("pack", None)
    if "memory" in given and old.memory and old.shared_memory == old.memory // 2:
        given.setdefault("shared_memory", None)
    # Where runs need no image, another queue's does not follow them.
    image = changes.image or (old.image if queue.can.images or not is_moved else None)
    settings = replace(old, **given, image=image if queue.can.named_images else None)
    settings = with_resume_flags(settings, changes, plan.runs)
    if queue.can.passes_secrets:
        settings = with_resumers_key(settings, project, queue)
    settings = resolved(settings, queue)
    if old.stamps is not None:  # the runs will read these as they are now
        stamps = old.stamps | stamps_of(settings, reader.records.store, queue)
        settings = replace(settings, stamps=stamps)
    if (queue.can.images or settings.image) and (is_moved or changes.image):
        choice = ImageChoice(project, queue, settings, image, may_build=False)
        settings = replace(settings, image=choice.pinned())
    checks.warn_of_ignored(changes, queue)
    return settings


def _gpu_factor(before: float | None, now: float | None) -> float:
    """Tells by how much more or fewer whole GPUs scale a run's other amounts."""
    return now / before if before and now and min(before, now) >= 1 else 1


def _with_found_secrets(reader: StateReader, plan: Plan) -> Settings:
    """Counts the W&B key as found in an older plan, which does not say if it was asked for."""
    records = reader.records
    key = records.submission_key(plan.id, "plan.json")
    if (
        plan.request
        or WANDB_KEY not in plan.settings.secrets
        or records.store.read(key, lambda data: "found_secrets" in data["settings"])
    ):
        return plan.settings
    return replace(plan.settings, found_secrets=[WANDB_KEY])
