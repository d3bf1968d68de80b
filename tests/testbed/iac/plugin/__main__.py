"""Takes the provider's binary and the folder of its schemas, and serves until stdin closes."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from pulumi.runtime.proto.provider_pb2_grpc import add_ResourceProviderServicer_to_server

from tests.testbed.iac.plugin.provider import start_provider
from tests.testbed.iac.plugin.schema import Schemas
from tests.testbed.iac.plugin.servicer import Servicer


def main(binary, schemas, *_engine_arguments):
    if urlsplit(os.environ.get("AWS_ENDPOINT_URL", "")).hostname != "127.0.0.1":
        sys.exit("This stand-in is for tests: AWS_ENDPOINT_URL must be on 127.0.0.1")
    with start_provider(binary) as provider:
        server = grpc.server(ThreadPoolExecutor(max_workers=64))
        add_ResourceProviderServicer_to_server(Servicer(provider, Schemas(Path(schemas))), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        print(port, flush=True)
        # The engine kills this process group when it is done. If it dies first, the pipe closes.
        sys.stdin.read()
        server.stop(grace=None)


if __name__ == "__main__":
    main(*sys.argv[1:])
