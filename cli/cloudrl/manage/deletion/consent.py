"""Asks the user before `rm` or `gc` deletes anything."""

import logging
from collections.abc import Callable
from typing import Literal

from cloudrl.core.errors import Refused
from cloudrl.core.store.backend import Backend

log = logging.getLogger(__name__)

Consent = Callable[[str], bool] | Literal[True] | None


def get_consent(fact: str, confirm: Consent, places: list[tuple[Backend, str]]) -> None:
    """Returns only if the user has said yes, and has the right to delete from these folders."""
    if confirm is None:
        raise Refused(
            f"{fact} Nobody is here to ask, so nothing was deleted. "
            "Add --yes (in Python, `confirm=True`)."
        )
    for url in {backend.url() for backend, folder in places if backend.rehearse_delete(folder)}:
        log.warning(
            "The bucket of %s keeps versions, so what is deleted is still stored and billed "
            "until a lifecycle rule expires noncurrent versions.",
            url,
        )
    if confirm is not True and not confirm(f"{fact} Go ahead?"):
        raise Refused("Nothing was deleted.")
