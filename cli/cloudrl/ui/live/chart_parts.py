"""Lists the live page's parts that show and steer the charts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from cloudrl.ui.live.chart_choices import ChartChoices
from cloudrl.ui.live.dashboard_state import DashboardState
from cloudrl.ui.live.drawing import MOST_SMALL_CHARTS, ChartBuilder, TraceCache
from cloudrl.ui.live.part import Context, Part


def parts(state: DashboardState, query: Mapping[str, str], traces: TraceCache) -> Iterator[Part]:
    choices = ChartChoices.model_validate(query)
    charts = partial(ChartBuilder, state, choices, traces)
    shared: Context = {"choices": choices, "MOST_SMALL_CHARTS": MOST_SMALL_CHARTS}
    yield Part("pickers", (state, choices.metric, choices.task), lambda: shared)
    yield Part("legend", (state, choices.hide), lambda: shared | _legend(state))
    yield Part("curves", (state, choices), lambda: shared | {"drawn": charts().charts()})
    yield Part("others", (state, choices), lambda: shared | {"drawn": charts().other_charts()})


def _legend(dashboard: DashboardState) -> Context:
    runs = dashboard.runs.values()
    return {
        "counts": Counter(each.run.label for each in runs),
        "running": Counter(each.run.label for each in runs if each.status.state == "running"),
    }
