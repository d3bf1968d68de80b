"""Writes rows as CSV that a spreadsheet reads as data."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cloudrl.spec.labels import shown


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as stream:
        table = csv.writer(stream)
        table.writerow(map(_cell, header))
        table.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = shown(value)
    # A spreadsheet would run text that starts like a formula.
    return f"'{text}" if text.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else text
