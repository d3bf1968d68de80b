"""What a worker needs in order to become a runner."""

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

import cloudrl
from cloudrl.store.archives import object_key

_PACKAGE = Path(cloudrl.__file__).parent
_SHIPPED = (
    *("errors.py", "aws/__init__.py", "aws/clients.py"),
    *("model/*.py", "store/*.py", "runner/**/*.py"),
)
_FIND_PYTHON = (
    "for python in python3 python; do "
    'if "$python" -c "import importlib.metadata" 2>/dev/null; then exec "$python" -c "$0"; fi; '
    'done; echo "cloudrl: this image has no Python 3.8 or later. Add one." >&2; exit 127'
)


def with_python(code: str) -> list[str]:
    """A container's command that runs this code, whatever the image calls its Python."""
    return ["sh", "-c", _FIND_PYTHON, code]


@cache
def runner_bundle(*also: str) -> tuple[str, bytes]:
    """This version's runner as an importable zip, and its key in a store. `also` are globs."""
    files = sorted(path for pattern in _SHIPPED + also for path in _PACKAGE.glob(pattern))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo("cloudrl/__init__.py"), "")
        for path in files:
            name = path.relative_to(_PACKAGE.parent).as_posix()
            bundle.writestr(zipfile.ZipInfo(name), path.read_bytes())  # ZipInfo: no timestamp
    data = buffer.getvalue()
    return object_key(f"runner-{hashlib.sha256(data).hexdigest()[:32]}.zip"), data
