"""What the live page's server sends back for a request."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import NamedTuple


class Reply(NamedTuple):
    """A reply in which nothing can run, unless `headers` has its own Content-Security-Policy."""

    status: HTTPStatus
    kind: str  # its Content-Type
    size: int
    chunks: Iterable[bytes]  # of which only the first `size` bytes are sent
    headers: Mapping[str, str] = {}

    @classmethod
    def of(
        cls, status: HTTPStatus, kind: str, text: str = "", headers: Mapping[str, str] = {}
    ) -> "Reply":
        body = text.encode(errors="replace")
        return cls(status, f"{kind}; charset=utf-8", len(body), [body], headers)
