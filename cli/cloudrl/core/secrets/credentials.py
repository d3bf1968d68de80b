"""Tells a credential by its name and its value. The vaguer the name, the more the value must show.

`password` is one whatever it holds, `token` if it holds no word of a vocabulary, and `key` only
if it holds something random.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

_UNRELATED, _VAGUE, _LIKELY, _CERTAIN = range(4)

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CERTAIN_NAME = re.compile(
    r"(pass ?(word|wd|phrase)|\w pwd|secret|credentials?"
    r"|(api|access|auth|bearer|private|refresh|secret) ?(key|token))$"
)
_LIKELY_NAME = re.compile(r"(token|\b(auth|authorization|cookie|creds|pass|pat|pw|pwd))$")
# A tokenizer's special tokens, whose text a saved model needs.
_OF_A_TOKENIZER = re.compile(
    r"\b([be]o[stpi]|pad|unk|sep|cls|mask|special|stop|start|end|image|video|audio) token$"
)
_VAGUE_NAME = re.compile(r"(key|token|pass(word|wd)|secret|credential|\bauth)s?\b")

_STAND_IN = re.compile(r"\$[A-Z_]+|\$[{(].*|\{[\w.-]+\}|<.*>|\*+")  # as a variable's name is
_NO_VALUE = re.compile(  # a switch, a small number or an address
    rf"(?i:true|false|none|null|empty)|.{{0,3}}|[-+.\d]{{1,5}}|\w+://.*|{_STAND_IN.pattern}"
)
_PATH = re.compile(
    r"(~|\.{0,2})/([\w.@ -]*|.*/.*)|[\w./-]+\.(json|ya?ml|toml|ini|cfg|txt|env|pem|key)"
)
_BASE64 = re.compile(r"[A-Za-z\d+/]{32,}=*")
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|0x[\da-fA-F]{1,16}")
_ISSUED = re.compile(r"(?i:(?:bearer|basic|token) )?[\w.+/=:~|-]{8,}", re.ASCII)
_PLAIN_WORDS = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)([-_./ ]+([A-Z]?[a-z]+|[A-Z]+))*")
_NO_WORDS = re.compile(r"\d[a-z]|\d{4}$|[a-z]{21}|[A-Z]{21}|^[A-Z]*\d+[A-Z][A-Z\d]*$")
_URL_USER = re.compile(r"""://([^\s:/@'"<]*)(?::([^\s/'"]+))?@""")
# As in `--token X`, `token=X`, `"token": "X"` and `Authorization: Bearer X`.
_ASSIGNED = re.compile(
    r"""(?<![\w.<-])(?:--([\w.-]+) +(?!-)|([\w.-]+)\\?["']?\]? *[:=] *)"""
    r"""(?=(?:\\?"([^"\n]*?)\\?"|'([^'\n]*)'|"""
    r"""(?i:(?:bearer|basic) )?([^\s"'&;,]*[^\s"'&;,)}\]\\])))"""
)
_HINTS = ("key", "token", "pass", "pw", "secret", "cred", "auth", "cookie", "pat")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_LONGEST_WORD = 12

PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z\d ]* PRIVATE KEY(?: BLOCK)?-----"
    r"""(?:(?:[\s"',]|\\+[rn])+[A-Z][\w-]+: [^\n\\]*)*"""  # the headers of an encrypted one
    r"""(?:[\s"',]|\\+[rn])*"""
    r"(?:[A-Za-z\d+/]{60}|(?!n*-)[A-Za-z\d+/=]{8}[A-Za-z\d+/=\s\\]*-----END)"
)


def is_credential(name: str, value: str) -> bool:
    """Tells whether a variable, parameter or flag is a secret, or holds one as a URL may."""
    return _is_whole(name, value) or any(credentials_in(value))


@lru_cache(maxsize=4096)
def credentials_of(name: str, value: str) -> list[tuple[str, str]]:
    """Lists the secrets in a named value, each with a name: the whole of it, or parts."""
    if _is_whole(name, value):
        return [(name, value)]
    return [(own or f"{name}_password", part) for own, part in credentials_in(value)]


def credentials_in(text: str) -> Iterator[tuple[str, str]]:
    """Finds the secrets that a text names, and those of its URLs, whose name is empty."""
    if "@" in text:
        for user, password in _URL_USER.findall(text):
            if password and not _STAND_IN.fullmatch(password):
                yield "", password
            if is_random(user):
                yield "", user
    if any(hint in text.lower() for hint in _HINTS):
        for flag, key, *values in _ASSIGNED.findall(text):
            if _is_whole(flag or key, value := "".join(values)):
                yield flag or key, value


def lines_that_may_name_one(data: bytes) -> list[bytes]:
    """Picks the lines that are worth giving to `credentials_in`, which is far slower."""
    lower, starts = data.lower(), {}
    for hint in (*map(str.encode, _HINTS), b"@"):
        end = 0
        while (at := lower.find(hint, end)) >= 0:
            end = data.find(b"\n", at) + 1 or len(data)
            starts[end] = data.rfind(b"\n", 0, at) + 1
    return [data[start:end] for end, start in starts.items()]


def is_random(value: str) -> bool:
    """Tells whether some part of a value is too long and too mixed to be words or a number."""
    return any(map(_is_mixed, _LONG_RUN.findall(value))) and not is_number(value)


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def is_plain(value: str) -> bool:
    """Tells whether a value is short, a number or words, and so may also mean something else."""
    return len(value) < 8 or is_number(value) or bool(_PLAIN_WORDS.fullmatch(value))


def is_vague(name: str) -> bool:
    return _certainty(name) <= _VAGUE


def _is_whole(name: str, value: str) -> bool:
    if "PRIVATE KEY" in value and PRIVATE_KEY.search(value):
        return True
    certainty, value = _certainty(name), value.strip()
    if name == "PWD" and value.startswith("/"):  # the shell's, however its folders are named
        return False
    if not certainty or _NO_VALUE.fullmatch(value) or _is_path(value):
        return False
    if certainty == _CERTAIN:
        return True
    if not _ISSUED.fullmatch(value) or is_number(value):
        return False
    if certainty == _LIKELY:
        return len(value) > _LONGEST_WORD or not is_plain(value)
    # A variable seldom holds the key of a mapping, and a parameter often does.
    is_mixed_case = bool(re.search("[a-z][A-Z]", value))
    return is_random(value) or (name.isupper() and name.endswith("KEY") and is_mixed_case)


def _is_mixed(run: str) -> bool:
    has_short_words = len(_WORDS.findall(run)) > len(run) / 3.5
    return len(set(run)) > 5 and (has_short_words or bool(_NO_WORDS.search(run)))


def _is_path(value: str) -> bool:
    return bool(_PATH.fullmatch(value)) and not (_BASE64.fullmatch(value) and is_random(value))


@lru_cache(maxsize=4096)
def _certainty(name: str) -> int:
    words = " ".join(_WORDS.findall(name)).lower()
    if _CERTAIN_NAME.search(words):
        return _CERTAIN
    if _LIKELY_NAME.search(words) and not _OF_A_TOKENIZER.search(words):
        return _LIKELY
    return _VAGUE if _VAGUE_NAME.search(words) else _UNRELATED
