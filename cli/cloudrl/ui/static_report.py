"""Renders a report as one file with no script, to send to someone who lacks the store."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

from cloudrl.analysis.curves import aggregate_curves, curves
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.verdict_text import joined
from cloudrl.core.group_by import group_by
from cloudrl.state.local_paths import LocalPaths
from cloudrl.ui import charts
from cloudrl.ui.page import render_for_others
from cloudrl.ui.run_text import by_cause

_SHORT_COMMIT = 10
_MOST_COMMITS = 3


class Origin(NamedTuple):
    """What some runs were made with."""

    commit: str | None
    edits: tuple[str, ...] | None  # the files that differed from it, if that is known
    code: str | None
    image: str | None


def static_report(report: Report, trials: Sequence[ScoredRun] = ()) -> str:
    """`trials` are the runs with which its searches chose, and which it does not compare."""
    runs = [*report.runs, *trials]
    labels = {name for run in report.runs for name in (run.label, run.task) if name}
    labels |= {value for search in report.searches for value in search.space.values()}
    paths = LocalPaths((run.settings.root for run in runs), labels)
    origins = group_by(runs, lambda run: _origin(run, report))
    return render_for_others(
        "report.html",
        paths.shortened,
        report=report,
        palette=charts.palette(report.labels),
        curves=curves,
        aggregate_curves=aggregate_curves,
        hidden=paths.hidden,
        today=date.today().isoformat(),
        commits=_commits(origins),
        origins=origins,
        lost=_by_reason([*report.left_out, *(run for run in trials if run.status.cause)]),
    )


def _origin(run: ScoredRun, report: Report) -> Origin:
    settings = run.settings
    edits = None if settings.uncommitted is None else tuple(settings.uncommitted)
    code = report.same_code.get(settings.code, settings.code)
    return Origin(settings.commit, edits, code, settings.image)


def _commits(origins: Iterable[Origin]) -> str:
    """Names the commits that the runs were made from, and says where they differ from those."""
    known = group_by(origins, lambda origin: origin.commit)
    has_others = known.pop(None, None)
    if not known:
        return "no commit was recorded"
    names = joined([commit[:_SHORT_COMMIT] for commit in known if commit])
    text = f"commit{'s' * (len(known) > 1)} {names}"
    text = text if len(known) <= _MOST_COMMITS else f"{len(known)} commits"
    edits = [origin.edits for alike in known.values() for origin in alike]
    if any(edits):
        text += f", with uncommitted edits{'' if all(edits) else ' in some runs'}"
    elif None in edits:
        text += ", perhaps with uncommitted edits"
    return text + ("; some runs have no commit" if has_others else "")


def _by_reason(runs: Sequence[ScoredRun]) -> dict[str, list[ScoredRun]]:
    """Groups the runs that failed by their cause, and then the rest by why they have no score."""
    causes = by_cause(run.status for run in runs)
    cause_of = {id(status): cause for cause, alike in causes.items() for status in alike}
    found = group_by(runs, lambda run: cause_of.get(id(run.status)) or run.left_out or "")
    return {cause: found[cause] for cause in causes} | found
