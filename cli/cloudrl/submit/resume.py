"""Plans what did not finish, with the code and settings that it was submitted with."""

from dataclasses import replace
from typing import Any

from cloudrl.experiment.project import Project
from cloudrl.integrations.wandb.settings import with_resumers_key
from cloudrl.model.records import Plan, Settings, encode
from cloudrl.queues.registry import open_queue
from cloudrl.queues.secrets import WANDB_KEY
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.submit.draft import resolved
from cloudrl.submit.submission import Lane, Submission


def plan_resume(ledger: Ledger, pacing: dict[str, Any], max_cost: float | None) -> Submission:
    """Plans a lane for each queue and settings. `pacing` replaces `parallel` and `fail_fast`."""
    views = ledger.read()
    keys = {plan.id: encode([plan.queue, plan.settings]) for plan in ledger.plans}
    alike: dict[bytes, list[RunView]] = {}
    for view in views.values():
        alike.setdefault(keys[view.plan.id], []).append(view)

    given = {key: value for key, value in pacing.items() if value is not None}
    project, lanes = Project(ledger.root), []
    for runs in alike.values():
        plan = runs[0].plan
        queue, settings = open_queue(plan.queue | given, ledger.root), plan.settings
        to_start = [view.continued(view.run) for view in runs if view.can_start]
        if to_start:
            if queue.can.passes_secrets:
                settings = with_resumers_key(_with_found_secrets(ledger, plan), project, queue)
            resolved(settings, queue)
        lanes.append(Lane(ledger.records, queue, settings, [view.run for view in runs], to_start))
    return Submission(project, ledger, views, lanes, max_cost=max_cost)


def _with_found_secrets(ledger: Ledger, plan: Plan) -> Settings:
    """Counts the W&B key as found in an older plan, which does not say if it was asked for."""
    records = ledger.records
    key = records.submission_key(plan.id, "plan.json")
    if WANDB_KEY not in plan.settings.secrets or records.store.read(
        key, lambda data: "found_secrets" in data["settings"]
    ):
        return plan.settings
    return replace(plan.settings, found_secrets=[WANDB_KEY])
