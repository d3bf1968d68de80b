"""Writes out what one attempt of a run was made from: its code, command and packages."""

import contextlib
import itertools
import json
import math
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.launchers import launcher_variables, resized
from cloudrl.core.nodes import Node
from cloudrl.core.programs import GPU_COUNT, PORT, import_folders
from cloudrl.core.records import Run, Settings
from cloudrl.core.secrets.references import PREFIX, REFERENCE, name_in
from cloudrl.core.software import Software
from cloudrl.core.store.archives import unpack
from cloudrl.core.store.inputs import download
from cloudrl.core.store.paths import inside, locked, remove
from cloudrl.core.store.root import Store
from cloudrl.core.store.workspace import OUTPUT
from cloudrl.spec.selectors import select
from cloudrl.state.checkout import NOTES, Checkout
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.software import software_of

_USUAL_PORT = "29500"  # torch.distributed's
_ALONE = Node(0, 1, "127.0.0.1", int(_USUAL_PORT), "127.0.0.1")

_DRAFT = ".cloudrl-unfinished"
_MOVING = ".cloudrl-unfinished.json"  # the names that move out of the draft


def check_out(
    reader: StateReader, name: str, folder: Path, attempt: int | None, with_inputs: bool
) -> Checkout:
    view = _one_run(reader, name)
    if attempt is not None and attempt > view.attempts:
        raise Refused(f"--attempt {attempt}: the run has made {view.attempts}.")
    attempt = attempt or view.attempts
    run, settings = _as_attempted(reader, view, attempt)
    software = software_of(reader.records, run, attempt)
    with filling(folder) as draft:  # half a checkout would pass for the run's code
        _write_code(reader.records.store, run, settings, draft, with_inputs)
        drafted_notes = _notes_folder(draft)
        notes = folder / drafted_notes.name
        checkout = Checkout(
            *(reader.name, run.id, attempt, str(folder), str(notes / "run.sh")),
            requirements=str(notes / "requirements.txt") if software else None,
            command=run.argv(),
            env=settings.env | run.env,
            secrets=settings.secrets,
            commit=settings.commit,
            uncommitted=settings.uncommitted,
            image=settings.image,
            python=software.python if software else None,
            packages=software.packages if software else None,
            inputs={name: settings.sources.get(name, "") for name in settings.inputs},
            mounts=settings.mounts,
            checkpoint=[path for path, _ in run.checkpoint_files],
            has_code=bool(settings.code),
            has_inputs=with_inputs,
        )
        _write_notes(drafted_notes, checkout, run_script(run, settings, draft), software)
    return checkout


def _one_run(reader: StateReader, name: str) -> RunView:
    views = reader.read()
    found = select([view.run for view in views.values()], [name])
    if len(found) > 1:
        raise Refused(
            f"'{name}' fits {len(found)} runs. Name one by its id, "
            f"which `cloudrl status {reader.name}` shows."
        )
    return views[found[0].id]


def _as_attempted(reader: StateReader, view: RunView, attempt: int) -> tuple[Run, Settings]:
    """Finds the plan that the attempt followed, since a later one may bring other code."""
    claim = reader.records.claimant(view.run, attempt)
    plan = next((p for p in reader.plans if claim and p.id == claim.submission), view.plan)
    run = next((each for each in plan.runs if each.key == view.run.key), view.run)
    if not plan.settings.command:
        raise Refused(f"The run {run.id} was imported, so its code and command are unknown.")
    return run, plan.settings


def _write_code(
    store: Store, run: Run, settings: Settings, folder: Path, with_inputs: bool
) -> None:
    backend = store.backend
    if settings.repository:
        unpack(backend, settings.repository, folder / ".git")
        for name in ("refs", "objects"):
            (folder / ".git" / name).mkdir(exist_ok=True)
    if settings.code:
        unpack(backend, settings.code, folder)
    for name, origin in [*settings.inputs.items(), *run.checkpoint_files] if with_inputs else ():
        remove(inside(folder, name))  # as in a run, it takes the place of any code there
        if origin.startswith("s3://"):
            download(name, origin, folder, store.region)
        else:
            unpack(backend, origin, folder)
    for name in settings.folders:
        inside(folder, name).mkdir(exist_ok=True)
    for name, text in run.files.items():
        inside(folder, name).write_text(text, "utf-8")


def _notes_folder(folder: Path) -> Path:
    """Makes a folder for the notes, under a name that the code does not use already."""
    names = itertools.chain([NOTES], (f"{NOTES}-{number}" for number in itertools.count(2)))
    notes = next(folder / name for name in names if not os.path.lexists(folder / name))
    notes.mkdir()
    (notes / ".gitignore").write_text("*\n")  # so that git shows only the run's own edits
    return notes


def _write_notes(notes: Path, checkout: Checkout, script: str, software: Software | None) -> None:
    (notes / "run.sh").write_bytes(os.fsencode(script))
    (notes / "run.sh").chmod(0o755)
    (notes / "run.json").write_text(json.dumps(checkout.to_json(), indent=2) + "\n")
    if software:
        (notes / "requirements.txt").write_text(_requirements(software))


def _requirements(software: Software) -> str:
    """Writes a requirements file. Packages that came from no index are only comments in it."""
    pins = {name: f"{name}=={version}" for name, version in software.packages.items()}
    lines = [f"# Python {software.python}"]
    lines += [pin for name, pin in pins.items() if name not in software.unindexed]
    if software.unindexed:
        lines.append("# These came from a folder, a file or a repository, and not from an index:")
        lines += [f"# {pin}" for name, pin in pins.items() if name in software.unindexed]
    return "".join(f"{line}\n" for line in lines)


def run_script(run: Run, settings: Settings, folder: Path) -> str:
    """Returns a shell script that starts the run's command, from one folder below its code."""
    gpus, nodes = str(math.ceil(settings.gpus or 0)), settings.node_count
    variables = {
        "OMP_NUM_THREADS": str(math.ceil(settings.cpus or 1)),  # which can change a sum's rounding
        **launcher_variables(settings),
        **settings.env,
        **run.env,
        "CLOUDRL_RUN_ID": run.id,
        "CLOUDRL_SEED": "" if run.seed is None else str(run.seed),
        "CLOUDRL_ATTEMPT": "1",
        "CLOUDRL_GPU_COUNT": gpus,
        **(_ALONE.variables if nodes > 1 else {}),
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
        " ".join(map(quoted, resized(run.command, settings))),
    ]
    lines = [
        "#!/bin/sh",
        *([f"# It ran on {nodes} nodes, and runs here on one."] if nodes > 1 else []),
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


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields a draft folder, whose content moves into `folder` once it is complete.

    So a killed command can simply be run again. The draft lies inside, since the folder may be a
    mount point or somebody's working directory.
    """
    if os.path.lexists(folder) and not folder.is_dir():
        raise _not_empty(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / _DRAFT
    with locked(folder):
        if set(os.listdir(folder)) - {_DRAFT, _MOVING, *_moved(folder)}:
            raise _not_empty(folder)
        _take_back(folder)
        try:
            draft.mkdir()
            yield draft
            names = os.listdir(draft)
            (folder / _MOVING).write_text(json.dumps(names))
            for name in names:
                os.rename(draft / name, folder / name)
        except BaseException:
            _take_back(folder)
            if is_new:
                with contextlib.suppress(OSError):  # somebody has put a file there
                    folder.rmdir()
            raise
        draft.rmdir()
        (folder / _MOVING).unlink()


def _moved(folder: Path) -> set[str]:
    """Finds what an unfinished command has moved out of its draft."""
    try:
        names = set(json.loads((folder / _MOVING).read_text())).intersection(os.listdir(folder))
    except (FileNotFoundError, json.JSONDecodeError):  # it has moved nothing yet
        return set()
    return {name for name in names if not os.path.lexists(folder / _DRAFT / name)}


def _take_back(folder: Path) -> None:
    for name in (*_moved(folder), _MOVING, _DRAFT):
        remove(folder / name)


def _not_empty(folder: Path) -> Refused:
    return Refused(f"{folder} is not an empty folder. Give --to a new one.")
