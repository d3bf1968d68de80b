"""Finds the unfinished runs that read another run's files in place, and have no copy of them."""

import logging
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

from cloudrl.core.errors import CloudrlError
from cloudrl.core.records import FINISHED
from cloudrl.core.store.layout import ExperimentStore, every_experiment
from cloudrl.manage.deletion.references import READS_AT_ONCE, plan_texts
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView

log = logging.getLogger(__name__)


def dependents(reader: StateReader, keys: Collection[str]) -> dict[str, list[RunView]]:
    """Lists the unfinished runs that need the runs with these keys, by `PROJECT/EXPERIMENT`."""
    own, store = reader.records, reader.records.store
    home = own.backend.url(own.key())
    runs = f"{home}/runs/"

    def is_lost(source: str) -> bool:
        source = source.rstrip("/") + "/"
        if source in (f"{home}/", runs):
            return bool(keys)
        return source.startswith(runs) and source.removeprefix(runs).partition("/")[0] in keys

    def of(records: ExperimentStore) -> list[RunView]:
        try:
            if not any(home in text for text in plan_texts(records)):
                return []
            views = StateReader(records, reader.root).read().values()
        except (CloudrlError, OSError) as error:
            log.warning("'%s' was not checked for runs that need these. %s", records.key(), error)
            return []
        return [
            view
            for view in views
            if view.state not in FINISHED and any(map(is_lost, _sources(view)))
            if records.key() != own.key() or view.run.key not in keys
        ]

    every = every_experiment(store)
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        found = zip(every, pool.map(of, every), strict=True)
        return {records.key(): views for records, views in found if views}


def _sources(view: RunView) -> Iterator[str]:
    yield from (*view.plan.settings.inputs.values(), *view.plan.settings.mounts.values())
    yield from (source for _, source in view.run.checkpoint_files)
