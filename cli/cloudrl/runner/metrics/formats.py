"""Chooses the parser for a metric file."""

from __future__ import annotations

import os
from typing import Sequence

from cloudrl.core.metrics.files import known_format
from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.documents import EvaluationsParser, TrainerStateParser
from cloudrl.runner.metrics.events import EventParser
from cloudrl.runner.metrics.json_lines import JsonParser
from cloudrl.runner.metrics.lines import encoding_of
from cloudrl.runner.metrics.monitor_csv import MonitorParser
from cloudrl.runner.metrics.parser import Parser
from cloudrl.runner.metrics.patterns import pattern_parser
from cloudrl.runner.metrics.progress_csv import CsvParser, ScalarParser
from cloudrl.runner.metrics.wandb_log import WandbParser

_BY_FORMAT: dict[str, type[Parser]] = {
    "*tfevents*": EventParser,
    "*monitor.csv": MonitorParser,
    "evaluations.npz": EvaluationsParser,
    "trainer_state.json": TrainerStateParser,
    "scalars/*.csv": ScalarParser,
    "run-*.wandb": WandbParser,
    "progress.txt": CsvParser,
}
_BY_SUFFIX: dict[str, type[Parser]] = {
    ".csv": CsvParser,
    ".tsv": CsvParser,
    ".json": JsonParser,
    ".jsonl": JsonParser,
}


def parser_for(name: str, patterns: Sequence[str]) -> type[Parser]:
    known = known_format(name)
    parser = _BY_FORMAT.get(known.name) if known else None
    parser = parser or _BY_SUFFIX.get(os.path.splitext(name)[1].lower())
    return parser or (pattern_parser(patterns) if patterns else _JsonOrCsvParser)


class _JsonOrCsvParser(Parser):
    """Chooses JSON or CSV by the first character, for a name such as train.log."""

    def restart(self) -> None:
        self._parser: Parser | None = None

    def feed(self, data: bytes) -> list[Point]:
        if start := data.decode(encoding_of(data), "ignore").lstrip()[:1]:
            kind = JsonParser if start == "{" else CsvParser
            self._parser = self._parser or kind(self._on_skip, self._name)
        return self._parser.feed(data) if self._parser else []

    def finish(self) -> list[Point]:
        return self._parser.finish() if self._parser else []
