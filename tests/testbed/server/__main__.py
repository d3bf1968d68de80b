"""Prints a free loopback port, and serves on it until stdin closes."""

import logging
import sys
import threading

from moto.moto_server.werkzeug_app import MotoRequestHandler
from werkzeug.serving import make_server

from tests.testbed.server import lock
from tests.testbed.server.gateway import Gateway
from tests.testbed.server.provider_gaps import close_gaps


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    close_gaps()
    server = make_server("127.0.0.1", 0, None, threaded=True, request_handler=MotoRequestHandler)
    server.app = gateway = Gateway(f"http://127.0.0.1:{server.port}")
    threading.excepthook = lambda crash: gateway.control.note_crash(crash.exc_value)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdout = sys.stderr  # nobody reads the pipe from here on
    sys.stdin.read()
    with lock:
        gateway.control.reset()


if __name__ == "__main__":
    main()
