"""Finds a run's secrets in text, as they are and as programs escape them."""

from __future__ import annotations

import contextlib
import html
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote, quote_plus

from cloudrl.model.points import Point

_SHORTEST = 4  # hiding every "1" would ruin the log and protect nothing
_SHORTEST_LINE = 8  # of a secret with several, such as a private key
_SMALL_FILE = 2**20

_ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: repr(text)[1:-1],
    lambda text: repr(text + "\"'")[1:-4],  # as in a longer string with both kinds of quote
    lambda text: repr(os.fsencode(text))[2:-1],
    lambda text: ascii(text)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.replace("/", "\\/"),  # JSON from PHP and Java
    lambda text: text.replace("'", "''"),  # YAML and SQL
    lambda text: text.replace('"', '""'),  # CSV
    lambda text: text.replace("'", "'\\''"),  # `set -x`
    partial(re.sub, r'["$`\\]', r"\\\g<0>"),  # `export -p`
    partial(re.sub, r"""[][ !"$&'()*,;<>?\\^`{|}]""", r"\\\g<0>"),  # `printf %q`
    re.escape,
    lambda text: shlex.quote(f" {text}")[2:-1],
    partial(quote, errors="surrogateescape"),
    partial(quote, safe="", errors="surrogateescape"),
    partial(quote_plus, errors="surrogateescape"),
    html.escape,
    partial(html.escape, quote=False),  # XML
)


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        texts: set[str] = set()
        for value in values:
            texts.update(text for text in (value, value.strip()) if len(text) >= _SHORTEST)
            lines = map(str.strip, value.splitlines())
            texts.update(line for line in lines if len(line) >= _SHORTEST_LINE)
        for _ in range(2):  # as when JSON is printed by repr()
            texts = {escape(text) for text in texts for escape in _ESCAPES}
        self._forms = sorted(map(os.fsencode, texts), key=len, reverse=True)

    @classmethod
    def named(cls, variables: Iterable[str]) -> Secrets:
        return cls(os.environ.get(name, "") for name in variables)

    def redact(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"***")
        return data

    def redact_in_text(self, text: str) -> str:
        return self.redact(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def redact_in_points(self, writer: str, points: list[Point]) -> tuple[str, list[Point]]:
        """Hides them in the names of a file and of its metrics."""
        tags = {point.metric for point in points} if self._forms else ()
        names = {name: self.redact_in_text(name) for name in tags}
        if any(name != hidden for name, hidden in names.items()):
            points = [point._replace(metric=names[point.metric]) for point in points]
        return self.redact_in_text(writer), points

    def possible_start(self, data: bytes) -> int:
        """Finds where a secret may begin that the data cuts off; its length if nowhere."""
        earliest = len(data)
        for form in self._forms:
            start = data.find(form[:1], max(0, len(data) - len(form) + 1), earliest)
            while start >= 0 and not form.startswith(data[start:]):
                start = data.find(form[:1], start + 1, earliest)
            if start >= 0:
                earliest = start
        return earliest

    def files_holding_one(self, folder: Path, names: Iterable[str]) -> Iterator[str]:
        """Yields the files with one in their name or, if they are small, in their content."""
        for name in names if self._forms else ():
            path, data = folder / name, os.fsencode(name)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if not path.is_symlink() and path.stat().st_size <= _SMALL_FILE:
                    data += b"\0" + path.read_bytes()
            if self.redact(data) != data:
                yield self.redact_in_text(name)
