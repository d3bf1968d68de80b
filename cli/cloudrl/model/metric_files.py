"""Recognises the files that scripts write their metrics to."""

from __future__ import annotations

import re

FORMATS = ("tfevents", "metrics.jsonl", "result.json", "progress.csv")
_QUOTED_CELL = re.compile(r'"[^"]*"')


def is_metric_file(name: str) -> bool:
    return format_of(name) in FORMATS


def format_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return "tfevents" if "tfevents" in name else name


def guess_delimiter(header: str) -> str:
    return max(",;\t|", key=_QUOTED_CELL.sub("", header).count)
