"""The page that lists the project's experiments and studies."""

from collections.abc import Collection, Mapping
from typing import Annotated

from pydantic import Field

from cloudrl.state.status import Overview
from cloudrl.ui.live.address import names_in
from cloudrl.ui.live.catalog import Catalog
from cloudrl.ui.live.part import Choices, Context, Part, Words
from cloudrl.ui.live.rendering import Changes, Renderer
from cloudrl.ui.live.study_panel import Studies, StudyPanel
from cloudrl.ui.live.watched_list import Entry, Listing, WatchedList
from cloudrl.ui.status_text import when

_ROWS = 100


class ListChoices(Choices):
    find: str = ""  # words, each of which a row must have
    rows: int = Field(_ROWS, ge=1)
    pick: Annotated[tuple[str, ...], Words] = ()  # the addresses of those to compare
    study: str | None = None  # the one whose stages are shown, which is at first the latest


class FrontPage:
    def __init__(self, catalog: Catalog, studies: Studies) -> None:
        self._list, self._studies = WatchedList(catalog.locator), studies
        self._renderer = Renderer()

    def frame(self, query: Mapping[str, str]) -> Context:
        self._list.want()
        return {"choices": ListChoices.model_validate(query)}

    def changed(self, query: Mapping[str, str], have: Collection[str]) -> Changes:
        choices = ListChoices.model_validate(query)
        listing, problem = self._list.look(), self._list.problem
        entries = listing.entries if listing else []
        found = [each for each in entries if _fits(each.overview, choices.find)]
        panel = self._panel(found[: choices.rows], choices.study)
        inputs = listing, problem, panel, choices
        part = Part("experiments", inputs, lambda: _table(listing, found, choices))
        return self._renderer.changes([part], {"problem": problem, "panel": panel}, have)

    def close(self) -> None:
        self._list.close()

    def _panel(self, shown: list[Entry], wanted: str | None) -> StudyPanel | None:
        for entry in shown:
            if entry.study and wanted in (None, str(whole := entry.named._replace(stage=""))):
                return self._studies.panel(whole, entry.study)
        return None


def _table(listing: Listing | None, found: list[Entry], choices: ListChoices) -> Context:
    overviews = [each.overview for each in listing.entries] if listing else []
    columns = ["owner", "queue"]
    columns += [key for key in ("project", "store") if len({vars(o)[key] for o in overviews}) > 1]
    shown: Context = {"listing": listing, "found": found, "columns": columns, "ROWS": _ROWS}
    return shown | {"choices": choices, "when": when, "picked": names_in("+".join(choices.pick))}


def _fits(overview: Overview, words: str) -> bool:
    facts = [overview.experiment, overview.project, overview.owner or "", overview.queue]
    text = " ".join([*facts, *overview.stages, *overview.states]).lower()
    return all(word in text for word in words.lower().split())
