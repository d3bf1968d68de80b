"""Forwards one port of loopback to another, as `ssh -L` does."""

import contextlib
import select
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Forwarder(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.port = target, self.server_address[1]
        self.is_up = True
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def verify_request(self, request, client_address):
        return self.is_up

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Relay(BaseRequestHandler):
    def handle(self):
        target = ("127.0.0.1", self.server.target)
        with contextlib.suppress(ConnectionError), socket.create_connection(target) as far:
            other = {self.request: far, far: self.request}
            while True:
                for end in select.select(other, [], [])[0]:
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)
