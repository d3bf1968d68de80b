"""Builds the live page's panel for the run that is open."""

from collections.abc import Iterator, Mapping

from cloudrl.core.errors import CloudrlError
from cloudrl.ui.live import table
from cloudrl.ui.live.dashboard_state import DashboardState
from cloudrl.ui.live.files import video_type, videos
from cloudrl.ui.live.log_tail import LogTail
from cloudrl.ui.live.part import Choices, Context, Part


class PanelChoices(Choices):
    run: str = ""


class RunPanel:
    def __init__(self) -> None:
        self._tail = LogTail()

    def parts(self, state: DashboardState, query: Mapping[str, str]) -> Iterator[Part]:
        choices = PanelChoices.model_validate(query)
        yield Part("run", (state, choices), lambda: self._run(state, choices))

    def _run(self, dashboard: DashboardState, choices: PanelChoices) -> Context:
        if not (run := dashboard.runs.get(choices.run)):
            return {"open": None}
        cells = table.cells_of(dashboard, run, "")
        found: Context = {"open": run, "cells": cells, "log": "", "videos": {}}
        try:
            found["log"] = self._tail.read(run)
            found["videos"] = {name: (video_type(name), f.size) for name, f in videos(run).items()}
        except (CloudrlError, OSError) as error:
            return found | {"problem": str(error)}
        return found | {"problem": run.points.damage}
