"""Words a report's warnings: on its scores, its withheld verdicts and its runs' origins."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cloudrl.analysis.judge import Judge
from cloudrl.analysis.objections import FEW_SEEDS
from cloudrl.analysis.remark import Remark
from cloudrl.analysis.report import Report
from cloudrl.analysis.scoring import UNEQUAL_STEPS, ScoredRun
from cloudrl.analysis.versions import CodeVersions
from cloudrl.core.errors import listed
from cloudrl.core.group_by import group_by

_MOST_NAMED = 5

_MOST_KINDS = 4
_MOST_GROUPS = 3
_MOST_PACKAGES = 6
# Where many packages differ, those that are likeliest to move a score are named first.
_TELLING = ("torch", "jax", "tensorflow", "gym", "mujoco", "ale-py", "stable-", "ray", "numpy")


def withheld_notes(report: Report, judge: Judge) -> Iterator[str]:
    """Writes a note for each cause of a withheld verdict, as the text shows only some pairs."""
    concerned: dict[tuple[str | None, str | None], set[int]] = {}
    for index, (cause, remedy, _) in judge.barred.items():
        concerned.setdefault((cause, remedy), set()).add(index)
    own_faults = set(concerned)
    for each in report.comparisons:
        # The remedy for few seeds is short, and stands in the pair's own line.
        reason = each.withheld, each.remedy
        if each.withheld not in (None, FEW_SEEDS) and reason not in own_faults:
            concerned.setdefault(reason, set()).update((each.a, each.b))
    for (why, what_to_do), indexes in concerned.items():
        groups = [report.groups[index] for index in sorted(indexes)]
        names = [f"{g.label} on {g.task}" if len(report.tasks) > 1 else g.label for g in groups]
        yield f"Verdicts are withheld ({first_few(names)}): {why}. {what_to_do}"


def stale_notes(report: Report, tuning: Sequence[ScoredRun]) -> Iterator[str]:
    """Says which runs are stale. What has changed is in the note on the withheld verdicts."""
    if stale := [run for run in report.scored if run.stale]:
        labels = first_few(list(dict.fromkeys(run.label for run in stale)))
        count = f"{len(stale):,} of {len(report.scored):,}"
        yield f"{count} scored runs are stale ({labels}), so no winner is named."
    for name, objection in {run.experiment: run.stale for run in tuning if run.stale}.items():
        yield f"The search '{name}' is stale: {objection.cause}. {objection.remedy}"


def first_few(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    more = len(names) - most
    return "; ".join(names[:most]) + (f"; and {more:,} more" if more > 0 else "")


def scoring_notes(report: Report) -> Iterator[str]:
    kind = report.settings.score.kind
    if joined := sum(run.is_joined for run in report.scored):
        some = f"{joined:,} of {len(report.scored):,}" if joined < len(report.scored) else "The"
        yield (
            f"{some} curves go on from those of the runs that saved their checkpoints. "
            "`continues: false` on a stage keeps them apart."
        )
    spans = [_span(each.start, each.end, each.task) for each in report.stretches]
    gaps = [_span(*gap, each.task) for each in report.stretches for gap in each.gaps]
    if gaps:
        yield f"Every area leaves out the steps where some run is NaN: {first_few(gaps)}."
    if spans and kind != "final":
        yield f"Runs are scored over the steps that all of them cover: {first_few(spans)}."
    elif spans:
        yield Remark(
            f"The last {report.last} points would cover unlike spans of steps, or much of "
            f"training, so runs are scored over a common final stretch: steps {first_few(spans)}. "
            "--last N scores N points instead."
        )
    if never := sum(group.never_reached for group in report.groups):
        yield (
            f"Runs that never get there ({never:,}) count as worst. Their score is a step past the "
            "longest run's last, so a mean that includes one is only a lower bound."
        )
    if kind == "at" or (report.counts_steps and not never):
        return
    for task, runs in group_by(report.scored, lambda run: run.task).items():
        last = [run.last_step or 0 for run in runs]
        if max(last) > min(last) * UNEQUAL_STEPS:
            yield (
                f"Runs{f' on {task}' if task else ''} "
                f"{'are compared' if kind == 'final' else 'end'} at unequal steps, "
                f"from {min(last):,} to {max(last):,}."
            )


def _span(start: int, end: int, task: str | None) -> str:
    return f"{start:,} to {end:,}" + (f" on {task}" if task else "")


def unlike_origins(report: Report, code: CodeVersions) -> Iterator[str]:
    runs = report.scored
    # Within one experiment, a difference that matters makes runs stale.
    are_several = len({run.experiment for run in runs}) > 1
    if are_several and (files := code.differences(run.settings.code for run in runs)):
        yield f"The runs were made by different code: {files}."
    images = {run.settings.image or "none" for run in runs}
    if len(images) > 1:
        yield f"The runs were made with different images: {listed(images)}."
    yield from _unlike_edits(runs, report) if are_several else ()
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
