"""The function that gives back what a run was made from."""

import logging
import os
from pathlib import Path

from pydantic import PositiveInt

from cloudrl.api.guard import PathLike, guarded
from cloudrl.manage.checkout import check_out
from cloudrl.spec.snapshot.rules import IGNORE_FILE
from cloudrl.spec.types import Region
from cloudrl.state.checkout import Checkout
from cloudrl.state.locate import Locator

log = logging.getLogger(__name__)


@guarded
def checkout(
    name: str,
    run: str,
    *,
    to: PathLike,
    attempt: PositiveInt | None = None,
    inputs: bool = False,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Checkout:
    """Writes a run's code, command and package list into a new folder.

    They are those of its last attempt, or of `attempt`. With `inputs` it also writes the run's
    inputs, and the checkpoint that it started from.

    >>> checkout("ppo", "seed=3", to="../again").packages["torch"]
    """
    locator, folder = Locator(store, stack, project, region), Path(os.path.abspath(to))
    result = check_out(locator.open_to_read(name), run, folder, attempt, inputs)
    if locator.project.local_store.exists() and folder.is_relative_to(locator.project.root):
        log.warning(
            "%s lies in the project, where a submission takes it for code unless git or %s "
            "ignores it.",
            *(os.fspath(to), IGNORE_FILE),
        )
    return result
