"""How `rm` and `gc` announce themselves on a full disk, where no record can be written."""

import contextlib
import errno
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path


def has_room_for(write: Callable[[], object]) -> bool:
    """Makes the write. Returns False if the disk or the user's quota is full."""
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


@dataclass(frozen=True)
class Flag:
    """A file of which only the name counts.

    An empty one takes no block. If no inode is free either, a file that is about to be deleted
    is renamed, which takes nothing.
    """

    path: Path
    borrowed: Path | None = None

    def withdraw(self) -> None:
        """Deletes it, or gives a borrowed file its name back."""
        with contextlib.suppress(FileNotFoundError):
            if self.borrowed:
                self.path.rename(self.borrowed)
            else:
                self.path.unlink()


def set_flag(path: Path, spare: list[Path]) -> Flag | None:
    """Creates a flag if it can, taking the last of the `spare` files if it must."""
    if has_room_for(path.touch):
        return Flag(path)
    if spare and has_room_for(partial(spare[-1].rename, path)):
        return Flag(path, spare.pop())
    return None
