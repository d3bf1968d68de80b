"""A project's default name, which is its folder's at the first submission and then stays."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cloudrl.core.records import decode
from cloudrl.core.store.root import Store
from cloudrl.spec.names import as_name

RECENT = "_recent"  # a note for each experiment that was submitted from this folder

_KEY = "_project.json"


@dataclass(frozen=True)
class DefaultName:
    name: str
    folder: str  # where the project was at its last submission, if that is known
    experiments: dict[str, str] = field(default_factory=dict)  # those kept under another name

    @classmethod
    def read(cls, root: Path, local: Store) -> "DefaultName":
        """Reads the recorded name, or infers it from the notes of earlier submissions from here."""
        if recorded := local.read_note(_KEY, partial(decode, cls)):
            return recorded
        keys = (f"{RECENT}/{name}" for name in local.backend.keys(RECENT))
        notes = (local.read_note(key, lambda n: (n["name"], n["project"])) for key in keys)
        projects, own = dict(filter(None, notes)), as_name(root.name)
        names = set(projects.values())
        if not names or own in names:
            return cls(own, str(root))
        return cls(names.pop(), "") if len(names) == 1 else cls(own, "", projects)

    def of(self, experiment: str) -> str:
        return self.experiments.get(experiment, self.name)

    def record(self, root: Path, local: Store) -> None:
        local.write(_KEY, DefaultName(self.name, str(root), self.experiments))
