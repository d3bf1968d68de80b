"""Parses TorchRL's scalars/NAME.csv, which has a step and a value in each row and no header."""

from __future__ import annotations

from cloudrl.runner.metrics.progress_csv import CsvParser


class ScalarParser(CsvParser):
    def restart(self) -> None:
        super().restart()
        metric = f"/{self._name}".partition("/scalars/")[2][: -len(".csv")]
        self._set_header(0, ["step", metric])
