"""Gives the output folder a name that is unique to its run, for as long as an attempt lasts.

Scripts name a Hub repository after that folder, and some resolve its path first. So the folder
itself is renamed, and its usual name is the link.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

_LONGEST = 96  # of a Hub repository's name


def output_name(experiment: str, run_key: str) -> str:
    """Makes a name that the Hub accepts: single dots and dashes, and none at either end."""
    plain = re.sub(r"[^\w.]+|\.\.+", "-", experiment, flags=re.ASCII)
    start = re.sub(r"-+", "-", plain)[: _LONGEST - len(run_key) - 1]
    return f"{start.rstrip('-.')}-{run_key}".lstrip("-.")


class NamedOutput:
    def __init__(self, usual: Path, name: str) -> None:
        self.name = name
        self.path = usual.with_name(name)
        self._usual = usual

    @property
    def is_linked(self) -> bool:
        """Whether the link is there. If a script removed it, the folder is a plain output."""
        return self._usual.is_symlink() and os.readlink(self._usual) == self.name

    def begin(self) -> None:
        """Gives the folder its own name. It also finishes what a killed runner began."""
        if not os.path.lexists(self.path):
            if os.path.lexists(self._usual) and not self.is_linked:
                os.rename(self._usual, self.path)
            else:
                self.path.mkdir()
        if not os.path.lexists(self._usual):
            self._usual.symlink_to(self.name)

    def end(self) -> None:
        """Gives the folder its usual name back."""
        if not self.is_linked:
            return
        self._usual.unlink()
        if os.path.lexists(self.path):
            os.rename(self.path, self._usual)

    def as_stored(self, name: str) -> str:
        """Turns a path from the run's folder into the one that it is stored under."""
        first, slash, rest = name.partition("/")
        return self._usual.name + slash + rest if first == self.name and self.is_linked else name
