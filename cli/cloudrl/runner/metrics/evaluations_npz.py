"""Parses Stable-Baselines3's evaluations.npz, which has a row of episodes for each evaluation."""

from __future__ import annotations

import ast
import io
import struct
import time
import zipfile

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.documents import DocumentParser

# As its logger names them.
_METRICS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}
_CODES = {"f2": "e", "f4": "f", "f8": "d", "i4": "i", "i8": "q", "u4": "I", "u8": "Q", "b1": "?"}


class EvaluationsParser(DocumentParser):
    def _whole(self, data: bytearray) -> list[Point] | None:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                arrays = {name[: -len(".npy")]: archive.read(name) for name in archive.namelist()}
        except zipfile.BadZipFile:
            return None
        steps, now = self._row_means("timesteps", arrays["timesteps"]), time.time()
        return [
            Point(metric, int(step), value, now)
            for name, metric in _METRICS.items()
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
