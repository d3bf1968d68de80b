"""Parses Hugging Face's trainer_state.json, whose `log_history` has a row for each logging step."""

from __future__ import annotations

import json

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.documents import DocumentParser
from cloudrl.runner.metrics.rows import Rows


class TrainerStateParser(DocumentParser):
    def _whole(self, data: bytearray) -> list[Point] | None:
        if not data.rstrip(b" \t\r\n\0").endswith(b"}"):
            return None
        try:
            history = json.loads(data, parse_int=float)["log_history"]
        except ValueError:
            return None
        rows = Rows(self._on_skip)
        return [point for row in history for point in rows.points_of_object("log_history", row)]
