"""Reads a folder store without following any link that a script made out of it."""

import os
import stat
from pathlib import Path
from typing import IO

from cloudrl.core.store.backend import Missing
from cloudrl.core.store.folder import FolderBackend
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.core.store.root import Damaged


class ConfinedFolder(FolderBackend):
    """Opens only plain files that lie inside the store."""

    def open(self, key: str, start: int = 0) -> IO[bytes]:
        root, path = (Path(os.path.realpath(each)) for each in (self.url(), self.url(key)))
        if not path.is_relative_to(root):
            raise Damaged(f"{self.url(key)} leads out of the store, so it is not shown.")
        # One name at a time, so that a link made since that check is not followed either.
        descriptor = os.open(root, os.O_RDONLY)
        try:
            for name in path.relative_to(root).parts:
                above = descriptor
                descriptor = os.open(
                    name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=above
                )
                os.close(above)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise Damaged(f"{self.url(key)} is not a file, so it is not shown.")
            os.lseek(descriptor, start, os.SEEK_SET)
            return open(os.dup(descriptor), "rb")
        except FileNotFoundError:
            raise Missing(f"{self.url(key)} is missing from the store.") from None
        except OSError as error:
            raise Damaged(f"{self.url(key)} cannot be read: {error.strerror}.") from error
        finally:
            os.close(descriptor)


def confine(records: ExperimentStore) -> None:
    """Makes every later read of an experiment stay inside its store. A bucket has no links."""
    if records.backend.local_path(""):
        records.backend = records.store.backend = ConfinedFolder(records.backend.url())
