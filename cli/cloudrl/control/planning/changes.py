"""Compares the code, inputs and image of finished runs with those of a new submission."""

from collections.abc import Iterable

from cloudrl.compute.images.reference import same_image
from cloudrl.core.errors import listed
from cloudrl.core.records import Settings
from cloudrl.core.store.root import Store
from cloudrl.spec.snapshot.archive import Archive, stored_index
from cloudrl.spec.snapshot.index import FORMAT, Index, changed_code, differing


def changes(
    store: Store,
    earlier: Iterable[Settings],
    now: Settings,
    archives: dict[str, Archive],
) -> list[str]:
    """Names what has changed. `archives` holds the new code and inputs by id."""

    def indexes(old: str | None, new: str | None) -> tuple[Index, Index]:
        if old == new:
            return {}, {}
        before = stored_index(store, old) if old else {}
        return before, archives[new].index | FORMAT if new else {}

    code: set[str] = set()
    inputs: set[str] = set()
    images: set[str] = set()
    for settings in earlier:
        code |= changed_code(*indexes(settings.code, now.code)) - set(now.experiment_files)
        for name, source in now.inputs.items():
            inputs |= differing(*indexes(settings.inputs.get(name), source))
        if not same_image(settings.image, now.image):
            images.add(settings.image or "none")
    return [
        *([f"code ({listed(code)})"] if code else []),
        *([f"inputs ({listed(inputs)})"] if inputs else []),
        *([f"image ({listed(images)} -> {now.image or 'none'})"] if images else []),
    ]
