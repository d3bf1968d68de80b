"""Defines what `checkout` returns."""

from dataclasses import asdict, dataclass
from typing import Any

NOTES = "cloudrl-run"  # the folder of `run.sh`, beside the code


@dataclass(frozen=True)
class Checkout:
    """Describes what a run was made from. Whatever was not recorded is None."""

    experiment: str
    run: str
    attempt: int  # 0 if it has made none
    path: str  # of the code
    script: str  # which runs the command there
    requirements: str | None
    command: list[str]
    env: dict[str, str]
    secrets: list[str]  # their names
    commit: str | None
    uncommitted: list[str] | None
    image: str | None
    python: str | None
    packages: dict[str, str] | None
    inputs: dict[str, str]  # each one's source, by name
    mounts: dict[str, str]
    checkpoint: list[str]  # the files that it started from
    has_code: bool
    has_inputs: bool  # whether they and the checkpoint were written too

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
