"""Starts and stops the live page."""

import contextvars
import errno
import logging
import os
import sys
import threading
import webbrowser
from collections.abc import Callable

from cloudrl.core.errors import Refused
from cloudrl.ui.live.parts import Parts
from cloudrl.ui.live.server import Server
from cloudrl.ui.live.watcher import Watcher

log = logging.getLogger(__name__)


class Viewer:
    """Serves the page at `url` until it is closed, or Python ends. It is a context manager."""

    def __init__(self, watcher: Watcher, server: Server) -> None:
        self.url = server.url
        self._watcher, self._server, self._closed = watcher, server, threading.Event()

    @classmethod
    def start(cls, watcher: Watcher, port: int) -> "Viewer":
        """Starts to serve the page in the background. Raises Refused if the port is not free."""
        try:
            server = Server(port, Parts(watcher))
        except OSError as error:
            watcher.close()
            is_taken = error.errno == errno.EADDRINUSE
            why = "is in use" if is_taken else f"is refused ({error.strerror})"
            fix = "Give another --port, or none for any free one."
            raise Refused(f"Port {port} {why}. {fix}") from None
        _in_background(watcher.update_until_closed)
        _in_background(lambda: server.serve_forever(0.05))
        watcher.look()
        return cls(watcher, server)

    def open_browser(self) -> None:
        """Opens the page in a browser, unless that would be one in this terminal."""
        screens = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
        if sys.platform == "darwin" or any(map(os.environ.get, screens)):
            _in_background(lambda: webbrowser.open(self._server.one_time_url()))
        else:
            port = self._server.server_address[1]
            log.info("From another machine, first run: ssh -N -L %d:127.0.0.1:%d HOST", port, port)

    def wait(self) -> None:
        """Blocks until it is closed."""
        self._closed.wait()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._watcher.close()
        self._closed.set()

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"


def _in_background(work: Callable[[], object]) -> None:
    """Starts a daemon thread that has this thread's context variables."""
    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
