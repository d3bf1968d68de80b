"""A live page that is being served."""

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

    def __init__(self, watcher: Watcher, port: int) -> None:
        self._watcher, self._closed = watcher, threading.Event()
        try:
            self._server = Server(port, Parts(watcher))
        except OSError as error:
            watcher.close()
            why = (
                "is in use" if error.errno == errno.EADDRINUSE else f"is refused ({error.strerror})"
            )
            raise Refused(
                f"Port {port} {why}. Give another --port, or none for any free one."
            ) from None
        self.url = self._server.url
        _in_background(watcher.keep_up)
        _in_background(lambda: self._server.serve_forever(0.05))
        watcher.look()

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
    """Starts a thread that knows the region, and does not keep Python from ending."""
    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
