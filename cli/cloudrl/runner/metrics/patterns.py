"""Parses plain text, from which the named groups of regular expressions pick the values."""

from __future__ import annotations

import re
from typing import Sequence

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.lines import LineParser
from cloudrl.runner.metrics.parser import Parser
from cloudrl.runner.metrics.rows import is_step_key

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OWN_NOTE = "[cloudrl] "


def pattern_parser(patterns: Sequence[str]) -> type[Parser]:
    return type("PatternParser", (_PatternParser,), {"patterns": patterns})


class _PatternParser(LineParser):
    patterns: Sequence[str]

    def restart(self) -> None:
        super().restart()
        self._last: dict[str, dict[str, float]] = {}

    def _take_line(self, number: int, line: str) -> list[Point]:
        text = "" if line.startswith(_OWN_NOTE) else _COLOUR_CODE.sub("", line)
        points = []
        for pattern in self.patterns:
            match = re.search(pattern, text) if text else None
            numbers = self._numbers(f"line {number}", match) if match else {}
            # A progress bar draws one step many times.
            is_redrawn = numbers == self._last.get(pattern) and any(map(is_step_key, numbers))
            if numbers and not is_redrawn:
                self._last[pattern] = numbers
                points += self._rows.points(f"line {number}", numbers)
        return points

    def _numbers(self, where: str, match: re.Match[str]) -> dict[str, float]:
        numbers = {}
        for name, found in match.groupdict().items():
            text = (found or "").rstrip(",;:.|]} ")  # what \S+ takes along
            if (value := self._rows.numbers.read(text, is_step_key(name))) is not None:
                numbers[name] = value
            elif found is not None:
                self._on_skip(where, "skipped a value that is no number", f"{name}: {found[:40]}")
                if is_step_key(name):
                    return {}
        return numbers
