"""Parses the run-ID.wandb file of `wandb.log`, whose protobuf records lie in LevelDB's blocks."""

from __future__ import annotations

import json
import struct
import zlib
from typing import Any, Iterator

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, Parser
from cloudrl.runner.metrics.protobuf import fields
from cloudrl.runner.metrics.rows import Rows

_MAGIC = b":W&B\xe1\xbe\x00"
_BLOCK = 32 * 1024
_HEADER = struct.Struct("<IHB")  # checksum, length and kind
_WHOLE, _FIRST, _MIDDLE, _LAST = range(1, 5)
_HISTORY, _ITEM, _KEY, _NESTED_KEY, _VALUE_JSON = 2, 1, 1, 2, 16  # the numbers of fields
_TRAINERS_STEPS = ("trainer/global_step", "train/global_step")  # Lightning's and Hugging Face's


class WandbParser(Parser):
    def restart(self) -> None:
        self._rows = Rows(self._on_skip)
        self._buffer = b""
        self._offset = 0  # of the buffer, in the file
        self._next = len(_MAGIC)  # where the next piece starts, in the file
        self._record: bytes | None = None  # its pieces so far

    def feed(self, data: bytes) -> list[Point]:
        self._buffer += data
        points = [point for record in self._records() for point in self._points(record)]
        read = min(self._next - self._offset, len(self._buffer))
        self._buffer, self._offset = self._buffer[read:], self._offset + read
        return points

    def finish(self) -> list[Point]:
        if self._buffer or self._record:
            self._on_skip(f"byte {self._next}", "skipped a last record that is cut off")
        return []

    def _records(self) -> Iterator[bytes]:
        while self._next - self._offset + _HEADER.size <= len(self._buffer):
            room, start = _BLOCK - self._next % _BLOCK, self._next - self._offset + _HEADER.size
            checksum, length, kind = _HEADER.unpack_from(self._buffer, start - _HEADER.size)
            piece = self._buffer[start : start + length]
            if len(piece) < length <= room - _HEADER.size:
                return
            if len(piece) < length or zlib.crc32(bytes([kind]) + piece) != checksum:
                if room >= _HEADER.size and kind:  # or else it is padding
                    self._on_skip(f"byte {self._next}", "skipped damaged data")
                    self._record = None
                self._next += room
                continue
            self._next += _HEADER.size + length
            before = b"" if kind in (_WHOLE, _FIRST) else self._record
            is_lost = before is None or len(before) > MAX_RECORD_SIZE
            self._record = None if is_lost else (before or b"") + piece
            if kind in (_WHOLE, _LAST) and self._record is not None:
                yield self._record
                self._record = None

    def _points(self, record: bytes) -> list[Point]:
        histories = _parts(record, slice(0, len(record)), _HISTORY)
        items = (item for span in histories for item in _parts(record, span, _ITEM))
        row = dict(_entry(record, item) for item in items)
        # Media and tables are objects that are marked with a type.
        media = tuple(key[: -len("_type")] for key in row if key.endswith("/_type"))
        row = {key: value for key, value in row.items() if not key.startswith((*media, "_runtime"))}
        for key in row.keys() & _TRAINERS_STEPS:
            row["global_step"] = row.pop(key)
        points = self._rows.points_of_object(f"byte {self._next}", row) if row else []
        return [point for point in points if point.metric != "_step"]


def _parts(data: bytes, span: slice, number: int) -> list[slice]:
    return [part for found, part in fields(data, span) if found == number]


def _entry(data: bytes, item: slice) -> tuple[str, Any]:
    keys, value = [], None
    for number, part in fields(data, item):
        if number in (_KEY, _NESTED_KEY):
            keys.append(data[part].decode(errors="replace"))
        elif number == _VALUE_JSON:
            value = json.loads(data[part], parse_int=float)
    is_media = isinstance(value, dict) and "_type" in value
    return "/".join(filter(None, keys)), None if is_media else value
