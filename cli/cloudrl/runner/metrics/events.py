"""Parses TensorBoard's event files. A record has a length and a message, each with a checksum."""

from __future__ import annotations

import re
import struct
from functools import lru_cache

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.crc32c import checksum, checksums
from cloudrl.runner.metrics.event_scalars import EventScalars
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, Parser

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
# Where a header could start: a length from 1 to 2**24 - 1.
_PLAUSIBLE_HEADER = re.compile(rb"(?!\0{3})...\0{5}", re.DOTALL)
# Checksums are slow in Python, so larger records (images, mostly) get one only if they hold points.
_ALWAYS_CHECKED_SIZE = 512
_DAMAGED = "skipped damaged data"


class EventParser(Parser):
    def restart(self) -> None:
        self._scalars = EventScalars()
        self._buffer = b""
        self._offset = 0  # of the buffer, in the file
        self._next_record = 0  # in the buffer; past its end while an oversized record goes by

    def feed(self, data: bytes) -> list[Point]:
        records = self._take_records(data)
        small = [event if len(event) <= _ALWAYS_CHECKED_SIZE else b"" for _, event, _ in records]
        points = []
        decode = self._scalars.points
        for (offset, event, expected), actual in zip(records, checksums(small)):
            is_large = len(event) > _ALWAYS_CHECKED_SIZE
            try:
                found = decode(event) if is_large or actual == expected else None
            except (ValueError, struct.error):
                found = None
            if found is None or (is_large and found and checksum(event) != expected):
                self._on_skip(f"byte {offset}", _DAMAGED)
            else:
                points += found
        return points

    def finish(self) -> list[Point]:
        if self._buffer:
            self._on_skip(f"byte {self._offset}", "skipped a last record that is cut off")
        return []

    def _take_records(self, data: bytes) -> list[tuple[int, bytes, int]]:
        """Returns the offset, message and stated checksum of each complete record."""
        buffer, position = self._buffer + data, self._next_record
        size, header_size, footer_size = len(buffer), _HEADER.size, _FOOTER.size
        records = []
        offset, footer_at = self._offset, _FOOTER.unpack_from
        while position + header_size <= size:
            start = position + header_size
            length = _record_length(buffer[position:start])
            if length is None:
                self._on_skip(f"byte {self._offset + position}", _DAMAGED)
                candidate = _PLAUSIBLE_HEADER.search(buffer, position + 1)
                position = candidate.start() if candidate else size - header_size + 1
                continue
            end = start + length
            if length > MAX_RECORD_SIZE:
                cause = f"skipped a record of more than {MAX_RECORD_SIZE:,} bytes"
                self._on_skip(f"byte {self._offset + position}", cause)
            elif end + footer_size > size:
                break
            else:
                records.append((offset + position, buffer[start:end], footer_at(buffer, end)[0]))
            position = end + footer_size
        consumed = min(position, size)
        self._buffer, self._next_record = buffer[consumed:], position - consumed
        self._offset += consumed
        return records


@lru_cache(maxsize=4096)
def _record_length(header: bytes) -> int | None:
    length, stated = _HEADER.unpack(header)
    return int(length) if checksum(header[:8]) == stated else None
