"""Tells from Pulumi's state which results, images and job logs a change of the stack deletes.

The stack's outputs cannot tell: an `up` that fails may change resources and leave the outputs.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from cloudrl.core import aws

Resource = dict[str, Any]  # an entry of the state

_MOST_PAGES = 100
_ABSENT = ("NoSuchBucket", "RepositoryNotFoundException", "ResourceNotFoundException")


class _Kind(NamedTuple):
    contents: str
    unit: str
    service: str
    listing: str  # the request, its parameter for the name, and its reply's key for the items
    name_key: str
    items_key: str
    force_key: str | None = None  # without which the provider refuses to delete contents


_KINDS = {
    "aws:s3/bucket:Bucket": _Kind(
        "results", "object", "s3", "list_object_versions", "Bucket", "Versions", "forceDestroy"
    ),
    "aws:ecr/repository:Repository": _Kind(
        "images", "image", "ecr", "describe_images", "repositoryName", "imageDetails", "forceDelete"
    ),
    "aws:cloudwatch/logGroup:LogGroup": _Kind(
        "job logs", "log stream", "logs", "describe_log_streams", "logGroupName", "logStreams"
    ),
}


class Destruction:
    """What `destroy` does. Results and images go only if the settings and the state both say so."""

    def __init__(self, resources: list[Resource], settings_keep_data: bool) -> None:
        holders = [each for each in resources if each["type"] in _KINDS]

        def is_kept(holder: Resource) -> bool:
            force = _KINDS[holder["type"]].force_key
            is_spared = force and (settings_keep_data or not holder["outputs"].get(force))
            return bool(is_spared or holder.get("retainOnDelete"))

        self.kept = [each for each in holders if is_kept(each)]
        self.deleted = [each for each in holders if not is_kept(each)]
        self.deletes_data = any(_KINDS[each["type"]].force_key for each in self.deleted)
        # With what is kept stay the policies and rules that its component put on it.
        self.to_retain = {
            each["urn"]
            for holder in self.kept
            for each in resources
            if holder["urn"] in (each["urn"], *each.get("dependencies", ()))
            and each.get("parent") == holder.get("parent")
            and not each.get("retainOnDelete")
        }

    def sentences(self, region: str) -> list[str]:
        """Tells the user what goes, with a count of its contents, and what stays."""
        kept = " and ".join(map(_contents, self.kept))
        deletions = [_deletion(each, region) for each in self.deleted]
        return [*deletions, f"It keeps {kept}."] if kept else deletions


def losses(
    resources: list[Resource], removed: set[str], log_days: int, region: str
) -> Iterator[str]:
    """Says what an `up` deletes, given the URNs that it removes and its retention for logs."""
    for each in resources:
        if each["type"] not in _KINDS:
            continue
        if each["urn"] in removed:
            if not each.get("retainOnDelete"):
                yield _deletion(each, region)
        elif (days := each["outputs"].get("retentionInDays", 0)) > log_days:
            yield (
                f"It deletes {_contents(each)} ({_count(each, region)}) after {log_days} days, "
                f"instead of {days:g}."
            )


def _deletion(holder: Resource, region: str) -> str:
    verb = "DELETES" if _KINDS[holder["type"]].force_key else "deletes"
    return f"It {verb} {_contents(holder)} ({_count(holder, region)})."


def _contents(holder: Resource) -> str:
    return f"the {_KINDS[holder['type']].contents} in {holder['id']}"


def _count(holder: Resource, region: str) -> str:
    kind, count = _KINDS[holder["type"]], 0
    client = aws.client(kind.service, region)
    try:
        with aws.attempting(f"count the {kind.unit}s", ignore=_ABSENT):
            pages = iter(
                client.get_paginator(kind.listing).paginate(**{kind.name_key: holder["id"]})
            )
            count = sum(len(page.get(kind.items_key, ())) for page in islice(pages, _MOST_PAGES))
            if next(pages, None):
                return f"more than {count:,} {kind.unit}s"
    except aws.AwsError as error:  # which must not stop the question
        return f"{kind.unit}s that could not be counted: {error.code or 'no reply'}"
    return f"{count:,} {kind.unit}{'' if count == 1 else 's'}"
