"""Decodes the part of protobuf's wire format that metrics need. Bad input raises ValueError."""

from __future__ import annotations

from typing import Iterator

_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _LENGTH_PREFIXED = 0, 2


def varint(data: bytes, position: int) -> tuple[int, int]:
    """Returns the unsigned integer at `position`, and the position after it."""
    value = shift = 0
    for byte in data[position : position + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value & 0xFFFFFFFFFFFFFFFF, position + shift // 7
    raise ValueError("unterminated varint")


def signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def fields(data: bytes, span: slice) -> Iterator[tuple[int, slice]]:
    """Yields the number of each field of the message `data[span]`, and where its payload is."""
    position = span.start
    while position < span.stop:
        key, start = varint(data, position)
        wire_type = key & 7
        if wire_type == _VARINT:
            _, position = varint(data, start)
        elif wire_type == _LENGTH_PREFIXED:
            size, start = varint(data, start)
            position = start + size
        elif wire_type in _FIXED_SIZES:
            position = start + _FIXED_SIZES[wire_type]
        else:
            raise ValueError("unknown wire type")
        if position > span.stop:
            raise ValueError("a field runs past its message")
        yield key >> 3, slice(start, position)
