"""The function that serves the live page."""

from functools import partial
from typing import Annotated, Any

from pydantic import Field

from cloudrl.api.guard import PathLike, guarded
from cloudrl.api.reports import goes_by_project, settings_for
from cloudrl.spec.load import load_report_settings
from cloudrl.spec.types import Region
from cloudrl.state.locate import Locator, NoExperiment
from cloudrl.ui.live.address import Named
from cloudrl.ui.live.catalog import Catalog
from cloudrl.ui.live.site import Site
from cloudrl.ui.live.viewer import Viewer


@guarded
def view(
    *names: str,
    stage: str | None = None,
    reuse: bool = False,
    port: Annotated[int, Field(ge=0, le=65535)] = 0,
    browser: bool = True,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
    **settings: Any,
) -> Viewer:
    """Serves a live page of these experiments, or of the latest, and returns at once.

    From there, a list opens any other. Port 0 is any free one.
    `stage`, `reuse` and the `settings` for scores and groups are `report`'s.

    >>> with view("ppo", "dqn", browser=False) as page:
    ...     print(page.url)
    ...     page.wait()
    """
    load_report_settings(None, settings)  # a mistake in these is told before any store is read
    locator = partial(Locator, store=store, stack=stack, project=project, region=region)
    catalog = Catalog(
        locator,
        partial(settings_for, locator().project),
        partial(goes_by_project, reuse=reuse),
        names,
    )
    has_flags = any(value not in (None, (), []) for value in settings.values())
    try:
        named = [Named(name, stage or "") for name in dict.fromkeys(names) or [""]]
        selection = catalog.select(named, settings)
    except NoExperiment:
        if names or stage or has_flags:
            raise
        selection = None
    site = Site(catalog, selection)
    if site.home:
        site.home.watcher.check(with_runs=has_flags)
    viewer = Viewer.start(site, port)
    if browser:
        viewer.open_browser()
    return viewer
