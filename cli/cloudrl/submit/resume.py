"""Prepares what did not finish, with the code and settings that it was submitted with."""

from dataclasses import replace
from typing import Any

from cloudrl.experiment.project import Project
from cloudrl.experiment.spec import LOCAL, RAY
from cloudrl.integrations.wandb.settings import with_resumers_key
from cloudrl.model.records import Plan, Settings, encode
from cloudrl.queues.registry import open_queue
from cloudrl.queues.secrets import WANDB_KEY, secret_values
from cloudrl.state.ledger import Ledger
from cloudrl.state.run_view import RunView
from cloudrl.submit.drive import Group, Submission


def prepare_resume(ledger: Ledger, queue_options: dict[str, Any]) -> Submission:
    """`queue_options` replace the stored ones where they are not None."""
    alike: dict[bytes, list[RunView]] = {}
    keys: dict[str, bytes] = {}
    for view in ledger.read().values():
        plan = view.plan
        if plan.id not in keys:
            keys[plan.id] = encode([plan.queue, plan.settings])
        alike.setdefault(keys[plan.id], []).append(view)

    options = {key: value for key, value in queue_options.items() if value is not None}
    project, groups = Project(ledger.root), []
    for views in alike.values():
        plan = views[0].plan
        queue = open_queue(plan.queue | options, ledger.root)
        to_start = [each.continued(each.run) for each in views if each.can_start]
        settings = plan.settings
        if to_start:
            if plan.queue["kind"] != RAY:  # whose nodes have their own
                settings = _with_found_secrets(ledger, plan)
                settings = with_resumers_key(settings, project, plan.queue["kind"] == LOCAL)
                secret_values(settings)
            queue.resolve(settings)
        groups.append(Group.checked(queue, settings, [each.run for each in views], to_start))
    return Submission(project, ledger, groups)


def _with_found_secrets(ledger: Ledger, plan: Plan) -> Settings:
    """Older plans do not say whether their W&B key was asked for, so it counts as found."""
    records = ledger.records
    key = records.submission_key(plan.id, "plan.json")
    if WANDB_KEY not in plan.settings.secrets or records.store.read(
        key, lambda data: "found_secrets" in data["settings"]
    ):
        return plan.settings
    return replace(plan.settings, found_secrets=[WANDB_KEY])
