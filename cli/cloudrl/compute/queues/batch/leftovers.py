"""Finds the stored plans, of any experiment, that have a definition or secrets and no live job."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from cloudrl.compute.aws import parameters
from cloudrl.compute.aws.stack import StackConfig
from cloudrl.compute.queues.batch.cache import WEEK, cached
from cloudrl.compute.queues.batch.requests import secrets_folder
from cloudrl.compute.queues.batch.service import BatchService
from cloudrl.compute.queues.batch.states import has_ended
from cloudrl.core.store.layout import ExperimentStore, every_experiment
from cloudrl.core.store.root import Store

Place = list[str]  # a store's URL, a project and an experiment

_LISTINGS_AT_ONCE = 16


def leftover_plans(
    service: BatchService,
    queue: dict[str, Any],
    stack: StackConfig,
    records: ExperimentStore,
    live: set[str],
) -> Iterator[tuple[ExperimentStore, str, bool]]:
    """Yields each such plan's experiment and id, and whether Batch lists a job of it.

    It looks in the store of `records` and in the stack's bucket, and skips the ids in `live`.
    """
    prefix, folder = f"{queue['prefix']}_", secrets_folder(queue)
    ids = {name[len(prefix) :] for name in service.definition_names() if name.startswith(prefix)}
    secrets = parameters.names_under(folder, service.region, "list the secrets")
    ids |= {name[len(folder) :].partition("/")[0] for name in secrets}
    ids -= live

    ended: dict[str, str] = {}  # a job's id, by its plan's
    for arn in dict.fromkeys([queue["job_queue"], *(q.job_queue for q in stack.queues.values())]):
        for job in service.jobs_of(arn, prefix) if ids - ended.keys() else ():
            id_ = job.get("jobDefinition", "").rpartition(f"/{prefix}")[2].partition(":")[0]
            if has_ended(job):
                ended[id_] = job["jobId"]
            else:
                ids.discard(id_)
    jobs = service.describe([ended[id_] for id_ in sorted(ids & ended.keys())])

    own = records.store
    urls = sorted({own.url, stack.store})
    open_store = cache(lambda url: own if url == own.url else Store(url, own.region))
    search = cache(lambda: {k: v for url in urls for k, v in _places(open_store(url)).items()})

    def searched(id_: str) -> Place | None:
        """Finds a plan. A miss is cached too, as a plan is stored before its definition exists."""
        return cached(["place", urls, id_], WEEK, lambda: [search().get(id_)])[0]

    for id_ in sorted(ids):
        place = _place_of(jobs.get(ended.get(id_, ""), {})) or searched(id_)
        if place and f"{place[0]}/".startswith(tuple(f"{url}/" for url in urls)):
            yield ExperimentStore(open_store(place[0]), *place[1:]), id_, id_ in ended


def _place_of(job: dict[str, Any]) -> Place | None:
    """Reads the place of a job's plan from the job's CLOUDRL_JOB variable."""
    variables = {v["name"]: v["value"] for v in job.get("container", {}).get("environment", [])}
    try:
        told = json.loads(variables["CLOUDRL_JOB"])
        return [told["store"], told["project"], told["experiment"]]
    except (KeyError, TypeError, ValueError):  # Batch has forgotten it, or it was sent by hand
        return None


def _places(store: Store) -> dict[str, Place]:
    """Locates every plan of a store. It takes one request for each project and experiment."""
    every = every_experiment(store)
    with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
        listed = zip(every, pool.map(ExperimentStore.submissions, every), strict=True)
        return {id_: [store.url, each.project, each.name] for each, ids in listed for id_ in ids}
