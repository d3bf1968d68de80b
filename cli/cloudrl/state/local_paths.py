"""Takes this machine's folders out of text that is meant for other people."""

import os
import re
from collections.abc import Iterable

_SEGMENT = r"/[^\s/\"',:;=()<>\[\]]+"
_BUCKET = r"(?:s3|gs)://[\w.-]+"
# All but the last name of a path or of a bucket's key, or else a bare bucket.
_PATH = re.compile(
    rf"(?<![\w.~}}/*-])(?:(?:{_BUCKET}|{_SEGMENT})(?:{_SEGMENT})*(?={_SEGMENT})|{_BUCKET})"
)


class LocalPaths:
    """`roots` are the places where the project has been."""

    def __init__(self, roots: Iterable[str | None]) -> None:
        self._roots = any_of({root for root in roots if root and root != "/"}, r"[\w.-]")
        self._home = any_of({os.path.expanduser("~")} - {"/"}, r"[\w.-]")
        self._stand_ins: dict[str, str] = {}

    def shortened(self, text: str) -> str:
        """Writes the project's folder as `.`, and the home folder as `~`."""
        return self._home.sub("~", self._roots.sub(".", text)) if "/" in text else text

    def hidden(self, text: str) -> str:
        """Also gives each other folder a stand-in, so that texts which differed still do."""
        known = self._stand_ins
        return _PATH.sub(
            lambda found: known.setdefault(found[0], f"folder-{len(known) + 1}"),
            self.shortened(text),
        )


def any_of(texts: set[str], letter: str) -> re.Pattern[str]:
    """Returns a pattern of these texts, wherever no `letter` adjoins them."""
    longest_first = sorted(filter(None, texts), key=lambda text: (-len(text), text))
    return re.compile(
        rf"(?<!{letter})(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})(?!{letter})"
    )
