"""Checks that a node has the submitter's store, and not merely one with the same name."""

from __future__ import annotations

import socket
import sys
from typing import Any

from cloudrl.errors import CloudrlError
from cloudrl.model.records import Plan
from cloudrl.store.layout import ExperimentStore
from cloudrl.store.root import Store


def reach(job: dict[str, Any]) -> tuple[ExperimentStore, Plan]:
    """Exits with the cause unless this node can read the submission and write beside it."""
    try:
        records = ExperimentStore(Store(job["store"]), job["project"], job["experiment"])
        plan = records.plan(job["id"])
        if plan is None:
            raise CloudrlError("what is there is not what was submitted to")
        records.backend.write(records.submission_key(plan.id, "reached"), b"")
    except (CloudrlError, OSError) as error:
        sys.exit(
            f"cloudrl: the node {socket.gethostname()} cannot reach the store {job['store']} "
            f"({error}). Give --store a bucket or a shared folder that every node can use."
        )
    return records, plan


def main(job: dict[str, Any]) -> int:
    reach(job)
    return 0
