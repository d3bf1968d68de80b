"""Keeps a request's lease while its controller works."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from cloudrl.core.errors import CloudrlError
from cloudrl.core.store.requests import RequestStore
from cloudrl.state.leases import RENEW_EVERY, new_lease

log = logging.getLogger(__name__)


@contextlib.contextmanager
def renewing(requests: RequestStore, request: str, folder: Path) -> Iterator[None]:
    """Renews the lease on a thread of its own, so that no slow call lets it expire."""
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_EVERY):
            try:
                requests.write_lease(request, new_lease(folder))
            except (CloudrlError, OSError) as error:
                log.warning("The lease could not be renewed (%s); trying again.", error)

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
