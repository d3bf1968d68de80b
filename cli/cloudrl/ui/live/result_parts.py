"""Lists the live page's parts that show verdicts and searches."""

from collections.abc import Iterator, Mapping

from cloudrl.ui.charts import Style
from cloudrl.ui.live.dashboard_state import DashboardState
from cloudrl.ui.live.part import Context, Layout, Part


def parts(state: DashboardState, query: Mapping[str, str]) -> Iterator[Part]:
    layout = Layout.model_validate(query)
    yield Part("search", state.results)
    yield Part("trials", state.results)
    yield Part("verdicts", (state.results, layout), lambda: _verdicts(state) | {"choices": layout})


def _verdicts(dashboard: DashboardState) -> Context:
    """Returns the report, with the colours that its configurations have in the charts."""
    report = dashboard.results.report
    runs, styles = dashboard.runs.values(), dashboard.palette
    colours = {(e.run.experiment, e.status.id): styles[e.run.label] for e in runs}
    groups = report.groups if report else []
    palette = {g.label: colours.get((g.experiment, g.runs[0]), Style.of(0)) for g in groups}
    return {"report": report, "palette": palette}
