"""What a worker needs in order to become a runner: the bundle, and the bootstrap to fetch it."""

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

from cloudrl.core.records import Plan
from cloudrl.core.store.archives import object_key
from cloudrl.core.store.layout import ExperimentStore

_PACKAGE = Path(__file__).parents[2]
_SHIPPED = (
    *("core/**/*.py", "runner/**/*.py"),
    *("compute/__init__.py", "compute/queues/__init__.py", "compute/queues/bootstrap.py"),
)
_FIND_PYTHON = (
    'for python in {names}; do if "$python" -c "import importlib.metadata, importlib.util as u; '
    'assert u.find_spec(\\"{module}\\")" 2>/dev/null; then exec "$python" -c "$0"; fi; done; '
    'echo "cloudrl: {problem}" >&2; exit 127'
)


def bootstrap_command(
    names: str = "python3 python",
    module: str = "json",
    problem: str = "this image has no Python 3.8 or later. Add one.",
) -> list[str]:
    """Builds a job's command, for the first of these Pythons that has `module`."""
    find = _FIND_PYTHON.format(names=names, module=module, problem=problem)
    return ["sh", "-c", find, bootstrap_text()]


def bootstrap_text() -> str:
    return (_PACKAGE / "compute/queues/bootstrap.py").read_text()


def job_variable(records: ExperimentStore, plan: Plan, entry: str, *also: str) -> dict[str, str]:
    """Describes a job to the bootstrap, which reads this as JSON from CLOUDRL_JOB.

    `entry` is the "module:function" that gets it, and `also` is as for `runner_bundle`.
    """
    return {
        "store": records.store.url,
        "project": records.project,
        "experiment": records.name,
        "id": plan.id,
        "runner": records.backend.url(runner_bundle(*also)[0]),
        "entry": entry,
    }


@cache
def runner_bundle(*also: str) -> tuple[str, bytes]:
    """Zips this version's runner, with the files that `also` globs. Returns its key and bytes."""
    files = sorted(path for pattern in _SHIPPED + also for path in _PACKAGE.glob(pattern))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo("cloudrl/__init__.py"), "")
        for path in files:
            name = path.relative_to(_PACKAGE.parent).as_posix()
            bundle.writestr(zipfile.ZipInfo(name), path.read_bytes())  # ZipInfo: no timestamp
    data = buffer.getvalue()
    return object_key(f"runner-{hashlib.sha256(data).hexdigest()[:32]}.zip"), data
