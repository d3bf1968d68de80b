"""Deletes the archives that no plan names.

A submission finds an archive stored some time before it writes the plan that names it. So `gc`
announces what it will delete and then reads the plans again, and a submission writes its plan and
then reads the announcements: at least one of the two sees the other.
"""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from cloudrl.errors import CloudrlError
from cloudrl.state.clearing.consent import Consent, get_consent
from cloudrl.state.clearing.freed import Garbage, in_units
from cloudrl.state.clearing.references import ARCHIVE, archives_in_use
from cloudrl.state.clearing.retired import FOLDER
from cloudrl.store.archives import OBJECTS, object_key
from cloudrl.store.backend import Entry
from cloudrl.store.folder import DRAFT
from cloudrl.store.layout import new_submission_id
from cloudrl.store.root import Store

log = logging.getLogger(__name__)

DAY = 24 * 3600
_OWN = "gc."  # begins the names of its files in the folder of removals
_BATCH = 100  # archives to delete between two looks for a request to stop
_TIME_TO_STOP = 15  # seconds, after which a `gc` that has not stopped is taken to be dead
_LONGEST_PAUSE = 3600  # seconds without a write, after which a draft is no upload under way


def collect(
    stores: Sequence[Store], older_than: float, confirm: Consent, dry_run: bool
) -> list[Garbage]:
    found = [(store, *_survey(store, older_than)) for store in stores]
    if due := [(store, garbage) for store, garbage, unused in found if unused and not dry_run]:
        parts = (f"{each} from {each.store}" for _, each in due)
        size = in_units(sum(each.size for _, each in due))
        fact = f"This deletes {' and '.join(parts)}, and frees {size}."
        get_consent(fact, confirm, [(store.backend, OBJECTS) for store, _ in due])
        return [_sweep(store, garbage, older_than) for store, garbage, _ in found]
    return [replace(garbage, dry_run=dry_run) for _, garbage, _ in found]


def has_collected(before: set[str], now: set[str]) -> bool:
    """Tells from two listings of the folder of removals if a `gc` may have worked between them."""
    return any(n.startswith(_OWN) and (n.endswith(".json") or n not in before) for n in now)


def stop_collecting(store: Store, archives: Collection[str], listing: set[str]) -> None:
    """Returns once no `gc` can delete these archives, which a plan named before that listing."""
    names = (name for name in listing if name.startswith(_OWN) and name.endswith(".json"))
    for key in (f"{FOLDER}/{name}" for name in names):
        if (store.read(key, set) or set()).isdisjoint(archives):
            continue
        log.info("Waiting for `cloudrl gc`, which was about to delete files that these runs need.")
        store.backend.write(f"{key}.stop", b"")
        deadline = time.monotonic() + _TIME_TO_STOP
        while store.backend.exists(key):
            if time.monotonic() > deadline:
                store.write(key, [])  # so that the next submission need not wait
                break
            time.sleep(0.2)


def _survey(store: Store, older_than: float) -> tuple[Garbage, dict[str, list[Entry]]]:
    """Finds what may be deleted, and the files of each."""
    try:
        in_use = archives_in_use(store)
    except (CloudrlError, OSError) as error:
        raise CloudrlError(
            f"Nothing was deleted from {store.url}, since a plan that cannot be read may need "
            f"any of its files. {error}"
        ) from error
    unused: dict[str, list[Entry]] = {}
    for entry in store.backend.entries(OBJECTS):
        name, _, kind = entry.key.partition(".")
        if entry.key.startswith(DRAFT) and time.time() - entry.written > _LONGEST_PAUSE:
            unused[entry.key] = [entry]
        elif ARCHIVE.fullmatch(name) and kind in ("json", "tar") and name not in in_use:
            unused.setdefault(name, []).append(entry)
    limit = time.time() - older_than
    old = {name: files for name, files in unused.items() if all(f.written < limit for f in files)}
    size = sum(file.size for files in old.values() for file in files)
    return Garbage(store.url, sorted(old), size, spared=len(unused) - len(old)), old


def _sweep(store: Store, agreed: Garbage, older_than: float) -> Garbage:
    """Deletes what was agreed to and is still unused. Returns what it deleted."""
    backend, left = store.backend, agreed.objects
    deleted: dict[str, list[Entry]] = {}
    while left:
        announcement = f"{FOLDER}/{_OWN}{new_submission_id()}.json"
        store.write(announcement, left)
        try:
            _, unused = _survey(store, older_than)
            left = [name for name in left if name in unused]
            while left and _may_go_on(store, announcement):
                batch, left = {name: unused[name] for name in left[:_BATCH]}, left[_BATCH:]
                keys = [object_key(file.key) for files in batch.values() for file in files]
                # An index goes first, since to an older cloudrl it stands for the whole archive.
                backend.delete(key for key in keys if key.endswith(".json"))
                backend.delete(key for key in keys if not key.endswith(".json"))
                deleted |= batch
        finally:
            _withdraw(store, announcement)
    size = sum(file.size for files in deleted.values() for file in files)
    return replace(agreed, objects=sorted(deleted), size=size)


def _withdraw(store: Store, announcement: str) -> None:
    """Leaves a mark in the announcement's place, and in that of what earlier ones left."""
    earlier = [
        f"{FOLDER}/{each.key}"
        for each in store.backend.entries(FOLDER)
        if each.key.startswith(_OWN)
        if each.key.endswith(".done") or time.time() - each.written > DAY
    ]
    store.backend.write(f"{announcement}.done", b"")
    store.backend.delete([announcement, f"{announcement}.stop", *earlier])


def _may_go_on(store: Store, announcement: str) -> bool:
    return store.backend.exists(announcement) and not store.backend.exists(f"{announcement}.stop")
