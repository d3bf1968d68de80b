"""Prepares what did not finish, with the code and settings that it was submitted with."""

from typing import Any

from cloudrl.experiment.project import Project
from cloudrl.experiment.spec import RAY
from cloudrl.operations.ledger import Ledger
from cloudrl.operations.standing import Standing
from cloudrl.operations.submission import Group, Submission
from cloudrl.queues.choose import open_queue
from cloudrl.queues.secrets import secret_values
from cloudrl.store.records import encode


def prepare_resume(ledger: Ledger, queue_options: dict[str, Any]) -> Submission:
    """`queue_options` replace the stored ones where they are not None."""
    alike: dict[bytes, list[Standing]] = {}
    keys: dict[str, bytes] = {}
    for standing in ledger.read().values():
        plan = standing.plan
        if plan.id not in keys:
            keys[plan.id] = encode([plan.queue, plan.settings])
        alike.setdefault(keys[plan.id], []).append(standing)

    options = {key: value for key, value in queue_options.items() if value is not None}
    groups = []
    for standings in alike.values():
        plan = standings[0].plan
        queue = open_queue(plan.queue | options, ledger.root)
        to_start = [each.continued(each.run) for each in standings if each.can_start]
        if to_start:
            if plan.queue["kind"] != RAY:  # whose nodes have their own
                secret_values(plan.settings)
            queue.resolve(plan.settings)
        groups.append(
            Group.checked(queue, plan.settings, [each.run for each in standings], to_start)
        )
    return Submission(Project(ledger.root), ledger, groups)
