"""Defines `Parser`, which turns a metric file's bytes, in pieces of any size, into points."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import Callable, Iterable, List, Protocol, Sequence

from cloudrl.core.metrics.points import Point

# Bounds memory: a longer line, CSV row, JSON document or event record is skipped.
MAX_RECORD_SIZE = 8 * 1024 * 1024

Batches = Iterable[List[Point]]
Join = Callable[[Sequence[Batches]], Batches]


class OnSkip(Protocol):
    def __call__(self, where: str, cause: str, detail: str = "") -> None:
        """Says what was skipped. Causes are fixed phrases, so that each can be told once."""


class Parser(ABC):
    def __init__(self, on_skip: OnSkip, name: str) -> None:
        self._on_skip = on_skip
        self._name = name  # the file's
        self.restart()

    @classmethod
    def joiner(cls) -> Join:
        """Returns the function that merges the new points of a writer's files into one log."""
        return itertools.chain.from_iterable

    @abstractmethod
    def restart(self) -> None:
        """Resets the parser for the first byte of a new or rewritten file."""

    @abstractmethod
    def feed(self, data: bytes) -> list[Point]:
        """Returns the points that these next bytes complete. Damage is told to `on_skip`."""

    @abstractmethod
    def finish(self) -> list[Point]:
        """Returns the points of an unterminated last record. More bytes may still follow."""
