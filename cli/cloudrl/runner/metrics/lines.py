"""Splits a text file, fed in pieces, into numbered lines of bounded length."""

from __future__ import annotations

import codecs
import io

from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, OnSkip

TOO_LONG = f"skipped a row of more than {MAX_RECORD_SIZE:,} characters"


class Lines:
    def __init__(self, report: OnSkip) -> None:
        self._report = report
        self._undecoded = b""
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._number = 1
        self._pieces: list[str] = []
        self._length = 0

    def feed(self, data: bytes) -> list[tuple[int, str]]:
        *ended, rest = self._decode(data).split("\n")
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
        return self._number, line

    def _extend(self, piece: str) -> None:
        self._length += len(piece)
        if self._length > MAX_RECORD_SIZE:
            self._pieces = []
            self._report(f"line {self._number}", TOO_LONG)
        elif piece:
            self._pieces.append(piece)

    def _decode(self, data: bytes) -> str:
        if self._decoder is None:
            data = self._undecoded = self._undecoded + data
            if len(data) < 2:
                return ""
            self._undecoded = b""
            is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8")("replace")
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        # Truncating a file under its writer leaves a hole of NULs before the next row.
        return self._decoder.decode(data).replace("\0", "").replace("\ufeff", "")
