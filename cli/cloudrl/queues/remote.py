"""What the queues whose jobs outlive the CLI have in common."""

from dataclasses import dataclass

DEFAULT_TIMEOUT = 16 * 3600


@dataclass
class Sent:
    """A scheduler has the jobs, so nothing depends on this process."""

    started: set[str]

    def wait(self, seconds: float) -> bool:
        return True

    def close(self) -> None:
        """The jobs go on."""
