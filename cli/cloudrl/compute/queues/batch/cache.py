"""Caches AWS's answers that seldom change, such as prices, in this user's temporary folder."""

import hashlib
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

from cloudrl.core.store.paths import scratch_folder
from cloudrl.core.store.root import Store

HOUR, WEEK = 3600, 7 * 86400

Answer = TypeVar("Answer")


def cached(question: Any, seconds: float, ask: Callable[[], Answer]) -> Answer:
    """Returns the cached answer to a JSON question, or calls `ask`. An empty one is not cached."""
    cache = Store(str(scratch_folder() / "cache"))
    key = hashlib.sha256(json.dumps(question).encode()).hexdigest()[:32]
    kept = cache.read_note(key, lambda entry: (time.time() - entry["time"], entry["answer"]))
    answer: Answer = kept[1] if kept and kept[0] < seconds else ask()
    if answer and not (kept and answer is kept[1]):
        cache.write(key, {"time": time.time(), "answer": answer})
    return answer
