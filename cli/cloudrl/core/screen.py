"""Turns a command's output into the lines that a terminal would be left showing."""

from __future__ import annotations

import codecs
import re
from collections import deque
from collections.abc import Sequence

# A colour, a mode or a move; a title or a link, which ends at a bell or an ST; or any other code.
ESCAPE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[]PX^_][^\a\x1b\n]*(?:\a|\x1b\\)?|\x1b[ -/]*[0-~]"

_WIDTH = 1000  # a longer line wraps, so that the memory is bounded

_MOVE = r"\x1b\[[0-9]{0,9}[A-GJK]|[\r\b]"
_UNSEEN = re.compile(rf"(?=[\x00-\x08\x0b-\x1f\x7f-\x9f])(?!{_MOVE})(?:{ESCAPE}|.)")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[]PX^_][^\a\x1b\n]*\x1b?|[ -/]*)\Z")
_PIECES = re.compile(rf"({_MOVE})")


class Screen:
    """Keeps the last `height` lines, and follows the cursor as progress bars move it.

    A program that clears the screen or jumps to a place on it erases nothing above its cursor.
    """

    def __init__(self, height: int) -> None:
        self._height, self._lines = height, deque([""], height)
        self._above = self._column = 0  # the cursor, in lines above the last one
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self.has_scrolled = False

    @property
    def lines(self) -> list[str]:
        return [line.rstrip() for line in self._lines]

    def write(self, data: bytes) -> None:
        text = self._unfinished + self._decoder.decode(data)
        cut = _UNFINISHED.search(text, max(0, len(text) - _WIDTH))
        text, self._unfinished = (text[: cut.start()], cut[0]) if cut else (text, "")
        for index, piece in enumerate(_PIECES.split(_UNSEEN.sub("", text))):
            if index % 2:
                self._move(piece)
            else:
                self._print(*piece.split("\n"))

    def _print(self, first: str, *rest: str) -> None:
        self._draw(first)
        if rest and not self._above and max(map(len, rest)) <= _WIDTH:  # most output, at once
            self._add(rest)
            self._column = len(rest[-1])
            return
        for line in rest:
            self._move("\n")
            self._draw(line)

    def _add(self, lines: Sequence[str]) -> None:
        self.has_scrolled |= len(self._lines) + len(lines) > self._height
        self._lines.extend(lines)

    def _draw(self, text: str) -> None:
        start = 0
        while start < len(text):
            if self._column >= _WIDTH:
                self._move("\n")
            part, line = text[start : start + _WIDTH - self._column], self._lines[~self._above]
            end = self._column + len(part)
            self._lines[~self._above] = line[: self._column].ljust(self._column) + part + line[end:]
            self._column, start = end, start + len(part)

    def _move(self, code: str) -> None:
        kind, number = code[-1], int(code[2:-1] or 0)
        count = number or 1
        if kind in "\r\nEFG":
            self._column = min(count - 1, _WIDTH) if kind == "G" else 0
        if kind == "\n" and not self._above:
            self._add([""])
        elif kind in "\nBE":
            self._above = max(self._above - count, 0)
        elif kind in "AF":
            self._above = min(self._above + count, len(self._lines) - 1)
        elif kind == "C":
            self._column = min(self._column + count, _WIDTH)
        elif kind in "\bD":
            self._column = max(self._column - count, 0)
        elif kind in "KJ":
            self._erase(number, is_line=kind == "K")

    def _erase(self, how: int, is_line: bool) -> None:
        """Erases from the cursor on (0), or a line up to the cursor (1) or whole (2)."""
        line, column = self._lines[~self._above], self._column
        if how == 0:
            self._lines[~self._above] = line[:column]
            while self._above and not is_line:
                self._lines.pop()
                self._above -= 1
        elif is_line:
            self._lines[~self._above] = line[column + 1 :].rjust(len(line)) if how == 1 else ""
