"""The functions that score runs and compare them. With no `names`, of the latest experiment."""

import logging
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from cloudrl.analysis.report import Report
from cloudrl.analysis.study import Study
from cloudrl.api.guard import PathLike, guarded
from cloudrl.experiment.project import Project
from cloudrl.experiment.types import Region
from cloudrl.render import plot as plotting
from cloudrl.render.page import page
from cloudrl.render.spreadsheet import write_csv
from cloudrl.snapshot.own_files import remember_written
from cloudrl.state.cleanup import clear_up
from cloudrl.state.locate import Locator

log = logging.getLogger(__name__)


@guarded
def report(
    *names: str,
    metric: str | None = None,
    mode: Literal["max", "min"] = "max",
    last: PositiveInt | None = None,
    task: str | None = None,
    normalize: PathLike | None = None,
    html: PathLike | None = None,
    plot: PathLike | None = None,
    csv: PathLike | None = None,
    rows: Literal["points", "runs"] = "points",
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> Report:
    """Groups the runs by configuration, and compares the groups.

    A score is the mean of a run's `last` points: by default 10, or a common final stretch. `html`,
    `plot` and `csv` name files to write, and `rows` says what the CSV has a row for.
    """
    if plot:
        plotting.check_can_plot(Path(plot))
    study = _study(Locator(store, stack, project, region), names)
    result = study.report(metric, mode, last, task, Path(normalize) if normalize else None)
    files = [Path(file) for file in (html, plot, csv) if file]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    if html:
        Path(html).write_text(page(result), "utf-8", errors="replace")
    if plot:
        plotting.plot(result, Path(plot))
    if csv and rows == "runs":
        table = study.run_rows(metric, last, task)
        header = list({key: 0 for row in table for key in row})
        write_csv(Path(csv), header, (map(row.get, header) for row in table))
    elif csv:
        header = study.point_columns
        write_csv(Path(csv), header, (map(row.get, header) for row in study.point_rows(metric)))
    for file in files:
        remember_written(Project.around(Path.cwd()), file)
        log.info("Wrote %s", file)
    return result


@guarded
def results(
    *names: str,
    points: bool = False,
    metric: str | None = None,
    last: PositiveInt | None = None,
    task: str | None = None,
    store: PathLike | None = None,
    stack: str | None = None,
    project: str | None = None,
    region: Region | None = None,
) -> list[dict[str, Any]]:
    """Returns flat rows, one for each run or for each point. Scores are as in `report`.

    >>> pandas.DataFrame(results("ppo")).groupby("learning-rate").score.mean()
    """
    study = _study(Locator(store, stack, project, region), names)
    return list(study.point_rows(metric)) if points else study.run_rows(metric, last, task)


def _study(locator: Locator, names: tuple[str, ...]) -> Study:
    ledgers = [locator.ledger(name) for name in dict.fromkeys(names) or [None]]
    study = Study(ledgers)
    for ledger in ledgers:
        clear_up(ledger)
    return study
