"""Writes out what one attempt of a run was made from: its code, command and packages."""

import itertools
import json
import os
from pathlib import Path

from cloudrl.core.errors import Refused
from cloudrl.core.records import Run, Settings
from cloudrl.core.software import Software
from cloudrl.core.store.archives import unpack
from cloudrl.core.store.inputs import download
from cloudrl.core.store.paths import inside, remove
from cloudrl.core.store.root import Store
from cloudrl.manage.draft_folder import filling
from cloudrl.manage.run_script import run_script
from cloudrl.spec.labels import select
from cloudrl.state.checkout import Checkout
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.software import software_of

NOTES = "cloudrl-run"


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
