"""Parses files that are rewritten with all of their history, and so can only be read whole."""

from __future__ import annotations

import ast
import io
import json
import struct
import time
import zipfile
from abc import abstractmethod
from typing import Sequence

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, Batches, Join, Parser
from cloudrl.runner.metrics.rows import Rows

_LARGEST = 16 * MAX_RECORD_SIZE
# The arrays of evaluations.npz, as the logger of Stable-Baselines3 names them.
_EVALUATIONS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}
_CODES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q", "b1": "?"}


class _DocumentParser(Parser):
    def restart(self) -> None:
        self._data = bytearray()
        self._size = 0

    @classmethod
    def joiner(cls) -> Join:
        seen: set[int] = set()

        def is_new(point: Point) -> bool:
            count = len(seen)
            seen.add(hash((point.metric, point.step, repr(point.value))))
            return len(seen) > count

        def join(files: Sequence[Batches]) -> Batches:
            return (list(filter(is_new, batch)) for batches in files for batch in batches)

        return join

    def feed(self, data: bytes) -> list[Point]:
        self._size += len(data)
        if self._size > _LARGEST:
            self._on_skip("", f"skipped a file of more than {_LARGEST:,} bytes")
            self._data.clear()
            return []
        self._data += data
        points = self._whole(self._data) if data else None
        if points is not None:
            self._data.clear()
        return points or []

    def finish(self) -> list[Point]:
        if self._data.strip():
            self._on_skip("", "skipped a file that is cut off or damaged")
        return []

    @abstractmethod
    def _whole(self, data: bytearray) -> list[Point] | None:
        """Returns all the file's points, or None if more bytes must follow."""


class TrainerStateParser(_DocumentParser):
    """Parses Hugging Face's trainer_state.json, whose `log_history` has a row for each step."""

    def _whole(self, data: bytearray) -> list[Point] | None:
        if not data.rstrip(b" \t\r\n\0").endswith(b"}"):
            return None
        try:
            history = json.loads(data, parse_int=float)["log_history"]
        except ValueError:
            return None
        rows = Rows(self._on_skip)
        return [point for row in history for point in rows.points_of_object("log_history", row)]


class EvaluationsParser(_DocumentParser):
    """Parses Stable-Baselines3's evaluations.npz, with a row of episodes for each evaluation."""

    def _whole(self, data: bytearray) -> list[Point] | None:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                arrays = {name[: -len(".npy")]: archive.read(name) for name in archive.namelist()}
        except zipfile.BadZipFile:
            return None
        steps, now = self._row_means("timesteps", arrays["timesteps"]), time.time()
        return [
            Point(metric, int(step), value, now)
            for name, metric in _EVALUATIONS.items()
            if name in arrays
            for step, value in zip(steps, self._row_means(name, arrays[name]))
        ]

    def _row_means(self, name: str, npy: bytes) -> list[float]:
        """Reads NumPy's format by hand, since a worker's Python may not have NumPy."""
        start = 10 if npy[6] == 1 else 12
        end = start + int.from_bytes(npy[8:start], "little")
        header = ast.literal_eval(npy[start:end].decode())
        order, code = header["descr"][0], _CODES.get(header["descr"][1:])
        if code is None:  # such as a pickle, which could run anything
            self._on_skip("", "skipped an array that holds no plain numbers", name)
            return []
        values = [v for (v,) in struct.iter_unpack(order.replace("|", "<") + code, npy[end:])]
        count = header["shape"][0] if values else 0
        width = len(values) // max(count, 1)
        if header["fortran_order"]:
            return [sum(values[row::count]) / width for row in range(count)]
        return [sum(values[row * width : (row + 1) * width]) / width for row in range(count)]
