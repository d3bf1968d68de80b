"""Hides secrets in what is read back from a run, which an earlier release may have stored."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from cloudrl.core.records import Settings
from cloudrl.core.secrets.credentials import credentials_in, is_plain, lines_that_may_name_one
from cloudrl.core.secrets.redaction import HIDDEN, Named, Redactor, secrets_in_environment
from cloudrl.spec.typed_secrets import TypedSecrets

_LONGEST_LINE = 2**20


class SecretFilter:
    """Hides a plan's credentials, this shell's, and any that a line names, as in `TOKEN=...`."""

    def __init__(self, settings: Settings) -> None:
        typed = TypedSecrets(settings.typed_secrets).named
        self._secrets = _redactor(tuple(typed), tuple(secrets_in_environment()))
        self.text = lru_cache(maxsize=256)(self._text)  # many runs have the same warning

    def data(self, data: bytes) -> bytes:
        data = self._secrets.redact(data)
        for value in sorted(set(_named_in(data)), key=len, reverse=True):
            data = data.replace(value, HIDDEN)
        return data

    def knows_one_in(self, data: bytes) -> bool:
        """Tells whether the data holds a secret whose value is known, which is no guess."""
        return bool(self._secrets.find(data))

    def _text(self, text: str) -> str:
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return map(self.data, _whole_lines(chunks))

    def would_hide_any(self, chunks: Iterable[bytes]) -> bool:
        return any(self.data(data) != data for data in _whole_lines(chunks))


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cuts a stream at the ends of lines, so that no secret is split."""
    held = b""
    for chunk in chunks:
        data = held + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or max(0, len(data) - _LONGEST_LINE)
        held = data[end:]
        if end:
            yield data[:end]
    if held:
        yield held


@lru_cache(maxsize=16)
def _redactor(typed: Named, inherited: Named) -> Redactor:
    return Redactor([*typed, *inherited], anywhere=[value for _, value in typed])


def _named_in(data: bytes) -> Iterator[bytes]:
    text = b"\n".join(lines_that_may_name_one(data)).decode(errors="surrogateescape")
    values = (value for _, value in credentials_in(text) if not is_plain(value))
    return (value.encode(errors="surrogateescape") for value in values)
