"""The Ray job of a submission, as a pure function of its plan."""

import json
import shlex
from typing import Any

from cloudrl.model.records import Plan
from cloudrl.queues.shipping import bootstrap_command, job_variable
from cloudrl.store.layout import ExperimentStore

SHIPPED = ("queues/ray/__init__.py", "queues/ray/cluster/*.py")
_NO_RAY = (
    "no Python on the PATH of the head node has Ray. Activate its environment before starting Ray."
)


def job_name(plan: Plan) -> str:
    """Names a plan's job. Ray takes a name only once, and finds a job whose reply was lost."""
    return f"cloudrl-{plan.id}"


def job_request(records: ExperimentStore, plan: Plan) -> dict[str, Any]:
    job = job_variable(records, plan, "cloudrl.queues.ray.cluster.driver:main", *SHIPPED)
    job["name"] = job_name(plan)
    command = bootstrap_command("python python3", "ray", _NO_RAY)
    return {
        "submission_id": job_name(plan),
        "entrypoint": shlex.join(command),  # a shell reads this
        # Ray would expand a $NAME in the store's path.
        "runtime_env": {"env_vars": {"CLOUDRL_JOB": json.dumps(job).replace("$", "\\u0024")}},
        "metadata": {"project": records.project, "experiment": records.name},
    }
