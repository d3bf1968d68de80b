"""The Python and the packages that an attempt ran with."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from cloudrl.core.records import encode


@dataclass(frozen=True)
class Software:
    python: str  # its version
    packages: dict[str, str]  # versions, by normalised name
    unindexed: list[str] = field(default_factory=list)  # those from a folder, a file or a URL

    def __post_init__(self) -> None:
        """Rejects a damaged record where it is read."""
        texts = (self.python, *self.packages, *self.packages.values(), *self.unindexed)
        if not all(isinstance(text, str) and text.isprintable() for text in texts):
            raise ValueError("it holds something other than names and versions")

    @property
    def encoded(self) -> bytes:
        return encode(self)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.encoded).hexdigest()[:16]
