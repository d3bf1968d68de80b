"""Finds the values of secrets in bytes, as they are and as programs escape them.

A value that could mean nothing else is a secret wherever it stands. A number or a word may also be
a metric or its name, so it counts only after a credential's name, or as a URL's password.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Iterable, NamedTuple, Tuple
from urllib.parse import quote, quote_plus, unquote

from cloudrl.core.secrets.credentials import (
    credentials_in,
    credentials_of,
    is_credential,
    is_number,
    is_plain,
    is_random,
)
from cloudrl.core.secrets.references import PREFIX, name_in

HIDDEN = b"***"
CONTEXT = 100  # bytes before a value, in which its name may be

_SHORTEST = 4  # hiding every "1" would ruin the log and protect nothing
_SHORTEST_LINE = 8  # of a secret with several, such as a private key
_SHORTEST_PHRASE = 20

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
_NAMED = re.compile(
    rb"""(?<![\w.-])(?:(--[\w.-]+)(?: +|["'], ?)|([\w.-]+)\\?["']? *[:=] *)\\?["']?\Z"""
)
_URL_USER = re.compile(rb"://[^\s:/@]*:\Z")

Named = Iterable[Tuple[str, str]]  # each secret's name and value


class Form(NamedTuple):
    """One spelling of a secret."""

    text: bytes
    value: str
    anywhere: bool  # or else only after a name

    @property
    def mask(self) -> bytes:
        """Text of the same length, which needs no quotes in any format and can be swapped back."""
        tag = hashlib.sha256(self.text).hexdigest()[:5]
        return f"x{tag}_hidden".ljust(len(self.text), "_")[: len(self.text)].encode()


def secrets_in_environment(variables: Mapping[str, str] = os.environ) -> list[tuple[str, str]]:
    """Lists the credentials among variables, which nobody need have declared."""
    return [
        found
        for name, value in variables.items()
        for found in (
            [(name_in(name), value)] if name.startswith(PREFIX) else credentials_of(name, value)
        )
    ]


def is_distinctive(value: str) -> bool:
    is_phrase = len(value) >= _SHORTEST_PHRASE and "/" not in value and not is_number(value)
    return is_phrase or not is_plain(value)


class Redactor:
    """Finds and hides secrets. Those in `anywhere` count wherever they stand, however plain."""

    def __init__(self, secrets: Named, anywhere: Iterable[str] = (), encoded: bool = False) -> None:
        secrets = list(secrets)
        self._names = {_plain_name(name) for name, _ in secrets}
        parts = dict(each for _, value in secrets for each in _parts(value))
        parts.update((part, True) for value in anywhere for part, _ in _parts(value))
        # No escape changes letters and digits, so one search rules out all of a value's forms.
        self._forms: dict[bytes, list[Form]] = {}
        for value, is_anywhere in parts.items():
            anchor = max(re.findall(r"[A-Za-z0-9]*", value), key=len).encode()
            texts = {value}
            for _ in range(2):  # as when JSON is printed by repr()
                texts = {escape(text) for text in texts for escape in _ESCAPES}
            forms = self._forms.setdefault(anchor, [])
            forms += (Form(os.fsencode(text), value, is_anywhere) for text in texts)
            for text in _in_base64(value) if encoded and is_distinctive(value) else ():
                self._forms[text] = [Form(text, value, True)]
        self._all = [form for forms in self._forms.values() for form in forms]
        self.longest = max((len(form.text) for form in self._all), default=0)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def find(self, data: bytes, start: int = 0, masked: bool = False) -> list[tuple[int, Form]]:
        """Lists where secrets are from `start` on, or with `masked` where their masks are."""
        forms = (f for anchor, own in self._forms.items() if masked or anchor in data for f in own)
        hits = [(at, form) for form in forms for at in self._places(data, start, form, masked)]
        found = []
        for at, form in sorted(hits, key=lambda hit: (hit[0], -len(hit[1].text))):
            if at >= start:
                found.append((at, form))
                start = at + len(form.text)
        return found

    def redact(self, data: bytes, before: bytes = b"", masked: bool = False) -> bytes:
        """Puts *** for each secret, or each mask. `before` is what came just ahead of the data."""
        before = before[-CONTEXT:]
        data, pieces, done = before + data, [], len(before)
        for at, form in self.find(data, done, masked):
            pieces += [data[done:at], HIDDEN]
            done = at + len(form.text)
        return b"".join([*pieces, data[done:]])

    def redact_in_text(self, text: str) -> str:
        """Hides masks too, so that a name is the same before and after its file is masked."""
        data = self.redact(text.encode(errors="surrogatepass"))
        return self.redact(data, masked=True).decode(errors="surrogatepass")

    def possible_start(self, data: bytes) -> int:
        """Returns where a secret that the data cuts off may begin, or else the data's length."""
        earliest = len(data)
        for text, _, _ in self._all:
            start = data.find(text[:1], max(0, len(data) - len(text) + 1), earliest)
            while start >= 0 and not text.startswith(data[start:]):
                start = data.find(text[:1], start + 1, earliest)
            if start >= 0:
                earliest = start
        return earliest

    def _places(self, data: bytes, start: int, form: Form, masked: bool) -> Iterator[int]:
        text = form.mask if masked else form.text
        while (at := data.find(text, start)) >= 0:
            start = at + len(text)
            before, after = data[max(0, at - CONTEXT) : at], data[start : start + 1]
            if form.anywhere or self._is_named(form.value, before, after):
                yield at

    def _is_named(self, value: str, before: bytes, after: bytes) -> bool:
        if after in (b"@", b"") and _URL_USER.search(before):
            return True
        lead = before.rstrip(b" \\\"'")
        may_be_flag = b"--" in lead
        if after.isalnum() or not (may_be_flag or lead.endswith((b"=", b":"))):
            return False
        if is_number(value) and before.rstrip().endswith(b":"):  # its mask would spoil JSON
            return False
        match = _NAMED.search(before)
        name = (match[1] or match[2]).decode() if match else ""
        return bool(name) and (_plain_name(name) in self._names or is_credential(name, value))


def _parts(value: str) -> Iterator[tuple[str, bool]]:
    """Yields each part of a secret that may be printed alone, and whether it is distinctive."""
    inner = (each for _, part in credentials_in(value) for each in (part, unquote(part)))
    for text in (value, value.strip(), unquote(value), *inner):
        if len(text) >= _SHORTEST:
            yield text, is_distinctive(text.strip())
    for line in map(str.strip, value.splitlines()) if "\n" in value.strip() else ():
        if len(line) >= _SHORTEST_LINE:  # but any key file has the same first and last line
            yield line, is_random(line) or (" " not in line and is_distinctive(line))


def _in_base64(value: str) -> Iterator[bytes]:
    """Yields a value's base64 text for each of its three alignments in longer data."""
    data = os.fsencode(value)
    for skipped in range(3):
        whole = data[skipped:]
        yield base64.b64encode(whole[: len(whole) // 3 * 3])


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
