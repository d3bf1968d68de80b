"""What differs between the making of finished runs and a new submission."""

from collections.abc import Iterable

from cloudrl.images.reference import same_image
from cloudrl.snapshot.archive import Archive, stored_index
from cloudrl.store.records import Settings
from cloudrl.store.root import Store

_MOST_NAMED = 5


def changes(
    store: Store,
    earlier: Iterable[Settings],
    now: Settings,
    archives: dict[str, Archive],
    experiment_files: set[str],
) -> list[str]:
    """`archives` holds the new submission's code and inputs by id."""

    def changed_files(old: str | None, new: str | None) -> set[str]:
        if old == new:
            return set()
        before = stored_index(store, old) if old else {}
        after = archives[new].index if new else {}
        return {name for name in before | after if before.get(name) != after.get(name)}

    code: set[str] = set()
    inputs: set[str] = set()
    images: set[str] = set()
    for settings in earlier:
        code |= changed_files(settings.code, now.code)
        for name, source in now.inputs.items():
            inputs |= changed_files(settings.inputs.get(name), source)
        if not same_image(settings.image, now.image):
            images.add(settings.image or "none")
    code = {name for name in code - experiment_files if not _is_prose(name)}
    return [
        *([f"code ({_listed(code)})"] if code else []),
        *([f"inputs ({_listed(inputs)})"] if inputs else []),
        *([f"image ({_listed(images)} -> {now.image or 'none'})"] if images else []),
    ]


def _is_prose(name: str) -> bool:
    return name.lower().endswith((".md", ".markdown"))


def _listed(names: set[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(sorted(names)[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
