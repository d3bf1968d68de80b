"""Computes the masked CRC-32C of TensorBoard's records, which the standard library lacks."""

from __future__ import annotations

import struct
from collections import defaultdict
from typing import Sequence

_MIN_BATCH = 32


def _table_entry(byte: int) -> int:
    for _ in range(8):
        byte = (byte >> 1) ^ (0x82F63B78 if byte & 1 else 0)
    return byte


_TABLE = [_table_entry(byte) for byte in range(256)]
_TABLE_PLANES = [bytes((entry >> shift) & 0xFF for entry in _TABLE) for shift in (0, 8, 16, 24)]


def checksum(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return _mask(crc)


def checksums(messages: Sequence[bytes]) -> list[int]:
    """Returns the `checksum` of each message, several times faster when many share a length."""
    by_length = defaultdict(list)
    for index, message in enumerate(messages):
        by_length[len(message)].append(index)
    results = [0] * len(messages)
    for indexes in by_length.values():
        batch = [messages[index] for index in indexes]
        sums = map(checksum, batch) if len(batch) < _MIN_BATCH else _side_by_side(batch)
        for index, result in zip(indexes, sums):
            results[index] = result
    return results


def _side_by_side(batch: list[bytes]) -> list[int]:
    """Runs the loop of `checksum` on all the messages at once, so that its work happens in C.

    Plane k is a big integer that holds byte k of every message's CRC, and `bytes.translate`
    does the table look-ups.
    """
    count, length, joined = len(batch), len(batch[0]), b"".join(batch)
    planes = [(1 << 8 * count) - 1] * 4
    for column in range(length):
        mixed = planes[0] ^ int.from_bytes(joined[column::length], "little")
        rows = mixed.to_bytes(count, "little")
        planes = [
            shifted ^ int.from_bytes(rows.translate(table), "little")
            for shifted, table in zip([*planes[1:], 0], _TABLE_PLANES)
        ]
    words = bytearray(4 * count)
    for index, plane in enumerate(planes):
        words[index::4] = plane.to_bytes(count, "little")
    return list(map(_mask, struct.unpack(f"<{count}I", words)))


def _mask(crc: int) -> int:
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
