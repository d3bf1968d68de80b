"""The functions that score runs and compare them. With no `names`, of the latest experiment."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cloudrl.analysis.curves import read_for_figure
from cloudrl.analysis.objections import to_stale
from cloudrl.analysis.report import Report
from cloudrl.analysis.spreadsheet import write_csv
from cloudrl.analysis.study import Study
from cloudrl.api.guard import PathLike, guarded
from cloudrl.compute.queues.registry import full_spec
from cloudrl.control.cleanup import clear_up, record_outcomes
from cloudrl.control.planning.background import asked_settings, read_background
from cloudrl.core.errors import Refused
from cloudrl.core.records import Settings
from cloudrl.spec.load import has_report_section, load_report_settings
from cloudrl.spec.project import Project
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.spec.types import Region
from cloudrl.state.bundle import Bundle
from cloudrl.state.locate import Locator
from cloudrl.state.reader import StateReader
from cloudrl.ui.paper import plot as plotting
from cloudrl.ui.paper import table as paper_table
from cloudrl.ui.static_report import static_report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


@guarded
def report(
    *names: str,
    stage: str | None = None,
    reuse: bool = False,
    html: PathLike | None = None,
    plot: PathLike | None = None,
    table: PathLike | None = None,
    csv: PathLike | None = None,
    rows: Literal["points", "runs"] = "points",
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
    **settings: Any,
) -> Report:
    """Groups the runs by configuration, and compares the groups.

    `settings` are the keys under `report:`, such as `metric` and `task`, and beat the file.
    `html`, `plot`, `table` and `csv` name files to write; `rows` says what the CSV has a row for.
    Of a study it takes the last `stage`. `reuse` scores runs although the project has changed.

    >>> report("study", score="auc", baseline="PPO", where={"env-id": "Pong-v5"}).overall
    """
    check_can_write(plot, table)
    study = _study(Locator(store, stack, project, region), names, settings, stage)
    result = study.report(goes_by_project(names, reuse))
    read_for_figure(result)
    write_for_paper(result, plot, table)
    files = [Path(file) for file in (html, plot, table, csv) if file]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    if html:
        trials = [run for run in study.labelled() if run.status.role == "tuning"]
        Path(html).write_text(static_report(result, trials), "utf-8", errors="replace")
    if csv and rows == "runs":
        runs = study.run_rows()
        header = list({key: 0 for row in runs for key in row})
        write_csv(Path(csv), header, (map(row.get, header) for row in runs))
    elif csv:
        header = study.point_columns
        write_csv(Path(csv), header, (map(row.get, header) for row in study.point_rows()))
    for file in files:
        Project.around(Path.cwd()).remember_written(file)
        log.info("Wrote %s", file)
    return result


def check_can_write(plot: PathLike | None, table: PathLike | None) -> None:
    if plot:
        plotting.check_can_plot(Path(plot))
    if table:
        paper_table.check_can_write(Path(table))


def write_for_paper(result: Report, plot: PathLike | None, table: PathLike | None) -> None:
    """Writes a figure and a table, which must not rest on stale runs."""
    if (plot or table) and (stale := to_stale(result.scored)):
        raise Refused(f"No figure or table is written, as {stale.cause}. {stale.remedy}")
    for file in filter(None, (plot, table)):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
    if plot:
        plotting.draw(result).savefig(plot)
    if table:
        Path(table).write_text(paper_table.paper_table(result, Path(table)), "utf-8")


def figure(report: Report) -> "Figure":
    """Returns the matplotlib figure that `plot` writes, to edit and save.

    >>> figure(report("study", smooth=0.1)).savefig("curves.pdf")
    """
    plotting.check_can_plot()
    return plotting.draw(report)


@guarded
def results(
    *names: str,
    stage: str | None = None,
    points: bool = False,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Returns flat rows, one for each run or for each point. Scores are as in `report`.

    >>> pandas.DataFrame(results("ppo")).groupby("learning-rate").score.mean()
    """
    study = _study(Locator(store, stack, project, region), names, settings, stage)
    return list(study.point_rows()) if points else study.run_rows()


def _study(
    locator: Locator, names: tuple[str, ...], flags: Mapping[str, Any], stage: str | None
) -> Study:
    load_report_settings(None, flags)  # a mistake in these is told before any store is read
    return read_study(locator.project, open_named(locator, names, stage), flags)


def read_study(
    project: Project,
    readers: list[StateReader],
    flags: Mapping[str, Any],
    written: ReportSettings | None = None,
) -> Study:
    """Reads the runs that a report is of. `written` fills in what the project's file does not."""
    views = {reader: record_outcomes(reader, reader.read()) for reader in readers}
    settings, from_file = settings_for(project, readers[0], flags)
    settings = settings.over(written) if written else settings
    for reader in readers:
        clear_up(reader)
    backgrounds = {reader: read_background(reader, own) for reader, own in views.items()}
    listed = {reader: list(own.values()) for reader, own in views.items()}
    return Study.read(listed, settings, from_file, backgrounds)


def open_named(locator: Locator, names: tuple[str, ...], stage: str | None) -> list[StateReader]:
    """Opens each experiment once. Of a study it opens one stage, by default the last."""
    readers: dict[object, StateReader] = {}
    for name in dict.fromkeys(names) or [None]:
        stages, own = locator.open_stages(name, stage)
        for reader in stages.open(stages.names[-1]).values() if stages and not stage else own:
            readers.setdefault((reader.records.store.url, reader.name), reader)
    return list(readers.values())


def goes_by_project(names: tuple[str, ...], reuse: bool) -> bool:
    """Tells whether an edit makes runs stale. Several names may well be versions of the code."""
    return not reuse and len(set(names)) < 2


def settings_for(
    project: Project, reader: StateReader, flags: Mapping[str, Any]
) -> tuple[ReportSettings, list[str]]:
    """Returns an experiment's report settings, and the keys that no flag or plan gave."""
    archives = reader.archive_numbers
    own = [p for p in reader.plans if any(archives.get(r.key) == reader.archive for r in p.runs)]
    submitted = [plan.settings for plan in reversed(reader.plans)]
    submitted = submitted or list(filter(None, [asked_settings(reader)]))
    stage = next((each.stage for each in submitted), None)
    if stage and (asked := asked_settings(reader)):  # which knows of a new name
        stage = asked.stage
    planned = next((p.settings.scoring for p in reversed(own) if p.settings.scoring), {})
    if isinstance(store := reader.records.store, Bundle):
        settings = load_report_settings(None, flags, store.report_settings(reader.name))
    else:
        settings = load_report_settings(_experiment_file(project, submitted), flags, planned, stage)
    given = {*planned, *(key for key, value in flags.items() if value is not None)}
    from_file = [key for key in ReportSettings.model_fields if key not in given]
    return settings, from_file


def _experiment_file(project: Project, submitted: list[Settings]) -> Path | None:
    """Finds the file that an experiment was last submitted from, if that has a `report:` key."""
    names = (name for settings in submitted for name in settings.experiment_files)
    files = filter(Path.is_file, (project.root / name for name in dict.fromkeys(names)))
    return next((file for file in files if has_report_section(full_spec(), file)), project.file)
