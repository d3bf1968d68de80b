"""Splits an image's name into its repository, tag and digest."""

import re
from dataclasses import dataclass

from cloudrl.core.errors import Refused

_REFERENCE = re.compile(
    r"(?P<repository>(?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]+))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        match = _REFERENCE.fullmatch(text)
        if not match or text.startswith("-"):
            raise Refused(f"'{text}' cannot name an image. Write it like REGISTRY/name:TAG.")
        return cls(**match.groupdict())


def same_image(one: str | None, other: str | None) -> bool:
    """Tells whether two names are one image, by the repository alone if only one is pinned."""
    if one and other and ("@" in one) != ("@" in other):
        return Reference.parse(one).repository == Reference.parse(other).repository
    return one == other
