"""Parses progress.csv and the like, which have a header and then a row of numbers for each step."""

from __future__ import annotations

import csv
import re
from itertools import chain, repeat
from typing import NamedTuple

from cloudrl.core.metrics.files import guess_delimiter
from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.lines import TOO_LONG, LineParser
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE
from cloudrl.runner.metrics.rows import is_step_key

_FORMATTED_NUMBER = re.compile(r"[-+\u2212]?\d[\d,' \xa0\u202f]*(?:\.\d+)?(?:,\d+)? ?%?")
_SPLIT_NUMBER = re.compile(r"(?<![^,])-?\d{1,3},\d")

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_SIZE))


class _History(NamedTuple):
    """Identifies the rows read so far, in case the file is rewritten with more columns."""

    columns: frozenset[str]
    first_row: dict[str, float]
    row_count: int

    def is_widened_by(self, columns: frozenset[str], first_row: dict[str, float]) -> bool:
        if not self.row_count or not self.columns < columns:
            return False
        # Compared as text, so that NaN equals NaN.
        return all(str(first_row.get(name)) == str(old) for name, old in self.first_row.items())


class CsvParser(LineParser):
    _history = _History(frozenset(), {}, 0)  # it outlasts a restart

    def restart(self) -> None:
        super().restart()
        self._open_row: list[str] = []  # its lines so far, while a quoted cell goes on
        self._row_line = self._row_size = 0
        self._delimiter = ","
        self._header: list[str] = []
        self._columns: frozenset[str] = frozenset()
        self._numeric_columns: set[str] = set()
        self._first_text: dict[str, tuple[int, str]] = {}

    def finish(self) -> list[Point]:
        points = super().finish()
        if self._open_row:
            where = f"line {self._row_line}"
            self._on_skip(where, "skipped everything after a quote that is never closed")
            self._open_row = []
        return points

    def _take_line(self, number: int, line: str) -> list[Point]:
        if not self._open_row:
            self._row_line, self._row_size = number, 0
            if len(self._header) < 2:
                self._delimiter = guess_delimiter(line)
        self._row_size += len(line) + 1
        if self._row_size > MAX_RECORD_SIZE:
            self._open_row = []
            self._on_skip(f"line {self._row_line}", TOO_LONG)
            return []
        # A line that continues a quoted cell reads like one that opens it.
        cells = self._cells(f'"{line}' if self._open_row else line)
        if cells is None:
            self._open_row.append(line)
            return []
        if self._open_row:
            cells, self._open_row = self._cells("\n".join([*self._open_row, line])) or [], []
        return self._take_row(self._row_line, [cell.strip() for cell in cells])

    def _cells(self, text: str) -> list[str] | None:
        """Splits a row into cells. Returns None if the row ends inside quotes."""
        if '"' not in text:
            return text.split(self._delimiter)
        reader = csv.reader([text, ""], delimiter=self._delimiter, skipinitialspace=True)
        cells = next(reader)
        return cells if reader.line_num == 1 else None

    def _take_row(self, line: int, cells: list[str]) -> list[Point]:
        if not any(cells):
            return []
        values = self._values(line, cells)
        if self._is_header(cells, values):
            self._set_header(line, cells)
            return []
        if not self._header:
            self._without_header(line, cells)
        if not (width := len(self._header)):
            return []
        if len(cells) < width or any(cells[width:]):
            # Nothing says which cell is missing or extra, so any value could get a wrong name.
            detail = f"cells: {len(cells)}, column names: {width}"
            if len(cells) > width and _SPLIT_NUMBER.search(self._delimiter.join(cells)):
                detail += "; a number with a thousands separator or decimal comma needs quotes"
            self._on_skip(f"line {line}", "skipped a row that does not fit the header", detail)
            return []
        numbers: dict[str, float] = {}
        for name, cell, value in zip(self._header, cells, values):
            if not name or not cell:
                continue
            if value is not None:
                numbers[name] = value
            elif is_step_key(name):
                self._on_skip(f"line {line}", "skipped a row whose step is no number", cell[:40])
                return []
            else:
                self._first_text.setdefault(name, (line, cell[:40]))
                if _FORMATTED_NUMBER.fullmatch(cell):
                    self._numeric_columns.add(name)
        self._numeric_columns.update(numbers)
        self._warn_of_text_among_numbers()
        points = self._points(line, numbers)
        return points if self._record_if_new(numbers) else []

    def _without_header(self, line: int, cells: list[str]) -> None:
        cause = "skipped rows that have no header above them. Put the column names in a first line"
        self._on_skip(f"line {line}", cause)

    def _points(self, line: int, numbers: dict[str, float]) -> list[Point]:
        return self._rows.points(f"line {line}", numbers)

    def _warn_of_text_among_numbers(self) -> None:
        """Warns of text in a numeric column. A column of nothing but text is a label."""
        for name, (line, text) in self._first_text.items():
            if name in self._numeric_columns:
                cause = "skipped a cell that is no plain number"
                self._on_skip(f"line {line}", cause, f"{name}: {text}")

    def _values(self, line: int, cells: list[str]) -> list[float | None]:
        numbers = self._rows.numbers
        numbers.learn(f"line {line}", cells if self._header else (), self._delimiter)
        are_steps = chain(map(is_step_key, self._header), repeat(False))
        return list(map(numbers.read, cells, are_steps))

    def _is_header(self, cells: list[str], values: list[float | None]) -> bool:
        """Recognises a header, also below a title, or appended by a resumed script."""
        if not self._header:  # a row of data may hold a label or two
            count = sum(value is not None for value in values)
            return any(map(is_step_key, cells)) or 2 * count < sum(map(bool, cells))
        if any(value is not None for value in values):
            return False
        is_below_title = not self._rows.count and sum(map(bool, cells)) > len(self._columns)
        return is_below_title or self._columns <= set(cells) or any(map(is_step_key, cells))

    def _set_header(self, line: int, cells: list[str]) -> None:
        names = [cells[0].lstrip("# "), *cells[1:]]  # numpy.savetxt comments its header out
        self._header = []
        seen = {""}
        for name in names:
            if name and name in seen:
                self._on_skip(f"line {line}", "skipped a second column of the same name", name)
            self._header.append("" if name in seen or name.startswith("config/") else name)
            seen.add(name)
        self._columns = frozenset(filter(None, self._header))

    def _record_if_new(self, numbers: dict[str, float]) -> bool:
        """Tells whether a row is new. Stable-Baselines3 rewrites all rows to add a column."""
        history, count = self._history, self._rows.count
        if count == 1 and not history.is_widened_by(self._columns, numbers):
            history = _History(self._columns, numbers, 0)
        if count <= history.row_count:
            return False
        self._history = _History(self._columns, history.first_row, count)
        return True


class ScalarParser(CsvParser):
    """Parses TorchRL's scalars/NAME.csv, whose rows have a step and a value, and no header."""

    def restart(self) -> None:
        super().restart()
        metric = f"/{self._name}".partition("/scalars/")[2][: -len(".csv")]
        self._set_header(0, ["step", metric])
