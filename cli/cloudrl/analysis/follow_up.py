"""The submission that would settle a report's open comparisons. Pure."""

import re

from cloudrl.analysis.report import Report
from cloudrl.experiment.labels import shown
from cloudrl.experiment.project import FILE_NAME
from cloudrl.experiment.submit_line import submit_line
from cloudrl.state.resets import ARCHIVE_MARK

_MOST_SEEDS = 20, 100


def follow_up(report: Report) -> str | None:
    """Write it, under a new name and with fresh seeds, if one `submit` could make these runs."""
    pairs = [
        c for c in report.comparisons if c.winner is None and c.seeds_needed and not c.next_seeds
    ]
    runs = [run for c in pairs for index in (c.a, c.b) for run in report.members[index][:1]]
    if not runs or len({run.experiment for run in runs}) > 1 or any(r.status.role for r in runs):
        return None
    if ARCHIVE_MARK in runs[0].experiment:  # today's code is not what made them
        return None
    settings = runs[-1].settings
    is_study = any(run.status.variant or run.base_traits for run in runs)
    is_foreign = settings.file is None and set(settings.experiment_files) - {FILE_NAME}
    shapes = {(*run.settings.command, *run.status.params) for run in runs}
    if is_foreign or settings.restore or not settings.command or (len(shapes) > 1 and not is_study):
        return None

    stem, number = re.fullmatch(r"(.*?)(?:-again(\d*))?", runs[0].experiment).groups()  # type: ignore[union-attr]
    name = f"{stem}-again{'' if number is None else int(number or 1) + 1}"
    planned = settings.rounds["seeds"] if settings.rounds else []
    start = (max([*planned, *(run.status.seed or 0 for run in report.runs)]) // 100 + 1) * 100 + 1
    needed = min(each.seeds_needed or 0 for each in pairs)
    most = min(
        max(_MOST_SEEDS[0], -(-needed // 4) * 5), _MOST_SEEDS[1]
    )  # rounds need a quarter more
    flags = ["--name", name, "--seeds", "5", "--seed-start", str(start), "--max-seeds", str(most)]
    flags += [
        word for key, value in report.settings.scoring.items() for word in (f"--{key}", str(value))
    ]
    values = {
        key: list({shown(run.status.params.get(key)): 0 for run in runs})
        for key in runs[0].status.params
    }
    if is_study:
        return submit_line(settings, runs[-1].queue, flags, {})
    return submit_line(settings, runs[-1].queue, flags, values, settings.command)
