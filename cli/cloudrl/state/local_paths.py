"""Takes this machine's folders out of text that is meant for other people."""

import os
import re
from collections.abc import Iterable

from cloudrl.core.group_by import group_by

_SEGMENT = r"/[^\s/\"',:;=()<>\[\]]+"
_BUCKET = r"(?:s3|gs)://[\w.-]+"
# All but the last name of a path or of a bucket's key, or else a bare bucket.
_PATH = re.compile(
    rf"(?<![\w.~}}/*…-])(?:(?:{_BUCKET}|{_SEGMENT})(?:{_SEGMENT})*(?={_SEGMENT})|{_BUCKET})"
)


class LocalPaths:
    """`roots` are the places where the project has been.

    The paths in `labels` are what a report compares, so they keep all that tells them apart.
    """

    def __init__(self, roots: Iterable[str | None], labels: Iterable[str] = ()) -> None:
        self._roots = any_of({root for root in roots if root and root != "/"}, r"[\w.-]")
        self._home = any_of({os.path.expanduser("~")} - {"/"}, r"[\w.-]")
        self._stand_ins: dict[str, str] = {}
        folders = (found for label in labels for found in _PATH.findall(self._relative(label)))
        by_top = group_by(
            folders, lambda folder: folder.replace("://", "").lstrip("/").split("/")[0]
        )
        self._compared = any_of(set(map(_shared_folder, by_top.values())), r"[\w.~-]")

    def shortened(self, text: str) -> str:
        """Writes the project's folder as `.`, the home as `~`, and the labels' as a stand-in."""
        return self._compared.sub(self._stand_in, self._relative(text)) if "/" in text else text

    def hidden(self, text: str) -> str:
        """Also gives each other folder a stand-in, so that texts which differed still do."""
        return _PATH.sub(self._stand_in, self._relative(text))

    def _relative(self, text: str) -> str:
        return self._home.sub("~", self._roots.sub(".", text))

    def _stand_in(self, folder: re.Match[str]) -> str:
        return self._stand_ins.setdefault(folder[0], f"folder-{len(self._stand_ins) + 1}")


def _shared_folder(folders: list[str]) -> str:
    shared = os.path.commonpath(folders)
    return shared.replace(":/", "://", 1) if "://" in folders[0] else shared


def any_of(texts: set[str], letter: str) -> re.Pattern[str]:
    """Returns a pattern of these texts, wherever no `letter` adjoins them."""
    longest_first = sorted(filter(None, texts), key=lambda text: (-len(text), text))
    return re.compile(
        rf"(?<!{letter})(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})(?!{letter})"
    )
