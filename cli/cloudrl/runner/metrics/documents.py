"""Parses files that are rewritten with all of their history, and so can only be read whole."""

from __future__ import annotations

from abc import abstractmethod
from typing import Sequence

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.parser import MAX_RECORD_SIZE, Batches, Join, Parser

_LARGEST = 16 * MAX_RECORD_SIZE


class DocumentParser(Parser):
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
