"""Splits a text file, fed in pieces, into numbered lines of bounded length."""

from __future__ import annotations

import codecs
import io
from abc import abstractmethod

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, Parser
from cloudrl.runner.metrics.rows import Rows

TOO_LONG = f"skipped a row of more than {MAX_RECORD_SIZE:,} characters"


def encoding_of(start: bytes) -> str:
    """Returns the encoding that a byte order mark names. PowerShell and Excel write UTF-16."""
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


class LineParser(Parser):
    """The base of the text formats. It decodes the bytes, and passes on one line at a time."""

    def restart(self) -> None:
        self._rows = Rows(self._on_skip)
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._start = b""
        self._number = 1
        self._pieces: list[str] = []
        self._length = 0

    def feed(self, data: bytes) -> list[Point]:
        if self._decoder is None:
            data = self._start = self._start + data
            if data in (b"", b"\xff", b"\xfe"):
                return []
            decoder = codecs.getincrementaldecoder(encoding_of(data))("replace")
            self._decoder, self._start = io.IncrementalNewlineDecoder(decoder, translate=True), b""
        # Truncating a file under its writer leaves a hole of NULs before the next row.
        *ended, rest = self._decoder.decode(data).replace("\0", "").split("\n")
        points = []
        for piece in ended:
            self._extend(piece)
            points += self._end_line()
            self._number += 1
        self._extend(rest)
        return points

    def finish(self) -> list[Point]:
        return self._end_line()

    @abstractmethod
    def _take_line(self, number: int, line: str) -> list[Point]:
        """Returns the points that a line completes. Damage goes to `_on_skip`, and never raises."""

    def _end_line(self) -> list[Point]:
        line = "".join(self._pieces)
        self._pieces, self._length = [], 0
        if "\ufffd" in line:
            self._on_skip(f"line {self._number}", "replaced bytes that are not UTF-8")
        return self._take_line(self._number, line)

    def _extend(self, piece: str) -> None:
        self._length += len(piece)
        if self._length > MAX_RECORD_SIZE:
            self._pieces = []
            self._on_skip(f"line {self._number}", TOO_LONG)
        elif piece:
            self._pieces.append(piece)
