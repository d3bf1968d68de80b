"""Logs warnings that a command would otherwise repeat."""

import logging
from functools import lru_cache

log = logging.getLogger(__name__)


@lru_cache(maxsize=None)
def warn_once(message: str) -> None:
    """Logs a warning once, however many experiments and queues a command handles."""
    log.warning("%s", message)
