"""Words what a paper's table and figure both say: which way is better, and which seeds are lost."""

from collections import Counter

from cloudrl.analysis.report import Report

NORMALISED_IQM = "Normalised IQM"


def which_is_better(maximises: bool, is_normalised: bool) -> str:
    """Says which way is better. If normalised scores are shown too, higher is better for those."""
    if maximises:
        return "Higher is better."
    return "Lower is better; normalised, higher is." if is_normalised else "Lower is better."


class SeedCounts:
    """Counts the scored and the lost seeds, even of configurations that have no score at all."""

    def __init__(self, report: Report) -> None:
        self._scored = Counter({(group.label, group.task): group.n for group in report.groups})
        self._lost = Counter((run.label, run.task) for run in report.left_out)
        self.labels = list(dict.fromkeys([*report.labels, *(label for label, _ in self._lost)]))
        self.tasks = list(dict.fromkeys([*report.tasks, *(task for _, task in self._lost)]))

    def has_runs(self, label: str, *tasks: str | None) -> bool:
        return all(self._scored[label, task] + self._lost[label, task] for task in tasks)

    def mark(self, label: str, *tasks: str | None) -> str:
        """Says how many of its seeds on these tasks have a score, unless all do."""
        scored, lost = (sum(n[label, task] for task in tasks) for n in (self._scored, self._lost))
        return f"{scored}/{scored + lost} seeds" if lost else ""
