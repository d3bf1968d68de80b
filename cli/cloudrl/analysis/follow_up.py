"""Suggests the submission that would settle a report's open comparisons."""

import itertools
import re
from collections.abc import Sequence

from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.submit_line import submit_line
from cloudrl.spec.labels import VARIANT, shown, values_of
from cloudrl.spec.project import FILE_NAME
from cloudrl.state.resets import ARCHIVE_MARK

_MOST_SEEDS = 20, 100

Values = dict[str, list[str]]  # each parameter's, as text


def follow_up(report: Report) -> str | None:
    """Returns the command, with a new name and fresh seeds, if one `submit` could make the runs."""
    pairs = [
        c for c in report.comparisons if c.winner is None and c.seeds_needed and not c.next_seeds
    ]
    runs = [report.members[i][0] for i in dict.fromkeys(i for c in pairs for i in (c.a, c.b))]
    if not runs or not all(_is_submitted_alike(run, runs[0]) for run in runs):
        return None
    last, everyone = runs[-1], [r for r in report.runs if r.experiment == runs[0].experiment]
    is_study = any(run.status.variant or run.base_traits for run in everyone)
    values = _study_values(everyone) if is_study else _values(runs)
    is_ragged = not is_study and any(run.status.params.keys() != values.keys() for run in runs)
    # Random draws, for one, are no grid.
    made = {tuple(shown(values_of(run.status).get(key)) for key in values) for run in everyone}
    if is_ragged or not all(each in made for each in itertools.product(*values.values())):
        return None

    stem, number = re.fullmatch(r"(.*?)(?:-again(\d*))?", last.experiment).groups()  # type: ignore[union-attr]
    name = f"{stem}-again{'' if number is None else int(number or 1) + 1}"
    planned = last.settings.rounds["seeds"] if last.settings.rounds else []
    start = (max([*planned, *(run.status.seed or 0 for run in report.runs)]) // 100 + 1) * 100 + 1
    needed = min(each.seeds_needed or 0 for each in pairs)
    # Rounds need a quarter more.
    most = min(max(_MOST_SEEDS[0], -(-needed // 4) * 5), _MOST_SEEDS[1])
    flags = ["--name", name, "--seeds", "5", "--seed-start", str(start), "--max-seeds", str(most)]
    flags += [
        word for key, value in report.settings.scoring.items() for word in (f"--{key}", str(value))
    ]
    # A command on the line would take the place of the variants' own.
    command = () if any(run.status.variant for run in everyone) else last.settings.command
    place = last.queue_description, last.store
    return submit_line(last.settings, *place, last.status.command, flags, values, command)


def _is_submitted_alike(run: ScoredRun, other: ScoredRun) -> bool:
    """Returns whether a plain `submit` made both runs, with the same flags apart from the grid."""
    ours = run.settings
    is_foreign = ours.file is None and set(ours.experiment_files) - {FILE_NAME}
    has_parent = ours.restore or run.trained_in is not None
    # Today's code is not what made an archive.
    if is_foreign or has_parent or run.status.role or ARCHIVE_MARK in run.experiment:
        return False
    shared = ("command", "env", "stop", "sources", "mounts", "flag_style", "file")
    is_alike = all(getattr(ours, key) == getattr(other.settings, key) for key in shared)
    return is_alike and bool(ours.command) and run.experiment == other.experiment


def _study_values(runs: Sequence[ScoredRun]) -> Values:
    """Returns a study's variants, and the parameters that all share, which flags may have set."""
    variants = dict.fromkeys(run.status.variant for run in runs)
    by_variant = [_values([r for r in runs if r.status.variant == name]) for name in variants]
    overridden = {
        key
        for run in runs
        for key, value in run.status.params.items()
        if run.base_traits and run.base_traits.get(key) != value
    }
    shared = {
        key: texts
        for key, texts in by_variant[0].items()
        if key not in overridden and all(set(own.get(key, ())) == {*texts} for own in by_variant)
    }
    return shared | ({VARIANT: list(filter(None, variants))} if any(variants) else {})


def _values(runs: Sequence[ScoredRun]) -> Values:
    found: dict[str, dict[str, None]] = {}
    for key, value in (pair for run in runs for pair in run.status.params.items()):
        found.setdefault(key, {})[shown(value)] = None
    return {key: list(texts) for key, texts in found.items()}
