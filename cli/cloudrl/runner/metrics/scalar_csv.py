"""TorchRL's scalars/NAME.csv: a step and a value a row, with no header."""

from __future__ import annotations

from cloudrl.runner.metrics.progress_csv import CsvParser


class ScalarParser(CsvParser):
    def restart(self) -> None:
        super().restart()
        metric = f"/{self._name}".partition("/scalars/")[2][: -len(".csv")]
        self._set_header(0, ["step", metric])
