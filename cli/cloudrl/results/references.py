"""Reads reference scores: for each task, the scores that count as 0 and as 1."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cloudrl.errors import Refused
from cloudrl.experiment.yaml_file import read_text, read_yaml
from cloudrl.results.report import References
from cloudrl.runner.metrics.csv_cells import guess_delimiter

_LOW, _HIGH = ("min", "low", "random"), ("max", "high", "human", "expert")


def read_references(path: Path) -> References:
    is_table = path.suffix.lower() in (".csv", ".tsv", ".txt")
    references: References = {}
    for line, task, scores in _rows(path) if is_table else _entries(path):
        try:
            low, high = map(float, scores)
        except (TypeError, ValueError):
            low = high = math.nan
        if not math.isfinite(high - low) or low == high:
            raise Refused(
                f"{path}, line {line}: '{task}' needs two different numbers, "
                "the score that counts as 0 and the one that counts as 1."
            )
        if task in references:
            raise Refused(f"{path}, line {line}: '{task}' is given twice; remove one.")
        references[task] = low, high
    return references


def _entries(path: Path) -> Iterator[tuple[int | None, str, Any]]:
    content = read_yaml(path).content
    if not isinstance(content, dict):
        raise Refused(f"{path} must give each task two scores, as in `Pong-v5: [-20.7, 14.6]`.")
    for task, value in content.items():
        scores = value.as_typed
        if isinstance(scores, dict):
            scores = _by_name(list(scores), list(scores.values()))
        yield value.line, task, scores if isinstance(scores, list) else None


def _rows(path: Path) -> Iterator[tuple[int | None, str, Any]]:
    lines = read_text(path).splitlines()
    delimiter = guess_delimiter(next(filter(str.strip, lines), ""))
    header: list[str] | None = None
    for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        while row and not row[-1].strip():
            row.pop()
        if not row:
            continue
        task, *scores = (cell.strip() for cell in row)
        if delimiter == ";":  # semicolons go with decimal commas
            scores = [score.replace(",", ".") for score in scores]
        if header is None and all(score[:1].isalpha() for score in scores):
            header = scores or None
            continue
        header = header or []
        yield number, task, _by_name(header, scores) or scores


def _by_name(names: list[str], scores: list[Any]) -> list[Any] | None:
    named = dict(zip(map(str.lower, names), scores, strict=False))
    ends = [[named[name] for name in choices if name in named] for choices in (_LOW, _HIGH)]
    return [found[0] for found in ends] if all(ends) else None
