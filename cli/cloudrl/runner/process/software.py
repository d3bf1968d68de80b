"""Records the Python and packages of an attempt, from the notes that its interpreters leave."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from cloudrl.core.software import Software
from cloudrl.core.store.layout import SOFTWARE
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.paths import remove

_OWN_SCRIPT_BONUS = 2  # seconds, which settle it in a run too short for times to tell
_PACKAGE = re.compile(r"(!?)([\w.]+(?:-[A-Za-z][\w.]*)*)-(\d[\w.+!]*)(?:-.*)?", re.ASCII)


class _Sighting(NamedTuple):
    began: float
    ended: float
    python: str
    program: str
    packages: str


class SoftwareRecorder:
    """Stores the software of the interpreter that runs the script, whenever that changes."""

    def __init__(self, files: RunFiles, attempt: int, scratch: Path, run_folder: Path) -> None:
        self._files = files
        self._key = files.key(f"{attempt}/{SOFTWARE}")
        self._notes = scratch / "sightings"
        self._run_folder = run_folder
        self._stored: tuple[str, str] | None = None
        self.digest: str | None = None  # of what is stored

    @property
    def variables(self) -> dict[str, str]:
        """Those that `startup/` reads. The second may be inherited, if a run has submitted this."""
        return {"CLOUDRL_SIGHTINGS": os.path.abspath(self._notes), "CLOUDRL_SIGHTED": ""}

    def update(self) -> None:
        sightings = _read(self._notes)
        if not sightings:
            return
        main = _main(sightings, os.path.realpath(self._run_folder) + os.sep)
        if (main.python, main.packages) != self._stored:
            software = _software(main)
            self._files.backend.write(self._key, software.encoded)
            self._stored, self.digest = (main.python, main.packages), software.digest

    def finish(self) -> None:
        if self._notes.exists():
            try:
                self.update()
            finally:
                remove(self._notes)


def _read(folder: Path) -> list[_Sighting]:
    found, now = [], time.time()
    for note in folder.glob("*"):
        fields = os.fsdecode(note.read_bytes()).split("\0")
        if len(fields) == len(_Sighting._fields):  # or it is being written
            began, python, program, packages, ended = fields
            found.append(_Sighting(float(began), float(ended or now), python, program, packages))
    return sorted(found)


def _main(sightings: list[_Sighting], run_folder: str) -> _Sighting:
    """Picks the one that was for longest the latest to have started and not ended.

    That passes over a wrapper that waits for the script, and over helpers that come and go.
    """
    seconds = {s: float(_OWN_SCRIPT_BONUS * s.program.startswith(run_folder)) for s in sightings}
    moments = sorted({moment for each in sightings for moment in (each.began, each.ended)})
    for start, end in zip(moments, moments[1:]):
        latest = next((s for s in reversed(sightings) if s.began <= start < s.ended), None)
        if latest:
            seconds[latest] += end - start
    return max(sightings, key=seconds.__getitem__)


def _software(sighting: _Sighting) -> Software:
    first: dict[str, re.Match[str]] = {}
    for match in filter(None, map(_PACKAGE.fullmatch, sighting.packages.split("/"))):
        first.setdefault(re.sub(r"[-_.]+", "-", match[2]).lower(), match)
    names = sorted(first)
    versions = {name: first[name][3] for name in names}
    return Software(sighting.python, versions, [name for name in names if first[name][1]])
