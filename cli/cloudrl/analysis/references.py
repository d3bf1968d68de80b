"""Reads reference scores: for each task, the scores that count as 0 and as 1."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cloudrl.analysis.report import References
from cloudrl.core.errors import Refused
from cloudrl.core.metrics.files import guess_delimiter
from cloudrl.spec.text_file import read_text
from cloudrl.spec.yaml_file import read_mapping

_LOW, _HIGH = {"min", "low", "random"}, {"max", "high", "human", "expert"}
_TASK = re.compile("task|env|game|name", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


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
                f"{path}, line {line}: '{task}' needs two different numbers, the score that counts "
                f"as 0 and the one that counts as 1, and has {scores}."
            )
        if task in references:
            raise Refused(f"{path}, line {line}: '{task}' is given twice; remove one.")
        references[task] = low, high
    return references


def _entries(path: Path) -> Iterator[tuple[int | None, str, Any]]:
    for task, value in read_mapping(path, "Pong-v5: [-20.7, 14.6]").items():
        scores = value.as_typed
        if isinstance(scores, dict):
            scores = [list(scores.values())[index] for index in _low_and_high(list(scores)) or ()]
        yield value.line, task, scores if isinstance(scores, list) else [scores]


def _rows(path: Path) -> Iterator[tuple[int | None, str, Any]]:
    lines = read_text(path).replace("\N{MINUS SIGN}", "-").splitlines()
    titles, delimiter = _layout(lines)
    reader = csv.reader(lines[titles:], delimiter=delimiter, skipinitialspace=True)
    table = enumerate(reader, titles + 1)
    rows = [(line, [cell.strip() for cell in row]) for line, row in table if "".join(row).strip()]
    header = rows.pop(0)[1] if rows and not any(map(_NUMBER.fullmatch, rows[0][1])) else []
    columns = _columns(header, [row for _, row in rows]) if header else [0, 1, 2]
    if columns is None:
        raise Refused(f"{path}: it needs rows under task, min and max (or random and human).")
    for line, row in rows:
        if any(row[len(header) or 3 :]) or len(row) <= max(columns):
            raise Refused(f"{path}, line {line}: it has {len(row)} cells, not {len(header) or 3}.")
    cells = [row[column] for _, row in rows for column in columns[1:]]
    has_decimal_commas = any("," in cell and not _GROUPED.fullmatch(cell) for cell in cells)
    for line, row in rows:
        task, *scores = (row[column] for column in columns)
        for score in filter(_NUMBER.fullmatch, scores):
            if "." in score if has_decimal_commas else "," in score:
                raise Refused(
                    f"{path}, line {line}: '{score}' of '{task}' is ambiguous, as its mark may "
                    "separate thousands or decimals. Write every score like 1234.5."
                )
        yield line, task, [s.replace(",", ".") if _NUMBER.fullmatch(s) else s for s in scores]


def _layout(lines: list[str]) -> tuple[int, str]:
    """Counts the lines above the table, and finds its delimiter."""
    stated = re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0], re.IGNORECASE) if lines else None
    split = [[cell.strip('" ') for cell in re.split("[,;\t|]", line)] for line in lines]
    with_scores = (n for n, cells in enumerate(split) if sum(map(_is_number, cells[1:])) > 1)
    first = next(with_scores, len(lines))
    # A title may name the columns too, so the header is the last line that does.
    headers = [n for n, cells in enumerate(split[:first]) if _low_and_high(cells)]
    titles = headers[-1] if headers else 1 if stated else 0
    top = next(filter(str.strip, lines[titles:]), "")
    return titles, stated[1] if stated else guess_delimiter(top)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _columns(names: list[str], rows: list[list[str]]) -> list[int] | None:
    """Finds the columns of the task and of the two scores."""
    ends = _low_and_high(names) or []
    filled = {n for row in rows for n, cell in enumerate(row[: len(names)]) if cell}
    others = sorted(filled - {*ends}, key=lambda n: (not _TASK.search(names[n]), not names[n], n))
    return [others[0], *ends] if ends and others else None


def _low_and_high(names: list[str]) -> list[int] | None:
    words = [set(re.findall("[a-z]+", name.lower())) for name in names]
    low, high = ([n for n, each in enumerate(words) if each & end] for end in (_LOW, _HIGH))
    return low + high if len(low) == len(high) == 1 and low != high else None
