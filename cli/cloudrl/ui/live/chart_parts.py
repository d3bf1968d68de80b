"""Lists the live page's parts that show and steer the charts."""

from collections import Counter
from collections.abc import Iterator, Mapping

from cloudrl.ui.live.chart_choices import ChartChoices, link_name, metric_name
from cloudrl.ui.live.dashboard_state import DashboardState
from cloudrl.ui.live.drawing import ChartBuilder, TraceCache
from cloudrl.ui.live.part import Context, Part


def parts(state: DashboardState, query: Mapping[str, str], traces: TraceCache) -> Iterator[Part]:
    choices = ChartChoices.model_validate(query)
    builder = ChartBuilder(state, choices, traces)
    shared = {"choices": choices, "builder": builder}
    shared |= {"link_name": link_name, "metric_name": metric_name}

    def inputs(*unused: str) -> object:
        return state, {name: value for name, value in choices if name not in unused}

    yield Part("pickers", (state, builder.metrics, choices.find, choices.task), lambda: shared)
    yield Part("legend", (state, choices.hide), lambda: shared | _legend(state))
    yield Part("curves", inputs("find"), lambda: shared)
    yield Part("others", inputs("zoom", "seeds"), lambda: shared)


def _legend(dashboard: DashboardState) -> Context:
    runs = dashboard.runs.values()
    are_fresh = {each.run.label for each in runs if each.status.role == "confirming"}
    return {
        "labels": sorted(dashboard.palette, key=lambda label: label not in are_fresh),
        "counts": Counter(each.run.label for each in runs),
        "running": Counter(each.run.label for each in runs if each.status.state == "running"),
    }
