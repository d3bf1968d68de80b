"""Starts and stops the live page's server."""

import errno
import logging
import os
import sys
import threading
import webbrowser
from contextlib import AbstractContextManager

from cloudrl.core.errors import Refused
from cloudrl.ui.live.follower import in_background
from cloudrl.ui.live.server import Server
from cloudrl.ui.live.site import Site

log = logging.getLogger(__name__)


class Viewer(AbstractContextManager["Viewer"]):
    """Serves the page at `url` until it is closed, or Python ends. It is a context manager."""

    def __init__(self, server: Server) -> None:
        self.url = server.url
        self._server, self._closed = server, threading.Event()

    @classmethod
    def start(cls, site: Site, port: int) -> "Viewer":
        """Starts to serve the page in the background. Raises Refused if the port is not free."""
        try:
            server = Server(port, site)
        except OSError as error:
            site.close()
            is_taken = error.errno == errno.EADDRINUSE
            why = "is in use" if is_taken else f"is refused ({error.strerror})"
            fix = "Give another --port, or none for any free one."
            raise Refused(f"Port {port} {why}. {fix}") from None
        in_background(lambda: server.serve_forever(0.05))
        if site.home:
            site.home.watcher.want()  # so that it reads while the browser starts
        return cls(server)

    def open_browser(self) -> None:
        """Opens the page in a browser, unless that would be one in this terminal."""
        screens = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
        if sys.platform == "darwin" or any(map(os.environ.get, screens)):
            in_background(lambda: webbrowser.open(self._server.one_time_url()))
        else:
            port = self._server.port
            log.info("From another machine, first run: ssh -N -L %d:127.0.0.1:%d HOST", port, port)

    def wait(self) -> None:
        """Blocks until it is closed."""
        self._closed.wait()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._server.site.close()
        self._closed.set()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"
