"""Warns of runs that differ in their code, image, uncommitted edits or packages."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cloudrl.analysis.notes import first_few
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.versions import CodeVersions
from cloudrl.core.errors import listed
from cloudrl.core.group_by import group_by

_MOST_KINDS = 4
_MOST_GROUPS = 3
_MOST_PACKAGES = 6
# Where many packages differ, those that are likeliest to move a score are named first.
_TELLING = ("torch", "jax", "tensorflow", "gym", "mujoco", "ale-py", "stable-", "ray", "numpy")


def unlike_origins(report: Report, code: CodeVersions) -> Iterator[str]:
    runs = report.scored
    if files := code.differences(run.settings.code for run in runs):
        yield f"The runs were made by different code: {files}."
    images = {run.settings.image or "none" for run in runs}
    if len(images) > 1:
        yield f"The runs were made with different images: {listed(images)}."
    yield from _unlike_edits(runs, report)
    yield from _unlike_software(runs, report)


def _unlike_edits(runs: Sequence[ScoredRun], report: Report) -> Iterator[str]:
    known = [run for run in runs if run.settings.uncommitted is not None]
    kinds = group_by(known, lambda run: frozenset(run.settings.uncommitted or ()))
    if len(kinds) > 1:
        facts = [(listed(set(names)) or "none", own) for names, own in kinds.items()]
        yield f"The runs differ in their uncommitted edits: {_with_groups(facts, report)}."


def _unlike_software(runs: Sequence[ScoredRun], report: Report) -> Iterator[str]:
    def versions(run: ScoredRun) -> frozenset[tuple[str, str]]:
        assert run.software
        return frozenset({"Python": run.software.python, **run.software.packages}.items())

    kinds = group_by([run for run in runs if run.software], versions)
    if len(kinds) < 2:
        return
    tables = list(map(dict, kinds))
    names = sorted(
        {name for name, _ in frozenset.union(*kinds) - frozenset.intersection(*kinds)},
        key=lambda name: (
            name != "Python",
            not all(name in table for table in tables),
            not name.startswith(_TELLING),
            name,
        ),
    )
    shown, more = names[:_MOST_PACKAGES], len(names) - _MOST_PACKAGES
    facts = [
        (", ".join(f"{n} {table[n]}" if n in table else f"no {n}" for n in shown), own)
        for table, own in zip(tables, kinds.values(), strict=True)
    ]
    rest = f" `cloudrl checkout` gives whole lists, with {more:,} more that differ."
    note = f"The runs differ in their Python or packages: {_with_groups(facts, report)}."
    yield note + rest if more > 0 else note


def _with_groups(facts: list[tuple[str, list[ScoredRun]]], report: Report) -> str:
    """Words each fact with the groups that it holds for, and how many of their runs if not all."""
    has_tasks = len(report.tasks) > 1

    def group(run: ScoredRun) -> str:
        return f"{run.label} on {run.task}" if has_tasks else run.label

    sizes = Counter(map(group, report.scored))

    def groups(runs: list[ScoredRun]) -> str:
        counts = Counter(map(group, runs)).items()
        names = [g if n == sizes[g] else f"{n} of {sizes[g]} runs of {g}" for g, n in counts]
        return first_few(names, _MOST_GROUPS)

    return first_few([f"{fact} ({groups(runs)})" for fact, runs in facts], _MOST_KINDS)
