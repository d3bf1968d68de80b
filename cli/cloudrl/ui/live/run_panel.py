"""Builds the live page's panel for the run that is open."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from pydantic import Field, NonNegativeInt

from cloudrl.control.planning.checkpoint_choice import NOT_WEIGHTS
from cloudrl.core.errors import CloudrlError
from cloudrl.core.metrics.files import known_format
from cloudrl.core.records import Parent
from cloudrl.spec.labels import shown, values_of
from cloudrl.state.deletion_summary import in_units
from cloudrl.state.parents import Parents
from cloudrl.ui.live.columns import Row, own_columns
from cloudrl.ui.live.dashboard_state import DashboardState, WatchedRun
from cloudrl.ui.live.downloads import address
from cloudrl.ui.live.log_tail import LogTail
from cloudrl.ui.live.output_list import Listing, OutputList
from cloudrl.ui.live.part import Choices, Context, Part
from cloudrl.ui.live.run_commands import commands, last_evaluator

_AT = "at-"  # before a series' key in the query, for the place of the file that it shows

Found = TypeVar("Found")


class PanelChoices(Choices):
    run: str = ""
    node: NonNegativeInt = 0  # whose log is shown
    pictures: int = Field(6, ge=1)  # how many series of pictures and videos are shown
    files: int = Field(30, ge=1)  # how many rows the list of files has, and an unfolded series
    series: str = ""  # the key of the one that is unfolded
    at: dict[str, NonNegativeInt] = Field(default_factory=dict)


class Origin(NamedTuple):
    parent: Parent
    is_current: bool  # that run is still in its experiment, as it was then
    is_nearby: bool  # in the same store, so that a page can show it


class RunPanel:
    def __init__(self) -> None:
        self._tail, self._outputs = LogTail(), OutputList()
        self._opened: object = None
        self._origin: Origin | None = None
        self._evaluator: list[str] | None = None

    def parts(self, state: DashboardState, query: Mapping[str, str]) -> Iterator[Part]:
        at = {key.removeprefix(_AT): it for key, it in query.items() if key.startswith(_AT)}
        choices = PanelChoices.model_validate({**query, "at": at})
        yield Part("run", (state, choices), lambda: self._run(state, choices))

    def _run(self, dashboard: DashboardState, choices: PanelChoices) -> Context:
        if not (run := dashboard.runs.get(choices.run)):
            self._opened = None
            return {"open": None}
        problems = [str(run.points.damage)] if run.points.damage else []

        def attempt(read: Callable[[], Found], otherwise: Found) -> Found:
            try:
                return read()
            except (CloudrlError, OSError) as error:  # the rest of the panel is still of use
                problems.append(str(error))
                return otherwise

        if self._opened != run.points:  # these read other experiments, so only once
            self._origin = attempt(partial(_origin, run), None)
            self._evaluator = attempt(partial(last_evaluator, run.reader), None)
            self._opened = None if problems else run.points
        nodes = run.run.settings.node_count
        node = choices.node if choices.node < nodes else 0
        listing = attempt(partial(self._outputs.read, run), Listing({}, []))
        columns, row = own_columns(dashboard, ""), Row.of(run)
        return {
            "open": run,
            "choices": choices,
            "AT": _AT,
            "figures": {
                name: text
                for name, column in columns.items()
                if name not in ("state", "seed") and (text := column.text(row))
            },
            "params": {key: shown(value) for key, value in values_of(run.status).items()},
            "origin": self._origin,
            "nodes": nodes,
            "node": node,
            "log": attempt(partial(self._tail.read, run, node), ""),
            "listing": listing,
            "commands": list(commands(run, self._evaluator, _may_have_model(run, listing))),
            "problems": problems,
            "address": partial(address, run),
            "hidden": run.reader.secret_filter(run.view.plan).text,
            "in_units": in_units,
        }


def _origin(run: WatchedRun) -> Origin | None:
    parents = Parents(run.reader)
    if not (parent := parents.of(run.view)):
        return None
    now = parents.runs_beside(parent)[1].get(parent.id)
    is_current = now is not None and (now.run.generation, now.attempts) == parent.version
    return Origin(parent, is_current, parent.store in (None, run.reader.records.store.url))


def _may_have_model(run: WatchedRun, listing: Listing) -> bool:
    names = (series.names[0] for series in listing.series)
    return bool(run.status.checkpoints) or any(
        not (known_format(name) or NOT_WEIGHTS.search(name)) for name in names
    )
