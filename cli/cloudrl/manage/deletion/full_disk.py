"""Lets `rm` and `gc` work on a disk that is too full for the record that announces a deletion.

Files that need no room announce it instead: for `rm`, the runs' `removed-` markers. As usual, `rm`
then looks for new plans, and a submission that has written its plan looks for new markers.
"""

import contextlib
import errno
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cloudrl.core.store.backend import Entry
from cloudrl.core.store.layout import LOG, REMOVED, SOFTWARE, ExperimentStore


def has_room_for(write: Callable[[], object]) -> bool:
    """Tries the write, and returns False if the disk or the user's quota is full."""
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


@dataclass(frozen=True)
class Flag:
    """Is a marker file, of which only the name matters.

    An empty file needs no disk block. If no inode is free either, a file that is about to be
    deleted is renamed instead.
    """

    path: Path
    borrowed: Path | None = None

    def withdraw(self) -> None:
        """Deletes the flag, or gives a borrowed file its own name back."""
        with contextlib.suppress(FileNotFoundError):
            if self.borrowed:
                self.path.rename(self.borrowed)
            else:
                self.path.unlink()


def set_flag(path: Path, spare: list[Path]) -> Flag | None:
    """Creates a flag, by renaming the last `spare` file if need be. Returns None if it cannot."""
    if has_room_for(path.touch):
        return Flag(path)
    if spare and has_room_for(partial(spare[-1].rename, path)):
        return Flag(path, spare.pop())
    return None


def make_room(
    records: ExperimentStore,
    plans: Mapping[str, Sequence[str]],
    files: Mapping[str, Sequence[Entry]],
    check_no_new_plan: Callable[[], None],
) -> list[str]:
    """Hides runs and deletes their folders. Returns the keys of those that it could not hide.

    `plans` has the ids of the plans that show each run, and `files` its files, by the run's key.
    """
    left = dict(plans)
    while True:  # the room that some runs leave may be enough to hide the others
        tried = {key: _hide(records, key, ids, files.get(key, ())) for key, ids in left.items()}
        hidden = {key: flags for key, flags in tried.items() if flags is not None}
        if not hidden:
            return list(left)
        every_flag = [flag for flags in hidden.values() for flag in flags]
        try:
            check_no_new_plan()
        except BaseException:
            for flag in every_flag:
                flag.withdraw()
            raise
        for key in hidden:
            records.backend.delete_folder(records.key(f"runs/{key}"))
            del left[key]
        for flag in (flag for flag in every_flag if flag.borrowed):  # which may be a long log
            key = str(flag.path.relative_to(records.store.url))
            has_room_for(partial(records.backend.write, key, b""))


def _hide(
    records: ExperimentStore, key: str, plans: Sequence[str], files: Sequence[Entry]
) -> list[Flag] | None:
    """Marks a run as removed in all its plans, or in none. Returns the flags, or None."""
    # The script's own files are never borrowed: a run that is resumed just now needs them.
    spare = [
        Path(records.backend.url(records.key(f"runs/{file.key}")))
        for file in sorted(files, key=lambda file: -file.size)
        if len(parts := file.key.split("/")) == 3
        if parts[1].isdecimal() and parts[2] in (LOG, SOFTWARE)
    ]
    flags: list[Flag] = []
    for plan in plans:
        path = Path(records.backend.url(records.submission_key(plan, REMOVED + key)))
        if not (flag := set_flag(path, spare)):
            for each in flags:
                each.withdraw()
            return None
        flags.append(flag)
    return flags
