"""Splits a text file, fed in pieces, into numbered lines of bounded length."""

from __future__ import annotations

import codecs
import io

from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, OnSkip

TOO_LONG = f"skipped a row of more than {MAX_RECORD_SIZE:,} characters"


def encoding_of(start: bytes) -> str:
    """PowerShell and Excel write UTF-16, and mark it so."""
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


class Lines:
    def __init__(self, on_skip: OnSkip) -> None:
        self._on_skip = on_skip
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._start = b""
        self._number = 1
        self._pieces: list[str] = []
        self._length = 0

    def feed(self, data: bytes) -> list[tuple[int, str]]:
        if self._decoder is None:
            data = self._start = self._start + data
            if data in (b"", b"\xff", b"\xfe"):
                return []
            decoder = codecs.getincrementaldecoder(encoding_of(data))("replace")
            self._decoder, self._start = io.IncrementalNewlineDecoder(decoder, translate=True), b""
        # Truncating a file under its writer leaves a hole of NULs before the next row.
        *ended, rest = self._decoder.decode(data).replace("\0", "").split("\n")
        lines = []
        for piece in ended:
            self._extend(piece)
            lines.append(self.take_unterminated())
            self._number += 1
        self._extend(rest)
        return lines

    def take_unterminated(self) -> tuple[int, str]:
        line = "".join(self._pieces)
        self._pieces, self._length = [], 0
        if "\ufffd" in line:
            self._on_skip(f"line {self._number}", "replaced bytes that are not UTF-8")
        return self._number, line

    def _extend(self, piece: str) -> None:
        self._length += len(piece)
        if self._length > MAX_RECORD_SIZE:
            self._pieces = []
            self._on_skip(f"line {self._number}", TOO_LONG)
        elif piece:
            self._pieces.append(piece)
