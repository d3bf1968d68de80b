"""The process of terraform-provider-aws, and calls to it."""

import os
import subprocess
import tempfile
from contextlib import contextmanager

import grpc
import msgpack

from tests.testbed.iac.plugin.messages import CLASSES

UNKNOWN = msgpack.ExtType(0, b"\0")
ERROR = 1  # a diagnostic's severity

HANDSHAKE = {
    # The same public constant for every provider. It only stops people from running one by hand.
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5",
}
# Left to itself, it traces every request, and expects Terraform to filter the output.
QUIET = dict.fromkeys(
    ["TF_LOG_SDK", "TF_LOG_PROVIDER", "TF_LOG_PROVIDER_AWS", "TF_LOG_AWS_BASE"], "off"
)


class ProviderError(Exception):
    pass


class Provider:
    def __init__(self, channel, log):
        self._channel = channel
        self._log = log

    def call(self, method, **fields):
        request, response = CLASSES[f"{method}Request"], CLASSES[f"{method}Response"]
        send = self._channel.unary_unary(
            f"/tfplugin5.Provider/{method}", request.SerializeToString, response.FromString
        )
        try:
            reply = send(request(**{name: value for name, value in fields.items() if value}))
        except grpc.RpcError as error:
            raise ProviderError(f"{method} failed: {error}\n{_tail(self._log)}") from error
        if errors := [_describe(each) for each in reply.diagnostics if each.severity == ERROR]:
            raise ProviderError("\n".join(errors))
        return reply


@contextmanager
def start_provider(binary):
    with (
        tempfile.TemporaryFile("a+b") as log,
        subprocess.Popen(
            [binary],
            env=os.environ | HANDSHAKE | QUIET,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            greeting = process.stdout.readline()
            if not greeting:
                raise ProviderError(f"{binary} did not start:\n{_tail(log)}")
            socket = greeting.split("|")[3]
            options = [("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0)]
            with grpc.insecure_channel(f"unix:{socket}", options) as channel:
                grpc.channel_ready_future(channel).result(timeout=60)
                os.unlink(socket)  # now, since both processes will be killed
                yield Provider(channel, log)
        finally:
            process.kill()


def pack(value):
    return {"msgpack": msgpack.packb(value)}


def unpack(message):
    # Every extension is an unknown value, some with hints about what it will be.
    return msgpack.unpackb(message.msgpack, ext_hook=lambda _code, _hints: UNKNOWN)


def steps(path):
    """A path as attribute names, map keys and list indexes."""
    return [value for step in path.steps for _field, value in step.ListFields()]


def _describe(diagnostic):
    where = ".".join(map(str, steps(diagnostic.path)))
    return ": ".join(filter(None, [where, diagnostic.summary, diagnostic.detail]))


def _tail(log):
    log.seek(0)
    return log.read()[-4000:].decode(errors="replace")
