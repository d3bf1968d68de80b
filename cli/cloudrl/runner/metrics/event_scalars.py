"""Finds the scalars in one TensorBoard Event message."""

from __future__ import annotations

import re
import struct
import time
from functools import partial
from typing import Callable, NamedTuple

from cloudrl.core.metrics.points import Point
from cloudrl.runner.metrics.protobuf import fields, signed, varint

# Field numbers, from event.proto, summary.proto, tensor.proto and tensor_shape.proto.
_EVENT_WALL_TIME, _EVENT_STEP, _EVENT_SUMMARY = 1, 2, 5
_SUMMARY_VALUE = 1
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR, _VALUE_METADATA = 1, 2, 8, 9
_METADATA_PLUGIN, _PLUGIN_NAME = 1, 1
_TENSOR_DTYPE, _TENSOR_SHAPE, _TENSOR_CONTENT = 1, 2, 4
_FLOAT_VAL, _DOUBLE_VAL, _INT_VAL, _INT64_VAL, _HALF_VAL = 5, 6, 7, 10, 13
_BOOL_VAL = 11
_UINT32_VAL, _UINT64_VAL = 16, 17
_SHAPE_DIMENSION, _DIM_SIZE = 2, 1

# DataType -> its struct format, and the field that holds it when tensor_content does not.
_BFLOAT16 = 14
_DTYPES = {
    1: ("<f", _FLOAT_VAL),
    2: ("<d", _DOUBLE_VAL),
    3: ("<i", _INT_VAL),
    4: ("<B", _INT_VAL),
    5: ("<h", _INT_VAL),
    6: ("<b", _INT_VAL),
    9: ("<q", _INT64_VAL),
    10: ("<?", _BOOL_VAL),
    _BFLOAT16: ("<H", _HALF_VAL),
    17: ("<H", _INT_VAL),
    19: ("<e", _HALF_VAL),
    22: ("<I", _UINT32_VAL),
    23: ("<Q", _UINT64_VAL),
}

# The start of nearly every event: wall time, and a step if positive, before a summary.
_USUAL_START = re.compile(rb"\x09.{8}(?:\x10[\x80-\xff]{0,8}[\0-\x7f])?(?=\x2a)", re.DOTALL)
_WALL_TIME_KEY = 0x09
_MAX_TAGS = 10_000
_MAX_LAYOUT_SIZE = 1024
_new_point = partial(tuple.__new__, Point)  # spares a call into Python
_unpack_double = struct.Struct("<d").unpack


class _Scalar(NamedTuple):
    value: float
    # Set when the value is the bytes at `span`, in this struct format.
    format: str = ""
    span: slice = slice(0)


class _Layout(NamedTuple):
    """The place of the scalar in summaries of one size. A tag's points look alike around it."""

    format: str
    unpack: Callable[[bytes, int], tuple[float, ...]]
    start: int
    stop: int
    metrics: dict[bytes, str]  # by the summary less its value


class EventScalars:
    def __init__(self) -> None:
        # Writers may name a tag's plugin only the first time.
        self._other_plugins_tags: set[bytes] = set()
        self._layouts: dict[int, list[_Layout]] = {}  # by the summary's size
        self._tags_learnt = 0
        # Of the event before.
        self._summary_at = self._step = 0
        self._step_field = b""

    def points(self, event: bytes) -> list[Point]:
        """Decodes an event. Raises ValueError or struct.error if it is malformed."""
        if event[9 : self._summary_at] != self._step_field or not self._step_field:
            self._find_step(event)  # seldom, where a script logs several tags a step
        if not (self._summary_at and event[0] == _WALL_TIME_KEY):
            return self._decode(event)[0]
        summary = event[self._summary_at :]
        for layout in self._layouts.get(len(summary), ()):
            metric = layout.metrics.get(summary[: layout.start] + summary[layout.stop :])
            if metric is not None:
                value = float(layout.unpack(summary, layout.start)[0])
                return [_new_point((metric, self._step, value, _time(event[1:9])))]
        points, scalars = self._decode(event)
        if len(scalars) == 1 and scalars[0].format:
            self._learn(summary, points[0].metric, scalars[0])
        return points

    def _find_step(self, event: bytes) -> None:
        start = _USUAL_START.match(event)
        self._summary_at = start.end() if start else 0
        self._step_field = event[9 : self._summary_at]
        self._step = varint(event, 10)[0] if self._step_field else 0

    def _learn(self, summary: bytes, metric: str, scalar: _Scalar) -> None:
        has_room = self._tags_learnt < _MAX_TAGS and len(summary) < _MAX_LAYOUT_SIZE
        if not (has_room and len(list(fields(summary, slice(0, len(summary))))) == 1):
            return
        start, stop = scalar.span.start - self._summary_at, scalar.span.stop - self._summary_at
        layouts = self._layouts.setdefault(len(summary), [])
        layout = next((e for e in layouts if (e.format, e.start) == (scalar.format, start)), None)
        if layout is None:
            unpack = struct.Struct(scalar.format).unpack_from
            layout = _Layout(scalar.format, unpack, start, stop, {})
            layouts.append(layout)
        layout.metrics[summary[:start] + summary[stop:]] = metric
        self._tags_learnt += 1

    def _decode(self, event: bytes) -> tuple[list[Point], list[_Scalar]]:
        parts = dict(fields(event, slice(0, len(event))))
        points, scalars = [], []
        if _EVENT_SUMMARY in parts:
            step = signed(_integer(event, parts.get(_EVENT_STEP)))
            when = _time(event[parts[_EVENT_WALL_TIME]] if _EVENT_WALL_TIME in parts else bytes(8))
            for number, span in fields(event, parts[_EVENT_SUMMARY]):
                value = dict(fields(event, span)) if number == _SUMMARY_VALUE else {}
                tag = event[value.get(_VALUE_TAG, slice(0))]
                scalar = self._scalar(event, tag, value) if tag else None
                if scalar is not None:
                    points.append(Point(_metric_name(tag), step, scalar.value, when))
                    scalars.append(scalar)
        return points, scalars

    def _scalar(self, event: bytes, tag: bytes, value: dict[int, slice]) -> _Scalar | None:
        if _VALUE_SIMPLE in value:
            return _stored_as("<f", event, value[_VALUE_SIMPLE])
        # hparams and others write a placeholder tensor that looks like a scalar 0.
        plugin = _child(event, value.get(_VALUE_METADATA), _METADATA_PLUGIN, _PLUGIN_NAME)
        if plugin is not None and event[plugin] not in (b"", b"scalars"):
            self._other_plugins_tags.add(tag)
        if _VALUE_TENSOR in value and tag not in self._other_plugins_tags:
            return _tensor_scalar(event, dict(fields(event, value[_VALUE_TENSOR])))
        return None


def _tensor_scalar(event: bytes, tensor: dict[int, slice]) -> _Scalar | None:
    dtype = _integer(event, tensor.get(_TENSOR_DTYPE))
    if dtype not in _DTYPES:
        return None
    for number, span in fields(event, tensor.get(_TENSOR_SHAPE, slice(0, 0))):
        if number == _SHAPE_DIMENSION and _integer(event, _child(event, span, _DIM_SIZE)) != 1:
            return None
    format, typed_field = _DTYPES[dtype]
    if _TENSOR_CONTENT in tensor:
        scalar = _stored_as(format, event, tensor[_TENSOR_CONTENT])
    elif typed_field not in tensor:
        return _Scalar(0.0)  # TensorFlow reads a tensor with no values as zeros
    elif typed_field in (_FLOAT_VAL, _DOUBLE_VAL):
        scalar = _stored_as(format, event, tensor[typed_field])
    else:
        bits = _integer(event, tensor[typed_field]).to_bytes(8, "little")
        scalar = _Scalar(float(struct.unpack_from(format, bits)[0]))
    if dtype == _BFLOAT16:  # the upper half of a float32
        return _Scalar(struct.unpack("<f", struct.pack("<xxH", int(scalar.value)))[0])
    return scalar


def _stored_as(format: str, event: bytes, span: slice) -> _Scalar:
    return _Scalar(float(struct.unpack(format, event[span])[0]), format, span)


def _child(event: bytes, span: slice | None, *path: int) -> slice | None:
    for number in path:
        span = span and dict(fields(event, span)).get(number)
    return span


def _integer(event: bytes, span: slice | None) -> int:
    return 0 if span is None else varint(event[span], 0)[0]


def _time(wall_time: bytes) -> float:
    seconds: float = _unpack_double(wall_time)[0]
    return seconds if 0 < seconds < 1e11 else time.time()


def _metric_name(tag: bytes) -> str:
    """Drops Ray's prefix, which gives a metric the name that it has in Ray's other files."""
    name = tag.decode(errors="replace")
    return name[len("ray/tune/") :] if name.startswith("ray/tune/") else name
