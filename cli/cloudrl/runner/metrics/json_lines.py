"""Parses metrics.jsonl and the like, which hold a JSON object a line, or pretty-printed objects."""

from __future__ import annotations

import json

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.lines import TOO_LONG, LineParser
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE

_DECODER = json.JSONDecoder(parse_int=float)
_NOT_JSON = "skipped text that is not a JSON object"


class JsonParser(LineParser):
    def restart(self) -> None:
        super().restart()
        self._document: list[str] = []
        self._document_line = self._document_size = 0

    def finish(self) -> list[Point]:
        return super().finish() + self._end_document()

    def _take_line(self, number: int, line: str) -> list[Point]:
        """Gathers a pretty-printed document, which only its outer brackets leave unindented."""
        line = line.rstrip()
        if not line:
            return []
        if self._document and not line.startswith(("{", "[")):
            self._document.append(line)
            self._document_size += len(line)
            if self._document_size > MAX_RECORD_SIZE:
                self._document = []
                self._on_skip(f"line {self._document_line}", TOO_LONG)
            return self._end_document() if line.startswith(("}", "]")) else []
        points = self._end_document()
        if line in ("{", "["):
            self._document, self._document_line, self._document_size = [line], number, 0
            return points
        return points + self._parse(number, line)

    def _end_document(self) -> list[Point]:
        lines, self._document = self._document, []
        return self._parse(self._document_line, "\n".join(lines)) if lines else []

    def _parse(self, line: int, text: str) -> list[Point]:
        points = []
        try:
            parsed = _DECODER.decode(text)
            for row in parsed if isinstance(parsed, list) else [parsed]:
                if isinstance(row, dict):
                    points += self._rows.points_of_object(f"line {line}", row)
                else:
                    self._on_skip(f"line {line}", _NOT_JSON)
        except (ValueError, RecursionError):
            self._on_skip(f"line {line}", _NOT_JSON)
        return points
