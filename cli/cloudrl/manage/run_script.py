"""Writes a shell script that starts a run's command by hand, in a checkout of its code."""

import math
import shlex
from pathlib import Path

from cloudrl.core.programs import GPU_COUNT, PORT, import_folders
from cloudrl.core.records import Run, Settings
from cloudrl.core.secrets.references import PREFIX, REFERENCE, name_in
from cloudrl.core.store.workspace import OUTPUT

_USUAL_PORT = "29500"  # torch.distributed's


def run_script(run: Run, settings: Settings, folder: Path) -> str:
    """Returns the script, which must lie one folder below the code. The user's words are quoted."""
    gpus = str(math.ceil(settings.gpus or 0))
    variables = {
        "OMP_NUM_THREADS": str(math.ceil(settings.cpus or 1)),  # which can change a sum's rounding
        **settings.env,
        **run.env,
        "CLOUDRL_RUN_ID": run.id,
        "CLOUDRL_SEED": "" if run.seed is None else str(run.seed),
        "CLOUDRL_ATTEMPT": "1",
        "CLOUDRL_GPU_COUNT": gpus,
    }
    given = variables.pop("PYTHONPATH", None)
    imports = ['"$PWD"' if each == folder else '"$PWD"/src' for each in import_folders(folder)]
    imports += [shlex.quote(given)] if given else []

    def quoted(word: str | list[str]) -> str:
        parts = [_USUAL_PORT if word == PORT else word] if isinstance(word, str) else word
        return '"$CLOUDRL_OUTPUT"'.join(_quoted(p.replace(GPU_COUNT, gpus)) for p in parts)

    words = [
        "exec env",
        *(_quoted(f"{name}={value}") for name, value in variables.items()),
        *([f"PYTHONPATH={':'.join(imports)}"] if imports else []),
        " ".join(map(quoted, run.command)),
    ]
    lines = [
        "#!/bin/sh",
        "set -e",
        'cd "$(dirname "$0")/.."',
        f'export CLOUDRL_OUTPUT="$PWD/{OUTPUT}"',
        'mkdir -p "$CLOUDRL_OUTPUT"',
        " \\\n  ".join(words),
    ]
    return "".join(f"{line}\n" for line in lines)


def _quoted(text: str) -> str:
    """Quotes a word for the shell. A reference to a secret becomes a variable to expand."""
    pieces, done = [], 0
    for match in REFERENCE.finditer(text):
        variable = PREFIX + match[1]
        value = f'"${{{variable}:-${{{name_in(variable)}:?is a secret: export it}}}}"'
        pieces += [shlex.quote(text[done : match.start()]), value]
        done = match.end()
    return "".join([*pieces, shlex.quote(text[done:])])
