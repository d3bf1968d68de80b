"""Decides which files must not leave this machine, as code, as an input or in an image.

Existing scanners are too slow for every submission: detect-secrets 1.5 read 0.2 MB a second, and
Kingfisher 1.5 took 5 s to compile its rules. They also have no rule for a known value.
"""

import codecs
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path

from cloudrl.core.errors import first_few
from cloudrl.core.secrets.credentials import (
    PRIVATE_KEY,
    credentials_in,
    is_credential,
    is_plain,
    is_random,
    is_vague,
    lines_that_may_name_one,
)
from cloudrl.core.secrets.redaction import CONTEXT, Named, Redactor, secrets_in_environment

CHUNK = 2**20

_KEY_FOLDERS = {".aws", ".ssh", ".gnupg"}
_KEY_FILES = re.compile(
    r"\.env\..*|\.envrc|[._]netrc|\.pypirc|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|kaggle\.json",
    re.DOTALL,
)
_KEY_SUFFIXES = (".env", ".pem", ".key", ".p12", ".pfx", ".ppk")
_PUBLIC = re.compile(rb"-----BEGIN[A-Z ]* (CERTIFICATE|PUBLIC KEY)-----")
# PuTTY's and age's, and the DER of PKCS 1 and 8.
_OTHER_KEYS = re.compile(
    rb"PuTTY-User-Key-File-|(#.*\n)*AGE-SECRET-KEY-1"
    rb"|0\x82[\0-\x20][\0-\xff]\x02\x01\0(\x02\x82|0\r\x06\t\*\x86H)"
)
_KEY_LABEL = re.compile(rb"VATE KEY")  # a rare first letter makes the search quick
_LARGEST_SETTINGS = 2**14
_CONSTANT = re.compile(rb"""\n(\w[\w.\[\]"']* ?= ?["'].{12,})""")
_AN_ID = re.compile(r"[\da-f-]+")


def is_named_like_a_key(name: str) -> bool:
    folder, _, own = name.rpartition("/")
    is_key = own in _KEY_FOLDERS or own.endswith(_KEY_SUFFIXES) or _KEY_FILES.fullmatch(own)
    return bool(is_key) or _is_key_folder(folder)


@lru_cache(maxsize=1024)
def _is_key_folder(folder: str) -> bool:
    parts = folder.split("/")
    return parts[-1] == ".env" or not _KEY_FOLDERS.isdisjoint(parts)


class Screen:
    """Finds secrets in files. Its methods return the reason to withhold a file, or None.

    It looks for the `declared` secrets, the `typed` ones, and those in this process's variables.
    Of the last two it skips plain words, which are usually placeholders for an unneeded key.
    """

    def __init__(self, root: Path, declared: Named = (), typed: Named = ()) -> None:
        self._root = root
        self._real_folder = cache(os.path.realpath)
        found = [each for each in (*typed, *secrets_in_environment()) if not is_plain(each[1])]
        self._names = {value: name for name, value in (*found, *declared)}
        self._secrets = Redactor([*found, *declared])

    def by_name(self, name: str, path: Path) -> str | None:
        """Checks the name that the file at `path` would have in a run, and where a link leads."""
        if is_named_like_a_key(name):
            return None if _is_public(path) else "is named like a key or a `.env` file"
        folder, _, own = str(path).rpartition("/")
        is_link = os.path.islink(path)
        real = os.path.realpath(path) if is_link else f"{self._real_folder(folder)}/{own}"
        if is_named_like_a_key(real):  # the folders above the project do not count
            below = os.path.relpath(real, os.path.commonpath([real, self._root]))
            if is_named_like_a_key(below) and not _is_public(Path(real)):
                return f"leads to {real}"
        return None

    def by_content(self, name: str, chunks: Iterator[bytes]) -> str | None:
        """Checks a file's chunks of CHUNK bytes. Of a binary file it reads only the first."""
        data = next(chunks, b"")
        if len(data) < CHUNK:  # a key in a larger one is an item of a data set
            if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                data = data.decode("utf-16", "replace").encode()
            return self._known(data) or _key_in(data) or _setting_in(name, data)
        reason = self._known(data)
        if self._secrets and b"\0" not in data:
            margin = self._secrets.longest + CONTEXT
            while not reason and (following := next(chunks, b"")):
                reason = self._known(data[-margin:] + following[:margin]) or self._known(following)
                data = following
        return reason

    def _known(self, data: bytes) -> str | None:
        if not (found := self._secrets.find(data)):
            return None
        part = found[0][1].value
        names = (name for value, name in self._names.items() if part in value)
        return f"holds the value of {next(names, 'a secret')}"


def described(reasons: Mapping[str, str]) -> str:
    """Lists some files with their reasons, for a message."""
    return first_few([f"{name} ({reason})" for name, reason in sorted(reasons.items())])


def how_to_pass(name: str, source: str | None = None) -> str:
    """Says how runs can get a withheld file, or the input `name` that it lies in."""
    mount = shlex.quote(f"{name}={source or name}")
    return (
        "Pass a secret as a variable with --secret NAME, or let runs read it where it lies with "
        f"--mount {mount}{' in place of its --input' if source else ''}."
    )


def _is_public(path: Path) -> bool:
    if path.suffix not in (".pem", ".key") or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        data = stream.read(CHUNK)
    return 0 < len(_PUBLIC.findall(data)) == data.count(b"-----BEGIN")


def _key_in(data: bytes) -> str | None:
    has_pem = _KEY_LABEL.search(data) and PRIVATE_KEY.search(data.decode(errors="replace"))
    return "holds a private key" if has_pem or _OTHER_KEYS.match(data) else None


def _setting_in(name: str, data: bytes) -> str | None:
    """Finds an undeclared credential in a small file of settings."""
    if len(data) > _LARGEST_SETTINGS or b"\0" in data:
        return None
    if len(words := data.split(None, 1)) == 1:  # as Hugging Face's `token` file is
        word, stem = words[0].decode(errors="replace"), Path(name).stem
        if not is_plain(word) and word[0] not in "[{" and is_credential(stem, word):
            return "holds a credential"
    if name.endswith((".py", ".pyi")):  # whose docstrings have examples
        lines = _CONSTANT.findall(b"\n" + data)
    else:
        lines = lines_that_may_name_one(data)
    is_gits = ".git" in name.split("/") and name.endswith("/config")
    texts = (line.decode(errors="replace") for line in lines)
    suspects = texts if is_gits else filter(is_random, texts)
    for own, value in credentials_in("\n".join(suspects)):
        # Data sets call their ids tokens and keys.
        is_id = is_vague(own) or ("token" in own.lower() and _AN_ID.fullmatch(value))
        if is_gits or (is_random(value) and not (own and is_id)):
            return f"sets {own}" if own else "holds a URL with a password"
    return None
