"""Serves the live page on loopback, to whoever has its token.

A token ends with its server, since another user of the machine can take the port once it is free,
and read what an open tab still sends.
"""

import contextvars
import logging
import re
import secrets
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl

from cloudrl.ui.live.reply import Reply
from cloudrl.ui.live.site import Site
from cloudrl.ui.page import render_template

log = logging.getLogger(__name__)

# With any port, since an SSH tunnel may bring the page to another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_TICKET_LIFE = 30  # seconds for a browser to start
_PAGE_RULES = (
    "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; connect-src 'self'; "
    "media-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingHTTPServer):
    def __init__(self, port: int, site: Site) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.site, self.port = site, self.server_address[1]
        self.token = secrets.token_urlsafe(24)
        # A tab never sends this, so it can tell by it that a reply is from this very server.
        self.signature = secrets.token_urlsafe(24)
        self.tickets: dict[str, float] = {}  # each with when it expires
        self._context = contextvars.copy_context()

    @property
    def url(self) -> str:
        return self._url(self.token)

    def one_time_url(self) -> str:
        """Returns an address that works once, since anyone can read a browser's command line."""
        ticket = secrets.token_urlsafe(24)
        self.tickets[ticket] = time.monotonic() + _TICKET_LIFE
        return self._url(ticket)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's look-up of this host's name

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._context.copy().run(super().finish_request, request, client_address)

    def service_actions(self) -> None:
        self.site.let_idle_go()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError | TimeoutError):  # a reader left
            log.warning("The page could not be served: %r", sys.exc_info()[1], exc_info=True)

    def _url(self, secret: str) -> str:
        return f"http://127.0.0.1:{self.port}/{secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        server, (path, _, query) = self.server, self.path.partition("?")
        token, slash, rest = path[1:].partition("/")
        has_token = secrets.compare_digest(token.encode(), server.token.encode())
        if not _LOOPBACK.fullmatch(",".join(self.headers.get_all("Host", []))):
            advice = "Open this page as 127.0.0.1 or localhost.\n"
            self._send(Reply.of(HTTPStatus.FORBIDDEN, "text/plain", advice))
        elif has_token and slash:
            span = self.headers.get("Range", "")
            reply = server.site.reply(rest, dict(parse_qsl(query)), span, self._signed_page)
            self._send(reply._replace(headers={**reply.headers, "Signed-By": server.signature}))
        elif has_token or time.monotonic() < server.tickets.pop(token, 0):
            whole = {"Location": f"/{server.token}/"}
            self._send(Reply.of(HTTPStatus.FOUND, "text/plain", "", whole))
        else:
            self._send(self._page(HTTPStatus.FORBIDDEN, "locked", had_token=bool(token)))

    def log_message(self, format: str, *args: Any) -> None:
        """Logs no request, since each holds the token."""

    def _signed_page(self, status: HTTPStatus, name: str, **context: object) -> Reply:
        return self._page(status, name, signature=self.server.signature, **context)

    def _page(self, status: HTTPStatus, name: str, **context: object) -> Reply:
        nonce = secrets.token_urlsafe(16)
        html = render_template(f"live/{name}.html", nonce=nonce, port=self.server.port, **context)
        rules = {"Content-Security-Policy": _PAGE_RULES.format(nonce)}
        return Reply.of(status, "text/html", html, rules)

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        own = {"Content-Type": reply.kind, "Content-Length": str(reply.size), **reply.headers}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        left = reply.size
        for chunk in reply.chunks:
            self.wfile.write(chunk[:left])
            if (left := left - len(chunk)) <= 0:
                return
