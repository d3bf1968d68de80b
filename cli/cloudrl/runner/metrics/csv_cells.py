"""Splits CSV lines into cells.

The csv module cannot pause inside a quoted cell, and its limit on a cell's size is global.
"""

from __future__ import annotations

import re

_QUOTED_TEXT = re.compile(r'[^"]*(?:""[^"]*)*')


class RowSplitter:
    """A splitter for one row, which spans several lines if a quoted cell does."""

    def __init__(self, line_number: int, delimiter: str) -> None:
        self.line_number = line_number
        self.size = 0
        self._delimiter = delimiter
        self._cells: list[str] = []
        self._quoted: list[str] | None = None

    def add(self, line: str) -> list[str] | None:
        """Takes a line. Returns the cells, or None if the row goes on in the next line."""
        self.size += len(line) + 1
        if self._quoted is None and '"' not in line:
            return line.split(self._delimiter)
        position = 0
        while position <= len(line):
            if self._quoted is None and line.startswith(('"', ' "'), position):
                self._quoted = []
                position = line.index('"', position) + 1
            cell = ""
            if self._quoted is not None:
                text = _QUOTED_TEXT.match(line, position)
                if text is None or text.end() == len(line):
                    self._quoted.append(line[position:])
                    return None
                cell = "\n".join([*self._quoted, text.group()]).replace('""', '"')
                self._quoted, position = None, text.end() + 1
            end = line.find(self._delimiter, position)
            end = len(line) if end < 0 else end
            self._cells.append(cell + line[position:end])
            position = end + 1
        return self._cells
