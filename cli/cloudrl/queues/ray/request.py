"""The Ray job of a submission, as a pure function of its plan."""

import json
import shlex
from pathlib import Path
from typing import Any

from cloudrl.model.records import Plan
from cloudrl.queues.shipping import runner_bundle
from cloudrl.store.layout import ExperimentStore

_FIND_PYTHON = (
    "for python in python python3; do "
    'if "$python" -c "import importlib.util as u; assert u.find_spec(\\"ray\\")" 2>/dev/null; '
    'then exec "$python" -c "$0"; fi; done; '
    'echo "cloudrl: no Python on the PATH of the head node has Ray. '
    'Activate its environment before starting Ray." >&2; exit 127'
)


def bundle() -> tuple[str, bytes]:
    return runner_bundle("queues/__init__.py", "queues/ray/__init__.py", "queues/ray/cluster/*.py")


def job_name(plan: Plan) -> str:
    """Ray takes each only once, and it finds the job again although the reply was lost."""
    return f"cloudrl-{plan.id}"


def job_request(records: ExperimentStore, plan: Plan) -> dict[str, Any]:
    job = {
        "role": "driver",
        "name": job_name(plan),
        "id": plan.id,
        "store": records.store.url,
        "project": records.project,
        "experiment": records.name,
        "runner": records.backend.url(bundle()[0]),
    }
    bootstrap = (Path(__file__).parent / "cluster" / "bootstrap.py").read_text()
    return {
        "submission_id": job_name(plan),
        "entrypoint": shlex.join(["sh", "-c", _FIND_PYTHON, bootstrap]),  # a shell reads this
        # Ray would expand a $NAME in the store's path.
        "runtime_env": {"env_vars": {"CLOUDRL_JOB": json.dumps(job).replace("$", "\\u0024")}},
        "metadata": {"project": records.project, "experiment": records.name},
    }
