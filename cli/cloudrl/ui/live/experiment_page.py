"""The page of one choice of experiments, which outlasts the watchers that it has in turn."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from cloudrl.ui.live.catalog import Selection, Source
from cloudrl.ui.live.continuity import Continuity
from cloudrl.ui.live.kept import Kept
from cloudrl.ui.live.part import Context
from cloudrl.ui.live.parts import Parts, frame_context
from cloudrl.ui.live.rendering import Changes
from cloudrl.ui.live.study_panel import Studies, StudyPanel
from cloudrl.ui.live.watcher import Watcher


class ExperimentPage:
    def __init__(self, selection: Selection, watched: Kept[Parts], studies: Studies) -> None:
        self._selection, self._watched, self._studies = selection, watched, studies
        self._continuity = Continuity()
        self.address = selection.address

    @property
    def watcher(self) -> Watcher:
        return self._parts.watcher

    def frame(self, query: Mapping[str, str]) -> Context:
        titles = [source.named.title for source in self._selection.sources]
        return {"titles": titles, **frame_context(query)}

    def changed(self, query: Mapping[str, str], have: Collection[str]) -> Changes:
        sources = self._selection.sources
        panels = {it.named: self._studies.panel(it.named, it.study) for it in sources if it.study}
        current = [_with_current_parts(each, panels.get(each.named)) for each in sources]
        if current != sources:
            self._selection = replace(self._selection, sources=current)
            self._watched.drop(self)
        return self._parts.changed(query, have, list(panels.values()))

    @property
    def _parts(self) -> Parts:
        return self._watched.get(self, self._new_parts)

    def _new_parts(self) -> Parts:
        """Hands the readers over, so that what they will hold goes when the watcher does."""
        given = self._selection
        self._selection = replace(given, sources=[source.anew() for source in given.sources])
        return Parts(Watcher(given.readers, given.scoring_of, given.by_project, self._continuity))


def _with_current_parts(source: Source, panel: StudyPanel | None) -> Source:
    """Follows a stage that was submitted again with other searches."""
    if not (panel and panel.state and source.named.stage in panel.state.stages.names):
        return source
    readers = panel.state.stages.open(source.named.stage)
    is_same = [*readers] == [reader.name for reader in source.readers]
    return source if is_same else replace(source, readers=[*readers.values()])
